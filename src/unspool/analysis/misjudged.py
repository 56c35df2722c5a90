"""Finds the calls that the interpreter took wrongly, by the contradictions that follow them.

A callee that we cannot see may never return, so that what follows the call is other code; or,
on i386, it may return a struct and take a word off the stack.
"""

from collections.abc import Set
from itertools import pairwise

from unspool.analysis.callees import Outcome
from unspool.analysis.caller import Caller
from unspool.analysis.state import Machine, State, Trail
from unspool.arch.instruction import Instruction

_NEVER_RETURNS = Outcome(False)
_CALLS_BLAMED = 256  # how far back along a path we look for the cause
CALL_ALIGNMENT = 16  # of the stack on x86, in both ABIs


def _calls(trail: Trail | None) -> list[Trail]:
    calls: list[Trail] = []
    while trail and len(calls) < _CALLS_BLAMED:
        calls.append(trail)
        trail = trail.earlier
    return calls


class Revised(Exception):
    """`outcomes` has changed: start again."""


class Misjudged:
    def __init__(self, machine: Machine, literals: Set[int]) -> None:
        self.literals = set(literals)  # the addresses that code loads from
        self._machine, self._arch = machine, machine.arch
        self._pops = machine.arch.abi.callees_pop
        self.outcomes: dict[int, Outcome] = {}  # by return address

    def _revise(self, trail: Trail, outcome: Outcome) -> None:
        if self.outcomes.get(trail.resume) not in (outcome, _NEVER_RETURNS):
            self.outcomes[trail.resume] = outcome
            raise Revised

    def _blame_pop(self, trail: Trail | None, deficit: int) -> None:
        """The stack pointer is too low: by a word for each call that returned a struct."""
        word, calls = self._arch.word, _calls(trail)
        suspects = [call for call, then in pairwise(calls[::-1]) if self._seems_to_pop(call, then)]
        suspects += [call for call in calls if call.opaque][:1]
        if deficit % word == 0 and 0 < deficit <= word * len(suspects):
            self._revise(suspects[0], Outcome(True, word))

    def _seems_to_pop(self, call: Trail, then: Trail) -> bool:
        """Whether the next call finds the stack a word out of line with this one."""
        if not (call.opaque and call.sp and then.sp and call.sp[0] == then.sp[0]):
            return False
        return (call.sp[1] - then.sp[1]) % CALL_ALIGNMENT == self._arch.word

    def at_link_read(self, state: State) -> None:
        """No function reads the link register after a call: the next one has begun."""
        trail, link = state.trail, self._arch.link
        if trail and link is not None and state.registers[link] == (0, trail.resume):
            self._revise(trail, _NEVER_RETURNS)

    def at_end(self, nodes: list[tuple[int, Instruction, State]]) -> None:
        """Literals lie where no code runs, as after a call that does not return."""
        into_data = {
            state.trail.resume: _NEVER_RETURNS
            for pointer, _, state in nodes
            if state.resumed and state.trail and pointer & self._arch.code_mask in self.literals
        }
        if not into_data.items() <= self.outcomes.items():
            self.outcomes |= into_data
            raise Revised

    def at_call(self, trail: Trail, caller: Caller | None) -> None:
        """The stack is aligned at every call that may leave the file."""
        last = trail.earlier
        if not (self._pops and last and last.sp and trail.opaque):
            return
        base = caller.sp if caller and caller.sp and caller.sp[0] == last.sp[0] else last.sp
        if (base[1] - last.sp[1]) % CALL_ALIGNMENT == 0 and self._seems_to_pop(last, trail):
            self._revise(last, Outcome(True, self._arch.word))

    def at_exit(self, expected: Caller, found: Caller, state: State) -> None:
        if not (expected.sp and found.sp and expected.sp[0] == found.sp[0]):
            return
        trail, deficit = state.trail, expected.sp[1] - found.sp[1]
        if self._pops:
            self._blame_pop(trail, deficit)
        if state.resumed and trail:
            self._revise(trail, _NEVER_RETURNS)
        entered = self._machine.plus(found.sp, 0 if self._arch.links else -self._arch.word)
        for call in _calls(trail) if deficit > 0 else ():
            if call.sp == entered:  # what followed this call was a whole other function
                self._revise(call, _NEVER_RETURNS)

    def at_join(self, old: State, new: State, backward: bool) -> bool:
        """Whether the new path cannot be real. Compilers keep the frame's shape at a join."""
        before, now = old.registers[self._arch.sp], new.registers[self._arch.sp]
        assert before and now
        if before == now:
            if not (old.resumed or new.resumed) or not self._loses_a_register(old, new):
                return False
        elif (
            before[0] != now[0]
            or self._has_frame_pointer(old, new)
            or (backward and new.compared is not None)
        ):
            return False
        elif self._pops:
            lower = old if before[1] < now[1] else new
            self._blame_pop(lower.trail, abs(before[1] - now[1]) % CALL_ALIGNMENT)
        if old.resumed and old.trail and not new.resumed:
            self._revise(old.trail, _NEVER_RETURNS)
        return True

    def _has_frame_pointer(self, old: State, new: State) -> bool:
        held = ((old.registers[slot], new.registers[slot]) for slot in self._arch.frame_pointers)
        return any(a and a == b and a[0] == self._machine.stack for a, b in held)

    def _loses_a_register(self, old: State, new: State) -> bool:
        """Whether one path has left in its register what the other has only on the stack."""
        return any(
            kept.registers[slot] == (slot + 1, 0) != moved.registers[slot]
            and (slot + 1, 0) in moved.slots.values()
            and (slot + 1, 0) not in kept.slots.values()
            for slot in (*self._arch.preserved, *self._arch.links[:1])
            for kept, moved in ((old, new), (new, old))
        )
