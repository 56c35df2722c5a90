from libc.stdint cimport int64_t, uint64_t

from unspool.native.reader cimport Reader
from unspool.walk.machine cimport Memory
from unspool.walk.space cimport AddressSpace
from unspool.walk.walker cimport Walker


cdef class Stitcher:
    cdef Walker walker
    cdef dict threads
    cdef object thread  # the latest sample's
    cdef int64_t thread_id

    cdef int mend(self, int64_t thread_id, int first, int end) except -1
    cdef int follow(self, AddressSpace space, Memory *memory, int first, Reader chain) except -1
