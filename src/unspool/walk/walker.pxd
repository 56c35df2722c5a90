from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport PairSet
from unspool.walk.compiled cimport CompiledRule
from unspool.walk.machine cimport Machine, Memory, Registers
from unspool.walk.sites cimport SiteTable
from unspool.walk.space cimport AddressSpace

cdef struct Found:
    uint64_t address
    uint32_t site
    int method
    bint interrupted
    bint trampoline
    bint guessed
    int tried  # how many of the site's Rules have been tried on this frame
    uint64_t sp, record, mark  # for stitching. `mark` is a digest of the callee-saved registers

cdef struct Step:
    Found found
    Registers registers

cdef enum:
    RETURN_BITS = 12

cdef struct Return:
    # A return address that has passed its checks.
    uint64_t pointer
    uint32_t space, site

cdef struct Scan:
    # The latest in a walk, to go on with if the word that it took leads nowhere.
    int depth  # how many frames there were before it; 0 if there has been none
    PyObject *rule
    uint64_t distance  # from the stack pointer to that word
    Registers start

cdef struct Walk:
    PyObject *space
    const Machine *machine
    Memory *memory
    uint64_t pointer_mask  # takes the Thumb bit or the signature off a return address


cdef class Walker:
    cdef Found *found
    cdef Registers *history  # of each frame in `found`, or NULL
    cdef int depth, max_depth
    cdef Scan scan
    cdef SiteTable table
    cdef PairSet steps
    cdef Return returns[1 << RETURN_BITS]
    cdef public bint ignores_load_addresses
    cdef bint stitches  # whether a Stitcher may add to its stacks

    cdef int add(self, AddressSpace space, uint64_t at, bint interrupted, int method) except -1
    cdef int repair_chain(self, int leaf) except -1
    cdef int walk(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef int64_t step_number(self, int index) except -1
    cdef int _glide(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int64_t _return_site(self, Walk *walk, uint64_t pointer) except -1
    cdef int _step(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int _next_rule(self, Walk *walk, Registers *registers, int among, Step *step) except -1
    cdef bint _reconsider(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef bint _scan_on(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int _slide(
        self, Walk *walk, CompiledRule rule, Registers *start, uint64_t distance, Step *step
    ) except -1
    cdef int _try(self, Walk *walk, CompiledRule rule, Registers *registers, Step *step) except -1
