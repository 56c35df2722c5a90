"""How far around one address an answer holds, so that it need not be found for each of them."""

cimport cython


@cython.final
cdef class Extent:
    def __cinit__(self, address, start, end):
        self.address, self.start, self.end = address, start, end

    def __bool__(self):
        return self.start <= self.address < self.end

    cpdef keep_within(self, start, end):
        self.start, self.end = max(self.start, start), min(self.end, end)

    cpdef leave_out(self, start, end):
        if start <= self.address:
            self.start = max(self.start, end)
        else:
            self.end = min(self.end, start)

    cpdef leave_out_all(self, ranges):
        for start, end in ranges:
            self.leave_out(start, end)
