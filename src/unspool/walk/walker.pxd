from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport Pair, PairSet
from unspool.walk.machine cimport Machine, Memory, Registers
from unspool.walk.sites cimport SiteTable
from unspool.walk.space cimport AddressSpace
from unspool.walk.stepping cimport Found, Step, Walk

cdef struct Seen:
    # A pc, or a return address that has passed its checks.
    uint64_t pointer
    uint32_t space, site
    PyObject *rule  # the site's first, once it has been fetched, if that is plain; else NULL
    int mode  # of a pc; else AS_RETURN

cdef struct StepKey:
    # What a step's number stands for.
    uint64_t address
    uint32_t site
    uint32_t callee  # a site in the function below, if the call names another; else NO_SITE
    int method
    bint interrupted, trampoline


cdef class Walker:
    cdef Found *found
    cdef Registers *history  # of each frame in `found`, or NULL
    cdef int depth, max_depth
    cdef int last_doubt  # in `found`: the outermost frame that may have skipped one; else 0
    cdef SiteTable table
    cdef PairSet steps
    cdef uint32_t *numbers  # of the steps of the last stack that was numbered, outermost first
    cdef Pair *numbered  # the frames that they were worked out from, packed
    cdef int numbered_depth, walked_depth
    cdef Seen *seen  # by a hash of the pointer; the latest wins
    cdef public bint ignores_load_addresses
    cdef bint stitches  # whether a Stitcher may add to its stacks

    cdef int add(self, AddressSpace space, uint64_t at, bint interrupted, int method) except -1
    cdef int repair_chain(self, int leaf) except -1
    cdef int walk(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef int qualified(self, int end) noexcept
    cdef int64_t step_number(self, int index) except -1
    cdef const uint32_t *numbered_steps(self) except NULL
    cdef StepKey step_key(self, uint32_t number) except *
    cdef void _prefetch(self, const Memory *memory) noexcept
    cdef Seen *_leaf(self, AddressSpace space, uint64_t pc, int mode) except NULL
    cdef PyObject *_plain_rule(self, const Machine *machine, uint32_t site) noexcept
    cdef int _glide(
        self, Walk *walk, PyObject *rule, Registers *registers, Registers *callee
    ) except -1
    cdef int _check_return(self, Walk *walk, uint64_t pointer, Seen *seen) except -1
    cdef int _step(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int _next_rule(
        self, Walk *walk, Registers *registers, int among, Step *step, uint64_t *lost_at
    ) except -1
    cdef bint _is_second_opinion(self, int end, const Found *here, const Step *step) except -1
    cdef bint _reconsider(self, Walk *walk, Registers *registers, Registers *callee) except -1
