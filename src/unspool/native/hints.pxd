# What keeps a loop from waiting for memory, which is most of the cost of a warm sample.
#
# A lookup in a large hash table waits twice, and a stack needs one lookup after another. A *hint*
# says, by a key's hash alone, which number the key had last time. So all the hints of a stack can
# be fetched at once, and then all that they point at. Keys share hints: check each before use.

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc

cdef extern from *:
    """
    /* With no side effect beside it, GCC drops every call of a function that only prefetches. */
    #define UNSPOOL_FETCH(at, keep) ({ __builtin_prefetch(at, 0, keep); __asm__ volatile(""); })
    #define UNSPOOL_PREFETCH(at) UNSPOOL_FETCH(at, 3)
    #define UNSPOOL_PREFETCH_ONCE(at) UNSPOOL_FETCH(at, 0)
    """
    void prefetch "UNSPOOL_PREFETCH" (const void *) noexcept nogil
    # For input, which should not push our tables out of the processor's cache.
    void prefetch_once "UNSPOOL_PREFETCH_ONCE" (const void *) noexcept nogil

cdef enum:
    HINT_BITS = 18


cdef inline void *zeroed(size_t size) except NULL:
    """For `free`. A page of it costs nothing until it is used."""
    cdef void *block = calloc(size, 1)
    if block == NULL:
        raise MemoryError
    return block


cdef inline uint32_t *new_hints() except NULL:
    return <uint32_t *>zeroed(sizeof(uint32_t) << HINT_BITS)


cdef inline uint64_t mixed(uint64_t hash, uint64_t value) noexcept:
    return ((hash >> 32 | hash << 32) + value) * 0x9E3779B97F4A7C15ULL


cdef inline uint32_t *hint_for(uint32_t *hints, uint64_t hash) noexcept:
    return hints + (hash >> 64 - HINT_BITS)
