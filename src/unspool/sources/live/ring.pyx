"""The reading end of one of the kernel's rings. It is compiled for the sake of its barriers."""

cimport cython
from libc.stdint cimport uint8_t, uint64_t

cdef extern from *:
    """
    #include <stdint.h>
    /* A 32-bit machine may need libatomic for an atomic of 64 bits; a fence needs nothing. */
    static uint64_t load_acquire(volatile uint64_t *word) {
        uint64_t value = *word;
        while (value != *word)
            value = *word;
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        return value;
    }
    static void store_release(volatile uint64_t *word, uint64_t value) {
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        *word = value;
    }
    """
    uint64_t load_acquire(uint64_t *word) noexcept
    void store_release(uint64_t *word, uint64_t value) noexcept

cdef enum:  # in perf_event_mmap_page
    HEAD = 1024
    TAIL = 1032


@cython.final
cdef class Ring:
    cdef uint8_t[::1] control
    cdef object data

    def __cinit__(self, memory, Py_ssize_t page):
        self.control, self.data = memory, memoryview(memory)[page:]

    def unread(self):
        cdef uint64_t size = len(self.data), tail = (<uint64_t *>&self.control[TAIL])[0]
        # A 32-bit kernel's head starts again from 0 after 4 GB.
        cdef uint64_t count = (load_acquire(<uint64_t *>&self.control[HEAD]) - tail) & 0xFFFFFFFFU
        cdef uint64_t start = tail % size
        if start + count > size:
            return [self.data[start:], self.data[:start + count - size]]
        return [self.data[start:start + count]] if count else []

    def release(self, uint64_t count):
        cdef uint64_t *tail = <uint64_t *>&self.control[TAIL]
        store_release(tail, tail[0] + count)
