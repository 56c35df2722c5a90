from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint64_t

from unspool.native.reader cimport Reader

cdef enum:
    RECORD_SAMPLE = 9

cdef enum:  # perf_event_sample_format
    HAS_IP = 1 << 0
    HAS_TID = 1 << 1
    HAS_TIME = 1 << 2
    HAS_ADDR = 1 << 3
    HAS_READ = 1 << 4
    HAS_CALLCHAIN = 1 << 5
    HAS_ID = 1 << 6
    HAS_CPU = 1 << 7
    HAS_PERIOD = 1 << 8
    HAS_STREAM_ID = 1 << 9
    HAS_RAW = 1 << 10
    HAS_BRANCH_STACK = 1 << 11
    HAS_REGS_USER = 1 << 12
    HAS_STACK_USER = 1 << 13
    HAS_IDENTIFIER = 1 << 16

cdef extern from *:
    int popcount "__builtin_popcountll" (unsigned long long) noexcept nogil


cdef class Layout:
    cdef object event
    cdef uint64_t fields, read_format, branch_format, register_mask, period
    cdef bint sample_id_all, records_switches, reads_counts, counts_by_thread
    cdef bint has_call_stack, is_bpf_output


cdef struct Entry:
    uint64_t time
    uint64_t serial
    const uint8_t *data
    uint64_t size
    PyObject *owner  # the bytes that `data` points into; the entry holds a reference
    PyObject *layout


cdef class RecordQueue:
    cdef readonly uint64_t latest, queued_bytes
    cdef bint big
    cdef list layouts
    cdef dict by_id
    cdef Entry *entries
    cdef Py_ssize_t count, room
    cdef uint64_t serial

    cdef int push(self, bytes owner, Reader record, int kind) except -1
    cdef Layout layout_of(self, Reader record, int kind)
    cdef Py_ssize_t ready(self, uint64_t until, uint64_t keep) noexcept
    cdef void discard(self, Py_ssize_t count) noexcept
