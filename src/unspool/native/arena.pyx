"""Memory for many small structures that are all freed together, with the Arena."""

cimport cython
from libc.stdlib cimport free, malloc

cdef extern from *:
    """
    #if defined(__has_feature)
    #define UNSPOOL_SANITIZED __has_feature(address_sanitizer)
    #else
    #define UNSPOOL_SANITIZED 0
    #endif
    """
    const bint SANITIZED "UNSPOOL_SANITIZED"

cdef enum:
    SMALLEST_CHUNK = 1 << 12
    LARGEST_CHUNK = 1 << 16  # the C library would map a larger one afresh each time


@cython.final
cdef class Arena:
    def __dealloc__(self):
        cdef void *earlier
        while self._chunks != NULL:
            earlier = (<void **>self._chunks)[0]
            free(self._chunks)
            self._chunks = earlier

    cdef int _grow(self, size_t size) except -1:
        """AddressSanitizer sees an overflow only if each structure has a chunk of its own."""
        if not SANITIZED:
            size = max(size, min(self.size + SMALLEST_CHUNK, LARGEST_CHUNK))
        cdef void **chunk = <void **>malloc(8 + size)
        if chunk == NULL:
            raise MemoryError
        chunk[0], self._chunks = self._chunks, chunk
        self._free, self._left, self.size = <char *>chunk + 8, size, self.size + size
        return 0
