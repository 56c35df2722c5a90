from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.native.pairs cimport PairSet
from unspool.walk.machine cimport Frame, Memory, Outcome, Registers, Where
from unspool.walk.space cimport AddressSpace

cdef enum:
    CANDIDATES = 8  # at most, for a site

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
    int count
    PyObject *rules[CANDIDATES]

cdef struct Found:
    uint64_t address
    uint32_t site
    int method
    bint interrupted
    bint trampoline


cdef class CompiledRule:
    cdef object rule
    cdef int method
    cdef bint outermost, signal, guess
    cdef uint64_t lost
    cdef Where cfa, return_address
    cdef Saved *saved
    cdef int saved_count


cdef class Walker:
    cdef Found *found
    cdef int depth
    cdef int max_depth
    cdef object make_site
    cdef list modules, sites, pending
    cdef dict module_numbers, compiled
    cdef PairSet site_numbers, step_numbers
    cdef SiteEntry *entries
    cdef uint32_t room
    cdef uint64_t pointer_mask

    cdef int add(self, AddressSpace space, uint64_t address, bint interrupted, int method) except -1
    cdef int walk(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef int64_t step_number(self, int index) except -1
    cdef int64_t _site(self, AddressSpace space, uint64_t at, bint interrupted, int mode) except -1
    cdef CompiledRule _candidate(self, uint32_t site, int index)
    cdef int _step(self, AddressSpace space, Registers *registers, Memory *memory) except -1
    cdef int _try(
        self, AddressSpace space, CompiledRule rule, Frame *frame, Registers *caller, Found *found
    ) except -1
    cdef bint _returnable(self, uint32_t site) except -1
