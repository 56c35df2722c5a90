from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport PairSet
from unspool.walk.machine cimport Memory, Registers
from unspool.walk.sites cimport SiteTable
from unspool.walk.space cimport AddressSpace
from unspool.walk.stepping cimport Found, Step, Walk

cdef enum:
    RETURN_BITS = 12

cdef struct Return:
    # A return address that has passed its checks.
    uint64_t pointer
    uint32_t space, site


cdef class Walker:
    cdef Found *found
    cdef Registers *history  # of each frame in `found`, or NULL
    cdef int depth, max_depth
    cdef int last_doubt  # in `found`: the outermost frame that may have skipped one; else 0
    cdef SiteTable table
    cdef PairSet steps
    cdef Return returns[1 << RETURN_BITS]
    cdef public bint ignores_load_addresses
    cdef bint stitches  # whether a Stitcher may add to its stacks

    cdef int add(self, AddressSpace space, uint64_t at, bint interrupted, int method) except -1
    cdef int repair_chain(self, int leaf) except -1
    cdef int walk(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef int qualified(self, int end) noexcept
    cdef int64_t step_number(self, int index) except -1
    cdef int _glide(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int64_t _return_site(self, Walk *walk, uint64_t pointer) except -1
    cdef int _step(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int _next_rule(
        self, Walk *walk, Registers *registers, int among, Step *step, uint64_t *lost_at
    ) except -1
    cdef bint _is_second_opinion(self, int end, const Found *here, const Step *step) except -1
    cdef bint _reconsider(self, Walk *walk, Registers *registers, Registers *callee) except -1
