# cython: infer_types=True
"""Compares, at each instruction, the table that a file states with what its code does.

Two Rules can differ and both be right, as one by the frame pointer and one by the stack pointer
do. So the stated Rule is run on the abstract state, and must arrive at the Caller.
"""

cimport cython
from libc.stdint cimport uint32_t, uint64_t

from unspool.analysis.caller cimport (
    AT_CFA, BY_EXPRESSION, Caller, RuleSet, Whereabouts, caller_on_entry, value_at, whereabouts,
)
from unspool.analysis.draft cimport Draft, Point
from unspool.analysis.explore cimport Exploration, Node
from unspool.analysis.state cimport (
    INITIAL, LOADED, MOST_REGISTERS, NEW_STACK, Machine, MachineState, Slot, Value,
)
from unspool.arch.effects cimport CALL

from bisect import bisect_right
from collections import namedtuple

cdef extern from *:
    int lowest_bit "__builtin_ctzll" (uint64_t) noexcept nogil

Disagreement = namedtuple(
    "Disagreement", "address at_call about table code registers", module=__name__
)


@cython.final
cdef class Stated:
    """A Rule of a table, ready to be run."""

    cdef object rule
    cdef Whereabouts cfa, return_address
    cdef bint can_differ
    cdef Whereabouts saved[MOST_REGISTERS]  # by slot, of those in the next two sets
    cdef uint64_t in_frame, elsewhere  # a bit for each slot: at an offset from the CFA, or not
    cdef uint64_t untold  # lost, or found by an expression

    def __cinit__(self, rule):
        self.rule, self.can_differ = rule, rule.return_address is not None and not rule.signal
        self.cfa, self.return_address = whereabouts(rule.cfa), whereabouts(rule.return_address)
        self.untold = rule.lost
        cdef int slot
        for slot, location in rule.saved:
            if 0 <= slot < MOST_REGISTERS:
                self.saved[slot] = where = whereabouts(location)
                if where.base == BY_EXPRESSION:
                    self.untold |= 1ULL << slot
                elif where.base == AT_CFA:
                    self.in_frame |= 1ULL << slot
                else:
                    self.elsewhere |= 1ULL << slot


@cython.final
cdef class Lookup:
    """Finds the Rule for an address in the tables of one producer. Most follow the one before."""

    cdef object table_at, table
    cdef uint64_t start, end  # the addresses that `stated` is for
    cdef Stated stated
    cdef dict prepared  # by the id of a Rule, which each keeps alive

    def __cinit__(self, table_at):
        self.table_at, self.prepared = table_at, {}

    cdef Stated at(self, uint64_t address):
        if self.start <= address < self.end:
            return self.stated
        table = self.table
        if table is None or not table.start <= address < table.end:
            table = self.table = self.table_at(address)
        self.start, self.end, self.stated = address, address + 1, None
        if table is None:
            return None
        starts = table.starts
        cdef Py_ssize_t index = bisect_right(starts, address)
        self.end = min(starts[index] if index < len(starts) else table.end, <object>~0ULL)
        if index and (rules := table.rows[index - 1].rules):
            self.stated = self.prepared.get(id(rules[0]))
            if self.stated is None:
                self.stated = self.prepared[id(rules[0])] = Stated(rules[0])
        return self.stated


@cython.final
cdef class Tally:
    cdef readonly int instructions, unsolved
    cdef readonly set methods
    cdef readonly dict disagreements

    def __cinit__(self):
        self.methods, self.disagreements = set(), {}


@cython.final
cdef class Comparison:
    cdef Lookup everywhere, at_calls

    def __cinit__(self, everywhere, at_calls):
        self.everywhere, self.at_calls = Lookup(everywhere), Lookup(at_calls)

    def add(
        self,
        dict tallies not None,
        Draft draft not None,
        Exploration found not None,
        Caller caller not None,
        bint sure,
        uint64_t lowest,
        bint keeps_registers,
    ):
        cdef Machine machine = found.machine
        cdef bint at_call, is_misled = False
        cdef MachineState done
        cdef Node *node
        cdef Point *point
        cdef Point *before = NULL
        cdef RuleSet rules
        cdef Tally tally = None
        cdef Stated stated, counted = None, calling = None
        cdef uint64_t address
        cdef Comparer comparer = Comparer(machine, caller, keeps_registers)
        for node in found.nodes.items[:found.nodes.count]:
            point, address = draft.point(node.pointer), node.pointer & machine.roles.code_mask
            if point == NULL or node.pointer < lowest:
                continue
            if before == NULL or point.function != before.function:
                tally, counted = tallies.setdefault(draft.start + point.function, Tally()), None
            rules, at_call = <RuleSet>point.rules, node.decoded.flow == CALL
            stated = self.everywhere.at(address)
            if stated is None and at_call:
                stated = self.at_calls.at(address)
            if point != before:  # else it is the same instruction, under the opposite condition
                tally.instructions += 1 + point.has_delay_slot
                tally.unsolved += stated is None and not rules.has_rules
            before = point
            if stated is None:
                continue
            if stated is not counted:
                tally.methods.add(stated.rule.method)
                counted = stated
            if node.state.resumed and calling is not None and stated is not calling:
                is_misled |= stated.in_frame != calling.in_frame
            if not node.state.resumed or at_call:
                calling = stated if at_call else None
            if not (sure and rules.has_rules):
                continue
            if not point.has_delay_slot:
                comparer.note(tally, address, at_call, stated, &node.state, rules)
                continue
            # A walk looks a call up in its delay slot, which has run by then.
            comparer.note(tally, address, False, stated, &node.state, rules)
            address += point.size
            if at_call:
                machine.run(&node.state, node.decoded, node.pointer, &done)
                during = draft._calls.get(node.pointer + node.decoded.size)
                rules = draft.sets.of(during.rules) if during and during.rules else rules
            stated = self.everywhere.at(address)
            comparer.note(tally, address, at_call, stated, &done if at_call else &node.state, rules)
        # No call saves or restores a register. If the table says otherwise, the call never returns,
        # and we have carried its state into other code.
        for tally, address in comparer.of_registers if is_misled else ():
            tally.disagreements.pop(address, None)


