cimport cython
from libc.stdint cimport uint64_t

from unspool.analysis.decoder cimport Decoder
from unspool.arch.effects cimport Decoded, Effects

# The outcome of a call is one of these, or else the bytes of arguments that its return pops.
cdef enum:
    UNSEEN = -1  # it is taken to return, though we have not seen it do so
    NEVER_RETURNS = -2
    UNNAMED = -3  # no name tells


@cython.final
cdef class Callees:
    cdef object _binary, _plt, _starts
    cdef Decoder _decoder
    cdef dict _helpers, _slots, _nameless
    cdef list _searched
    cdef int _helper_length, _sp, _word
    cdef bint _callees_pop
    cdef uint64_t _plain_start, _plain_end  # the latest of `Starts.alike_around`
    cdef bint _is_unstated  # no symbol or FDE says where its function is

    cdef tuple helper(self, Effects effects, uint64_t pointer)
    cdef bint is_nameless_stub(self, uint64_t pointer) except -1
    cdef int through_slot(self, uint64_t slot) except? -1
    cdef int outcome(self, uint64_t pointer, bint look_inside) except? -1
    cdef bint is_last(self, Effects effects, uint64_t resume) except -1
    cdef int _outcome(self, uint64_t pointer, int depth) except? -1
    cdef int _by_name(self, uint64_t pointer) except? -1
    cdef int _search(self, uint64_t start, int depth) except? -1
    cdef int _popped(self, const Decoded *decoded) noexcept
    cdef bint _lies_within_plain_code(self, uint64_t first, uint64_t last) except -1
