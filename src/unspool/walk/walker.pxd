from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport Pair, PairSet
from unspool.walk.machine cimport Machine, Memory, Registers, Where
from unspool.walk.space cimport AddressSpace

cdef enum Mode:
    UNKNOWN_MODE
    ARM_MODE
    THUMB_MODE

cdef struct Saved:
    int slot
    Where where

cdef struct SiteEntry:
    uint64_t address  # in the file
    signed char returnable  # -1 until asked
    bint exhausted  # Python has no further Rule
    int dead_end  # -1 until asked
    int stale  # -1 until asked; see Site.stale_chain_entries
    bint knows_target, knows_function
    uint64_t target  # of the call before it; 0 if it states none
    uint64_t function  # where its own starts
    uint32_t first_in_function  # a site that stands for them all
    Pair step  # the one that was last numbered here, and its number
    uint32_t step_number
    int count
    PyObject **rules

cdef struct Found:
    uint64_t address
    uint32_t site
    int method
    bint interrupted
    bint trampoline
    bint guessed
    int tried  # how many of the site's Rules have been tried on this frame

cdef struct Step:
    Found found
    Registers registers

cdef struct Walk:
    PyObject *space
    const Machine *machine
    Memory *memory
    uint64_t pointer_mask  # takes the Thumb bit or the signature off a return address


cdef class CompiledRule:
    cdef object rule
    cdef int method
    cdef bint outermost, signal, guess, loose, slides
    cdef int proof
    cdef uint64_t lost
    cdef Where cfa, return_address
    cdef Saved *saved
    cdef int saved_count


cdef class Walker:
    cdef Found *found
    cdef Registers *history  # of each frame in `found`, or NULL
    cdef int depth
    cdef int max_depth
    cdef object make_site
    cdef list modules, sites, pending
    cdef dict module_numbers, compiled, functions
    cdef PairSet site_numbers, step_numbers, call_numbers
    cdef bytearray proofs
    cdef SiteEntry *entries
    cdef uint32_t room

    cdef int add(self, AddressSpace space, uint64_t address, bint interrupted, int method) except -1
    cdef int walk(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef int64_t step_number(self, int index) except -1
    cdef int64_t _site(self, AddressSpace space, uint64_t at, bint interrupted, int mode) except -1
    cdef bint _fetch_rule(self, uint32_t site) except -1
    cdef int repair_chain(self, int leaf) except -1
    cdef int _step(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int _next_rule(self, Walk *walk, Registers *registers, int among, Step *step) except -1
    cdef bint _reconsider(self, Walk *walk, Registers *registers, Registers *callee) except -1
    cdef int _slide(self, Walk *walk, CompiledRule rule, Registers *registers, Step *step) except -1
    cdef int _try(self, Walk *walk, CompiledRule rule, Registers *registers, Step *step) except -1
    cdef bint _returnable(self, uint32_t site) except -1
    cdef int _proof(self, uint32_t site, uint32_t callee) except -1
    cdef bint _may_hide_tail_calls(self, uint32_t site, uint32_t callee) except -1
