from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.reader cimport Reader
from unspool.walk.machine cimport Memory
from unspool.walk.space cimport AddressSpace
from unspool.walk.walker cimport Walker


cdef class Stitcher:
    cdef Walker walker
    cdef dict threads
    cdef uint32_t *hints  # of the Spots of every thread
    cdef object thread  # the latest sample's
    cdef int64_t thread_id
    cdef dict switches, links, deduced  # the answers of crossing.py, by site
    cdef bytearray ordinary  # by site: 1 once it is known to be no change of stack

    cdef int mend(self, int64_t thread_id, int first, int end) except -1
    cdef int follow(self, AddressSpace space, Memory *memory, int first, Reader chain) except -1
    cdef int cross(self, AddressSpace space, Memory *memory, int first, Reader chain) except -1
    cdef int complete_chain(self, AddressSpace space, int first) except -1
    cdef int cut_false_chain(self, int first) except -1
    cdef bint _is_switch(self, uint32_t site) except -1
    cdef object _switch(self, uint32_t site)
    cdef object _link(self, int index, int first, uint32_t caller)
    cdef int _by_chain(self, AddressSpace space, int first, Reader chain) except -1
    cdef int _by_depth(self, AddressSpace space, Memory *memory, uint64_t place) except -1
    cdef int _add_in_file(self, AddressSpace space, uint64_t address) except -1
