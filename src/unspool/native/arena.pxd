cimport cython
from libc.string cimport memset


@cython.final
cdef class Arena:
    cdef char *_free
    cdef size_t _left
    cdef size_t size  # of all its chunks
    cdef void *_chunks

    cdef int _grow(self, size_t size) except -1

    cdef inline void *take(self, size_t size) except NULL:
        size = size + 7 & ~7ULL
        if size >= self._left:
            self._grow(size)
        self._free, self._left = self._free + size, self._left - size
        return self._free - size

    cdef inline void *zeroed(self, size_t size) except NULL:
        return memset(self.take(size), 0, size)