@cython.final
cdef class Comparer:
    """Holds stated Rules to one Caller."""

    cdef Machine machine
    cdef Caller real
    cdef bint is_entered
    cdef uint64_t compared  # a bit for each register whose value in the Caller is known
    cdef uint64_t misplaced  # likewise, for those of the latest difference
    cdef list of_registers  # the Tally and the address of each such difference
    # A frame's words seldom change, so those that were last found right need no second look.
    cdef Stated right
    cdef const Slot *right_words
    cdef uint32_t right_count

    def __cinit__(self, Machine machine, Caller real, bint keeps_registers):
        self.machine, self.real, self.of_registers = machine, real, []
        self.is_entered = real.agrees(caller_on_entry(machine, &machine.first))
        for slot in range(MOST_REGISTERS * keeps_registers):
            self.compared |= <uint64_t>(real.preserved[slot] != 0) << slot

    cdef int note(
        self,
        Tally tally,
        uint64_t address,
        bint at_call,
        Stated stated,
        const MachineState *state,
        RuleSet by_code,
    ) except -1:
        """Any disagreement at one instruction."""
        if stated is None or not stated.can_differ:
            return 0
        if (about := self.difference(stated, state, by_code)) is not None:
            tally.disagreements[address] = Disagreement(
                address, at_call, about, stated.rule, by_code.rules()[0], self.misplaced
            )
            if self.misplaced:
                self.of_registers.append((tally, address))
        return 0

    cdef str difference(self, Stated stated, const MachineState *state, RuleSet by_code):
        cdef Machine machine = self.machine
        cdef Value cfa = value_at(machine, state, stated.cfa, 0)
        self.misplaced = 0
        if not cfa or machine.origin(cfa) != machine.origin(self.real.sp):
            # It rests on something that the interpreter does not follow; or else it is plainly stale.
            is_stale = self.is_restored(state, stated.cfa.base) or self.ignores_frame(stated, state)
            return "cfa" if is_stale else None
        if cfa != self.real.sp:
            return "cfa"
        cdef Value address = value_at(machine, state, stated.return_address, cfa)
        if address != self.real.return_address and stated.return_address.base != BY_EXPRESSION:
            if not self.may_be_copy(address):
                return "return-address"
        self.misplaced = self.misplaced_registers(stated, state)
        if self.misplaced and by_code.loses_register:  # no table could do better
            self.misplaced &= ~<uint64_t>by_code.rules()[0].lost
        return "saved-register" if self.misplaced else None

    cdef bint ignores_frame(self, Stated stated, const MachineState *state) noexcept:
        """Whether it says that there is no frame, though a prologue has realigned the stack."""
        cdef Machine machine = self.machine
        cdef int sp = machine.roles.sp
        if not self.is_entered or stated.cfa.base != sp or stated.cfa.load or stated.cfa.offset:
            return False
        return machine.has_kind(state.registers[sp], NEW_STACK)

    cdef bint is_restored(self, const MachineState *state, int slot) noexcept:
        """Whether an epilogue has given a frame pointer its caller's value again."""
        if slot < 0 or not self.machine.roles.preserved >> slot & 1:
            return False
        cdef Value value = state.registers[slot]
        return value and value == self.real.preserved[slot] and (
            state.restored >> slot & 1 or self.machine.has_kind(value, LOADED)
        )

    cdef inline bint may_be_copy(self, Value value) noexcept:
        """In a part of a function, a value that was already there may be a copy of another."""
        cdef Machine machine = self.machine
        return not (self.is_entered or machine.offset(value)) and (
            machine.has_kind(value, LOADED) or machine.has_kind(value, INITIAL)
        )

    cdef uint64_t misplaced_registers(self, Stated stated, const MachineState *state) except? 0:
        cdef uint64_t left = self.compared & ~stated.untold, found = 0, bit
        cdef Value value
        cdef int slot
        if stated is self.right and state.slots == self.right_words:
            if state.slot_count == self.right_count:
                left &= ~stated.in_frame
        while left:
            slot = lowest_bit(left)
            bit, value = 1ULL << slot, state.registers[slot]
            left ^= bit
            if bit & (stated.in_frame | stated.elsewhere):
                value = value_at(self.machine, state, stated.saved[slot], self.real.sp)
            if value != self.real.preserved[slot] and not self.may_be_copy(value):
                found |= bit
        if not found:
            self.right, self.right_words, self.right_count = stated, state.slots, state.slot_count
        return found
