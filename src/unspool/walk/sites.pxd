from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport Pair, PairSet
from unspool.walk.space cimport AddressSpace, Range
from unspool.walk.stretches cimport KnownStretch, Spot, Stretches

cdef enum Mode:
    UNKNOWN_MODE
    ARM_MODE
    THUMB_MODE

cdef enum:
    NO_SITE = (1 << 28) - 1  # as for a frame in the kernel

cdef struct Entry:
    # What is known of a site so far. An `int` is -1 until it has been asked.
    uint64_t address  # in the file
    bint is_in_file  # so its answers depend on that alone, and are kept for later runs
    PyObject *stretch  # its KnownStretch; None if it is not ordinary; NULL until that is asked
    int returnable, may_be_root, dead_end, stale, traits
    bint knows_target, knows_function
    uint64_t target  # of the call before it; 0 if it states none
    uint64_t function  # where its own starts
    uint32_t first_in_function  # a site that stands for all of that function's
    bint exhausted  # it has no Rules beyond these
    int count
    PyObject **rules
    Pair step  # for the Walker: the one that it last numbered here, and its number
    uint32_t step_number


cdef class Home:
    # The module of some sites.
    cdef object module, arch, binary, path, build_id
    cdef bint has_thumb
    cdef int traits  # that all of them have
    cdef Stretches stretches
    cdef dict topics

    cdef dict notes(self, str topic, Home about=*)


ctypedef object (*Question)(SiteTable table, uint32_t site)


cdef class SiteTable:
    cdef Entry *entries
    cdef uint32_t room
    cdef tuple methods
    cdef str first_rules, later_rules  # the topics that they are noted under
    cdef list homes
    cdef dict module_numbers, sites, pending, compiled
    cdef PairSet numbers, calls, functions
    cdef list first_sites  # by number in `functions`
    cdef bytearray proofs  # by number in `calls`

    cdef int64_t number(
        self, AddressSpace space, uint64_t at, bint interrupted, int mode
    ) except -1
    cdef uint64_t module(self, uint32_t site) noexcept
    cdef Home home(self, uint32_t site)
    cdef uint64_t key(self, uint32_t site) noexcept
    cdef Spot spot(self, uint32_t site) except *
    cdef KnownStretch stretch(self, uint32_t site)
    cdef object site(self, uint32_t site)
    cdef object _answer(self, uint32_t site, str topic, Question question)
    cdef object _later_rule(self, uint32_t site, int number)
    cdef int _proof(self, uint32_t site, uint32_t callee) except -1
    cdef uint64_t function(self, uint32_t site) except? 0
    cdef bint fetch_rule(self, uint32_t site) except -1
    cdef bint has_rule(self, uint32_t site, int number) except -1
    cdef bint returnable(self, uint32_t site) except -1
    cdef bint may_be_root(self, uint32_t site) except -1
    cdef int traits(self, uint32_t site) except -1
    cdef int dead_end(self, uint32_t site) except -1
    cdef int stale(self, uint32_t site) except -1
    cdef int proof(self, uint32_t site, uint32_t callee) except -1
    cdef int proof_past_lost(self, uint32_t site, uint32_t callee, uint64_t distance) except -1
    cdef int64_t other_function(self, uint32_t site, uint32_t callee) except -1


cdef inline Range *mapping_of(AddressSpace space, uint64_t at, bint interrupted) noexcept:
    """A call can be the last instruction of a mapping, and a trampoline the first."""
    cdef Range *mapped = space.latest
    if mapped == NULL or not mapped.start < at < mapped.end:
        mapped = space.find(at - (not interrupted))
        space.latest = mapped = space.find(at) if mapped == NULL else mapped
    return mapped
