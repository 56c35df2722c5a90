cdef class Extent:
    cdef readonly object address, start, end

    cpdef keep_within(self, start, end)
    cpdef leave_out(self, start, end)
    cpdef leave_out_all(self, ranges)
