# cython: infer_types=True
"""Turns the states of an Exploration into the Rules of a Draft.

It decides nothing. What a heuristic must look at, it lists in Notes.
"""

cimport cython
from libc.stdint cimport uint64_t

from unspool.analysis.caller cimport Caller, RuleFinder, RuleSet
from unspool.analysis.draft cimport Draft, Point
from unspool.analysis.explore cimport Exploration, Node, Transfer
from unspool.analysis.state cimport Machine, MachineState, initial, is_stored, register_with
from unspool.arch.effects cimport ABSENT, CONSTANT, JUMP, NEXT, RETURN, Literal, Term, written_to

from collections import namedtuple

from unspool.arch.model import Call

Jump = namedtuple("Jump", "target slot rule frameless")


@cython.final
cdef class Stretch:
    cdef readonly object rule
    cdef readonly int jumps, others


@cython.final
cdef class Notes:
    cdef readonly uint64_t end
    cdef readonly list system_calls, odd_calls, stored_away, jumps, stretches

    def __cinit__(self):
        self.system_calls, self.odd_calls, self.stored_away = [], [], []
        self.jumps, self.stretches = [], []


@cython.final
cdef class Recorder:
    cdef Draft draft
    cdef Exploration found
    cdef Notes notes
    cdef list finders
    cdef RuleSet outermost, latest_stretch
    cdef uint64_t function
    cdef bint sure, notes_callees

    cdef RuleSet rules_in(self, const MachineState *state):
        cdef RuleSet rules = self.outermost
        for n in range(len(self.finders)):
            more = (<RuleFinder>self.finders[n]).find(state)
            rules = self.draft.sets.joined(rules, more) if n else more
        return rules

    cdef int cover(self, const Node *node) except -1:
        cdef uint64_t address = node.pointer & self.found.machine.roles.code_mask
        cdef const Literal *literal = node.decoded.literals
        self.draft.cover(address, node.decoded.size)
        cdef Point *point = self.draft.point(node.pointer)
        point.size = node.decoded.size - node.decoded.delay_slot
        point.has_delay_slot = node.decoded.delay_slot != 0
        self.notes.end = max(self.notes.end, address + node.decoded.size)
        while literal != NULL:
            self.draft.cover(literal.address, literal.size)
            self.draft.literals.number(literal.address, 0)
            literal = literal.following
        return 0

    cdef int add_call(self, const Node *node, const Transfer *call) except -1:
        cdef RuleSet rules = self.rules_in(call.during_call)
        if call.during_call.cloned or not rules.has_rules:
            during = self.found.machine.wrapped(call.during_call)
            self.notes.odd_calls.append(self.found.visit(node)._replace(state=during))
        if call.after_building != NULL:
            rules = self.draft.sets.joined(rules, self.rules_in(call.after_building))
        cdef uint64_t resume = node.pointer + node.decoded.size
        if self.notes_callees and call.has_target:
            self.draft.callees[resume] = Call(call.target)
        elif self.notes_callees and call.slot:
            self.draft.callees[resume] = Call(slot=call.slot)
        return self.draft.put_call(resume, rules, self.function, self.sure)

    cdef RuleSet rules_in_delay_slot(self, const Node *node, RuleSet at_branch):
        """A call has written the link register by then.

        These Rules serve the branch too. A processor that is stopped in a slot reports the pc of
        the branch, so as to run that again.
        """
        cdef Machine machine = self.found.machine
        cdef Term linked = written_to(node.decoded, machine.roles.link)
        if linked == NULL or linked.operation != CONSTANT:
            return at_branch
        cdef MachineState state = node.state
        state.registers[machine.roles.link] = machine.constant(linked.addend)
        return self.rules_in(&state)

    cdef RuleSet rules_on_leaving(self, const Node *node, RuleSet at_branch):
        """The delay slot of a jump may still build or drop the frame."""
        cdef MachineState done
        if not (node.decoded.delay_slot and node.decoded.flow == JUMP):
            return at_branch
        self.found.machine.run(&node.state, node.decoded, node.pointer, &done)
        cdef RuleSet rules = self.rules_in(&done)
        return rules if rules.has_rules else at_branch

    cdef int put(self, uint64_t pointer, RuleSet rules) except -1:
        cdef Point *earlier = self.draft.point(pointer)
        if earlier != NULL:  # reached under the opposite condition, or as a delay slot
            rules = self.draft.sets.joined(<RuleSet>earlier.rules, rules)
        return self.draft.put(pointer, rules, self.function, self.sure)

    cdef int put_delay_slot(self, const Node *branch, RuleSet rules) except -1:
        cdef uint64_t pointer = branch.pointer + branch.decoded.size - branch.decoded.delay_slot
        if self.draft.contains(pointer):
            self.put(pointer, rules)
            self.draft.point(pointer).size = branch.decoded.delay_slot
        return 0

    cdef int add_transfer(self, const Transfer *transfer, RuleSet rules) except -1:
        cdef bint is_jump = transfer != NULL and transfer.is_jump
        cdef Stretch stretch
        if rules.loads_return_address and not rules.is_frameless:
            if rules is not self.latest_stretch:
                self.latest_stretch, stretch = rules, Stretch()
                stretch.rule = rules.rules()[0]
                self.notes.stretches.append(stretch)
            stretch = self.notes.stretches[-1]
            stretch.jumps += is_jump
            stretch.others += not is_jump
        if is_jump and not (transfer.has_target and self.draft.contains(transfer.target)):
            target = transfer.target if transfer.has_target else None
            jump = target, transfer.slot or None, rules.rules()[0], rules.is_frameless
            self.notes.jumps.append(tuple.__new__(Jump, jump))
        return 0

    cdef bint is_stored_away(
        self, const MachineState *state, Caller caller, RuleSet rules
    ) noexcept:
        cdef int link = self.found.machine.roles.link
        if rules.has_rules and (rules.return_address_is_in_frame or not rules.loads_return_address):
            return False
        if link == ABSENT or caller.return_address != initial(link):
            return False
        return register_with(state, initial(link)) == ABSENT and is_stored(state, initial(link))


