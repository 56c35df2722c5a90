from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport PairSet

cdef struct Link:
    uint32_t step, child  # that was last asked for: its step + 1, and its number
    uint32_t outermost  # the ancestor just under the root, or else the node itself
    bint has_several

cdef struct Visit:
    uint32_t step, node
    uint64_t hash  # of the stack up to here


cdef class StackTree:
    cdef PairSet nodes
    cdef Link *links  # by node
    cdef int64_t room
    cdef uint64_t step_bound
    cdef Visit *latest  # the last `path`, outermost first
    cdef int latest_depth, latest_room
    cdef int64_t latest_root
    cdef uint32_t *hints  # of nodes; NULL until the first `path`

    cdef int64_t root(self, int end) except -1
    cdef int64_t child(self, uint32_t parent, uint32_t step) except -1
    cdef int64_t path(self, int end, const uint32_t *steps, int depth) except -1
    cdef bytearray _nodes_in(self, const uint32_t[::1] stacks)
    cdef int64_t _made(self, int64_t node, uint32_t outermost) except -1
    cdef int _check(self, uint32_t stack) except -1
