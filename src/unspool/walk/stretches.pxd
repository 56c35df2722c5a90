from libc.stdint cimport uint64_t

from unspool.native.pairs cimport PairSet

cdef struct Spot:
    # A Place.
    uint64_t address
    bint interrupted
    bint knows_mode, thumb  # the second is false without the first
    bint may_be_thumb  # the architecture has two instruction sets


cdef class KnownShortcut:
    cdef uint64_t start, end
    cdef bint interrupted, for_both
    cdef object table, trust, code
    cdef KnownShortcut following

    cdef bint covers(self, uint64_t lookup, bint interrupted) noexcept


cdef class KnownStretch:
    cdef uint64_t start, end
    cdef object stretch, stated_function, code
    cdef object calls_main  # by its calls through a pointer; None until that is asked
    cdef KnownShortcut shortcuts  # the first of them
    cdef object named_function, note  # of KnownFrames, on the function that it last named here

    cdef object function(self, Spot spot)


cdef class Stretches:
    cdef object binary, methods
    cdef dict blocks  # the KnownStretches in each
    cdef dict calls  # by return address
    cdef PairSet cases  # the arguments that `Candidates.first_rule` has been given
    cdef list first_rules  # what it has answered, by number in `cases`

    cdef KnownStretch around(self, Spot spot)
    cdef object first_rule(self, KnownStretch stretch, Spot spot)
    cdef object call_before(self, Spot spot)
    cdef object called(self, KnownStretch stretch, Spot spot)


cdef inline uint64_t lookup_of(Spot spot) noexcept:
    return spot.address - (not spot.interrupted)


cdef object as_place(Spot spot)
