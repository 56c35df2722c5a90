cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from unspool.analysis.caller cimport RuleSet, RuleSets
from unspool.native.pairs cimport PairSet


# One for each byte of the code.
cdef struct Point:
    PyObject *rules  # a RuleSet, which RuleSets keeps alive. NULL if no instruction is known here.
    uint32_t function  # where it starts, from the start of the Draft
    uint8_t sure  # the code itself shows whose frame this is
    uint8_t size  # of the instruction, without any delay slot
    uint8_t has_delay_slot  # which is the next Point
    uint8_t covered  # by an instruction or a literal


@cython.final
cdef class Draft:
    cdef readonly uint64_t start, end
    cdef readonly bint has_rows
    cdef RuleSets sets
    cdef Point *_points
    cdef PairSet literals  # the addresses that code loads from
    cdef dict _calls, _call_functions, callees  # as in a Reading

    cdef void cover(self, uint64_t address, uint64_t size) noexcept
    cdef int put(self, uint64_t pointer, RuleSet rules, uint64_t function, bint sure) except -1
    cdef int put_call(self, uint64_t resume, RuleSet rules, uint64_t function, bint sure) except -1

    cdef list _with_delay_slot(self, uint64_t pointer)

    cdef inline bint contains(self, uint64_t pointer) noexcept:
        return self.start <= pointer < self.end

    cdef inline Point *point(self, uint64_t pointer) noexcept:
        """NULL if no instruction is known there."""
        if self.contains(pointer) and self._points[pointer - self.start].rules != NULL:
            return self._points + (pointer - self.start)
        return NULL
