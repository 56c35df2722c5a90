from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef struct Range:
    uint64_t start
    uint64_t end
    uint64_t number
    int64_t outer  # the nearest range before it that ends later, or -1


cdef class RangeMap:
    cdef Range *ranges
    cdef int64_t count, room
    cdef uint64_t lowest
    cdef bint is_sorted

    cdef int add(self, uint64_t start, uint64_t end, uint64_t number) except -1
    cdef void sort(self) noexcept
    cpdef uint64_t holds_until(self, uint64_t address) noexcept
    cdef int64_t last_up_to(self, uint64_t address) noexcept
    cdef Range *find(self, uint64_t address) noexcept