def record(
    Draft draft not None,
    Exploration found not None,
    list callers not None,
    pointers,
    bint sure,
    uint64_t function,
    tuple outermost not None,
    tuple at_returns,
):
    cdef Recorder recorder = Recorder()
    cdef Caller certain = callers[0] if callers and sure else None
    cdef Node *node
    cdef RuleSet rules, in_slot
    recorder.draft, recorder.found, recorder.notes, recorder.sure = draft, found, Notes(), sure
    recorder.function = function
    recorder.notes_callees = found.machine.decoder.arch.abi.implicit_got is not None
    recorder.finders = [RuleFinder(draft.sets, caller, pointers) for caller in callers]
    recorder.outermost = None if callers else draft.sets.of(outermost)
    for node in found.nodes.items[:found.nodes.count]:
        if at_returns is not None and node.decoded.flow == RETURN:
            rules = draft.sets.of(at_returns)
        else:
            rules = recorder.rules_in(&node.state)
        if node.decoded.delay_slot:
            in_slot = recorder.rules_in_delay_slot(node, rules)
            recorder.put_delay_slot(node, in_slot)
            rules = in_slot if in_slot.has_rules else rules
        recorder.put(node.pointer, rules)
        recorder.cover(node)
        rules = <RuleSet>draft.point(node.pointer).rules
        if node.transfer != NULL and node.transfer.during_call != NULL:
            recorder.add_call(node, node.transfer)
        if node.decoded.flow != NEXT and rules.has_rules:
            recorder.add_transfer(node.transfer, recorder.rules_on_leaving(node, rules))
        if node.decoded.system_call:
            recorder.notes.system_calls.append(found.visit(node))
        if certain is not None and recorder.is_stored_away(&node.state, certain, rules):
            recorder.notes.stored_away.append(found.visit(node))
    return recorder.notes
