# cython: infer_types=True
"""Compares, at each instruction, the table that a file states with what its code does.

Two Rules can differ and both be right, as one by the frame pointer and one by the stack pointer
do. So the stated Rule is run on the abstract state, and must arrive at the Caller.
"""

cimport cython
from libc.stdint cimport uint64_t

from unspool.analysis.caller cimport (
    BY_EXPRESSION, NOWHERE, Caller, RuleSet, Whereabouts, caller_on_entry, value_at, whereabouts,
)
from unspool.analysis.draft cimport Draft, Point
from unspool.analysis.explore cimport Exploration, Node
from unspool.analysis.state cimport INITIAL, LOADED, Machine, MachineState, Value
from unspool.arch.effects cimport CALL

from bisect import bisect_right
from collections import namedtuple

Disagreement = namedtuple("Disagreement", "address at_call about table code", module=__name__)


@cython.final
cdef class Stated:
    """A Rule of a table, ready to be run."""

    cdef object rule
    cdef Whereabouts cfa, return_address
    cdef bint can_differ

    def __cinit__(self, rule):
        self.rule, self.can_differ = rule, rule.return_address is not None and not rule.signal
        self.cfa, self.return_address = whereabouts(rule.cfa), whereabouts(rule.return_address)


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
    ):
        cdef Machine machine = found.machine
        cdef bint is_entered = caller.agrees(caller_on_entry(machine, &machine.first)), at_call
        cdef Node *node
        cdef Point *point
        cdef Point *before = NULL
        cdef RuleSet rules
        cdef Tally tally = None
        cdef Stated stated, counted = None
        cdef uint64_t address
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
                tally.instructions += 1
                tally.unsolved += stated is None and not rules.has_rules
            before = point
            if stated is None:
                continue
            if stated is not counted:
                tally.methods.add(stated.rule.method)
                counted = stated
            if sure and rules.has_rules and stated.can_differ:
                about = difference(machine, stated, &node.state, caller, is_entered)
                if about is not None:
                    tally.disagreements[address] = Disagreement(
                        address, at_call, about, stated.rule, rules.rules()[0]
                    )


cdef str difference(
    Machine machine, Stated stated, const MachineState *state, Caller real, bint is_entered
):
    cdef Value cfa = value_at(machine, state, stated.cfa, 0)
    if not cfa or machine.origin(cfa) != machine.origin(real.sp):
        return None  # it rests on something that the interpreter does not follow
    if cfa != real.sp:
        return "cfa"
    cdef Value address = value_at(machine, state, stated.return_address, cfa)
    if address == real.return_address or stated.return_address.base == BY_EXPRESSION:
        return None
    # In a part of a function, a value that was already there may be a second copy of the address.
    cdef bint was_there = not machine.offset(address) and (
        machine.has_kind(address, LOADED) or machine.has_kind(address, INITIAL)
    )
    return "return-address" if is_entered or not was_there else None
