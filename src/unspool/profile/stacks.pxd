from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport PairSet


cdef class StackTree:
    cdef PairSet nodes
    cdef uint64_t *latest  # by node: the step + 1 of a child, above its number
    cdef uint32_t *outermost  # by node: its ancestor just under the root, or else itself
    cdef int64_t room
    cdef uint64_t step_bound

    cdef int64_t root(self, int end) except -1
    cdef int64_t child(self, uint32_t parent, uint32_t step) except -1
    cdef int64_t _node(self, uint64_t parent, uint64_t step) except -1
    cdef int _check(self, uint32_t stack) except -1
