cimport cython
from libc.stdint cimport int16_t, int32_t, int64_t, uint64_t

from unspool.analysis.state cimport (
    MOST_FRAME_POINTERS, MOST_REGISTERS, MOST_SLOTS, Machine, MachineState, Slot, Value,
)
from unspool.native.pairs cimport PairSet

cdef enum:
    # Bases that are no register's slot; the first two as in rule.py.
    AT_CFA = -1
    BY_EXPRESSION = -2
    NOWHERE = -3
    # What a Whereabouts is of, if not of a saved register.
    OF_CFA = -1
    OF_RETURN_ADDRESS = -2
    # One for each frame pointer, by another register, through memory, and with the link register.
    MOST_RULES = MOST_FRAME_POINTERS + 3


# A Location of rule.py. There is no padding in it, so that an array of them can be a key.
cdef struct Whereabouts:
    int64_t offset, addend
    int16_t of, base
    int32_t load


@cython.final
cdef class Caller:
    cdef readonly Value sp, return_address
    cdef Value preserved[MOST_REGISTERS]
    cdef Machine machine

    cpdef bint agrees(self, Caller other) except -1
    cpdef bint is_possible(self) noexcept
    cdef bint has_lost_register_of(self, Caller other) noexcept
    cdef Caller copy(self)


@cython.final
cdef class SavedRegisters:
    cdef PairSet _numbers
    cdef list _items

    cdef object item(self, Whereabouts where)


@cython.final
cdef class RuleSet:
    cdef bint has_rules
    # Of the first Rule:
    cdef bint is_frameless, loses_register, loads_return_address, return_address_is_in_frame
    cdef bytes _found  # Whereabouts
    cdef SavedRegisters _saved
    cdef tuple _rules
    cdef object _exact, _inferred  # as Rows

    cdef tuple rules(self)
    cdef object row(self, bint sure)


@cython.final
cdef class RuleSets:
    cdef Whereabouts _entry_cfa, _entry_return_address
    cdef dict _by_whereabouts, _by_rules, _joined
    cdef SavedRegisters _saved

    cdef RuleSet of(self, tuple rules)
    cdef RuleSet joined(self, RuleSet first, RuleSet second)
    cdef RuleSet _found(self, const Whereabouts *found, int count)
    cdef void _describe(self, RuleSet made, Whereabouts cfa, Whereabouts return_address) noexcept


@cython.final
cdef class RuleFinder:
    cdef Machine _machine
    cdef RuleSets _sets
    cdef Caller _caller
    cdef int _pointers[MOST_FRAME_POINTERS]
    cdef int _pointer_count, _count
    cdef uint64_t _bases  # the stack pointer and the frame pointers
    cdef Whereabouts _found[MOST_RULES * (MOST_REGISTERS + 2)]
    cdef Value _saved_at[MOST_REGISTERS + 1]  # where each register was last found; then the pc
    # The state that was last worked out.
    cdef MachineState _latest
    cdef RuleSet _latest_rules
    cdef bint _rests_on_others  # it took a search among other registers than the stack pointer

    cdef RuleSet find(self, const MachineState *state)
    cdef bint _is_like_latest(self, const MachineState *state) noexcept
    cdef bint _is_wanted(self, Value value) noexcept
    cdef int _add_rules(self, const MachineState *state) except -1
    cdef Whereabouts _through_memory(self, const MachineState *state, Value value) except *
    cdef int _add_rule(self, const MachineState *state, Whereabouts cfa) except -1
    cdef Whereabouts _address(self, const MachineState *state, Value value) noexcept
    cdef int _words_with(
        self, const MachineState *state, Value value, Slot *words, bint any_offset
    ) except -1
    cdef Whereabouts _locate(self, const MachineState *state, Value value, int home) except *


cdef Whereabouts whereabouts(location) except *
cdef Value value_at(
    Machine machine, const MachineState *state, Whereabouts where, Value cfa
) except? 0
cdef Caller caller_by_rule(Machine machine, rule, const MachineState *state)
cdef Caller caller_on_entry(Machine machine, const MachineState *state)
