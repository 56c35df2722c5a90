from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef struct Pair:
    uint64_t first
    uint64_t second


cdef class PairSet:
    cdef Pair *pairs
    cdef uint32_t count
    cdef uint32_t *_buckets
    cdef uint64_t _mask, _room, _listed

    cdef int64_t number(self, uint64_t first, uint64_t second) except -1
    cdef int64_t unlisted(self, uint64_t first, uint64_t second) except -1
    cdef int enlist(self, uint32_t number) except -1
    cdef int64_t find(self, uint64_t first, uint64_t second) noexcept
    cdef uint32_t *_bucket(self, uint64_t first, uint64_t second) noexcept
    cdef int _fill(self, uint32_t *bucket, uint32_t number) except -1
    cdef int _grow(self) except -1


cdef void *resized(void *block, size_t size) except NULL
