"""Whose frame some code runs in, where no return or tail call shows it.

f:      push {r4, lr}       a function that never returns: it builds a frame, so is an entry
        bl   abort

case:   mov  r0, #3         a case of a switch, in a loop: it runs in the frame that its
        b    dispatch       function has at the indirect jump

pad:    mov  r4, r0         a landing pad: it runs in the frame of its function's body
        bl   _Unwind_Resume
"""

from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from unspool.analysis.caller import Caller, caller_at_entry, caller_by
from unspool.analysis.explore import Exploration
from unspool.analysis.pushed_arguments import votes_for_frame
from unspool.analysis.rows import Stretch
from unspool.analysis.starts import Evidence, Span
from unspool.analysis.state import Machine
from unspool.arch import Arch
from unspool.rule import Location, Rule

_MOST_INHERITED = 2  # frames of each kind
_MOST_DISPATCHES = 8  # that are tried


class Function:
    """What a sweep has seen so far of the function that it is in."""

    def __init__(self, arch: Arch, start: int, is_whole_span: bool) -> None:
        self._arch, self._is_whole_span = arch, is_whole_span
        self.start = self.end = start
        self.frame_pointers: tuple[int, ...] = ()  # that its Rules so far rest on
        self.dispatches: dict[Rule, None] = {}  # at indirect jumps in its frame
        self.stretches: list[Stretch] = []  # that `_votes` does not count yet
        self._votes: Counter[Rule] | None = None
        # By CFA and return address: the Rule that saves the most registers.
        self._fullest: dict[tuple[Location, Location | None], Rule] = {}
        self._counted = 0  # how many of the Rules in `_votes` that has seen

    def contains(self, address: int) -> bool:
        """Plainly: what follows its last known instruction may be a part of it too."""
        return self._is_whole_span or address < self.end

    def body_frames(self) -> list[Rule]:
        """The commonest Rules where its frame is fully built, each with all that it ever saves.

        GCC saves some registers only on some paths, but all of them before a call that never
        returns, as the last of a landing pad is.
        """
        if self._votes is None:
            self._votes = Counter()
        for stretch in self.stretches:
            if self._arch.abi.callees_pop and stretch.rule.cfa.base == self._arch.sp:
                self._votes.update(votes_for_frame(self._arch, stretch))
            else:
                self._votes[stretch.rule] += stretch.jumps + stretch.others
        self.stretches.clear()
        for rule in islice(self._votes, self._counted, None):
            fullest = self._fullest.setdefault((rule.cfa, rule.return_address), rule)
            if len(rule.saved) > len(fullest.saved):
                self._fullest[rule.cfa, rule.return_address] = rule
        self._counted = len(self._votes)
        commonest = (rule for rule, _ in self._votes.most_common(_MOST_INHERITED))
        return list(
            dict.fromkeys(self._fullest[rule.cfa, rule.return_address] for rule in commonest)
        )

    def has_frame(self) -> bool:
        if self.dispatches or (self.stretches and not self._arch.abi.callees_pop):
            return True
        return bool((self.stretches or self._votes) and self.body_frames())


class Callers(NamedTuple):
    likely: list[Caller]  # the likeliest first; none for the outermost frame
    sure: bool


class Inference:
    """`rules_at_jumps_to` gives the frames in which other spans jump to a code pointer."""

    def __init__(
        self,
        arch: Arch,
        machine: Machine,
        span: Span,
        rules_at_jumps_to: Callable[[int], list[Rule]],
    ) -> None:
        self._arch, self._machine, self._span = arch, machine, span
        self._rules_at_jumps_to = rules_at_jumps_to
        self._entry = caller_at_entry(machine.start)

    def callers(self, found: Exploration, function: Function, presumed: Caller | None) -> Callers:
        entry, hinted = self._entry, found.hinted
        if hinted and not hinted.agrees(entry):  # it drops a frame, then jumps
            inherited = self._as_callers(self._dispatches(found, function))
            return Callers(list(dict.fromkeys([*inherited, hinted])), sure=not inherited)
        certain = self._span.evidence is Evidence.NAMED or presumed != entry
        if (presumed and certain) or self._has_prologue(found, function, called=bool(presumed)):
            return Callers([presumed or entry], sure=True)
        inherited = self._as_callers(self._inherited(found, function))
        inherited = list(map(found.with_own_saves, inherited))
        alone = not (function.contains(found.seed) or found.makes_calls or found.joins)
        if alone and hinted == entry:  # it makes an indirect tail call
            return Callers(list(dict.fromkeys([entry, *inherited])), sure=not inherited)
        return Callers(list(dict.fromkeys([*inherited, entry])), sure=False)

    def _as_callers(self, rules: list[Rule]) -> list[Caller]:
        return [caller_by(rule, self._machine.start) for rule in rules]

    def _has_prologue(self, found: Exploration, function: Function, called: bool) -> bool:
        """Whether it builds a frame as only a function's entry does."""
        entry = self._entry
        if function.contains(found.seed) and function.dispatches:
            return False
        if self._arch.links:
            if found.saves_in_frame(entry.return_address):
                return True
            # It may leave the link register to those of its switch's cases that make calls.
            return called and found.saves_in_frame() and found.keeps_registers(entry)
        if not found.keeps_registers(entry):
            return False
        # A function aligns the stack for its first call. A part of one finds it aligned.
        for state in found.states_during_calls():
            if state.resumed:
                depth = self._machine.difference(entry.sp, state.sp)
                return depth is None or depth % self._arch.abi.call_alignment == 0
        return found.saves_in_frame()

    def _inherited(self, found: Exploration, function: Function) -> list[Rule]:
        """The frames in which code that nothing here leads to may have been entered."""
        may_be_cold = found.seed >= function.end and self._span.evidence is not Evidence.NAMED
        if may_be_cold and (rules := self._rules_at_jumps_to(found.seed)):
            return rules
        body = function.body_frames() if found.makes_calls or found.joins else []
        return self._dispatches(found, function) + body

    def _dispatches(self, found: Exploration, function: Function) -> list[Rule]:
        """A function can have switches in several frames. Only those that the code fits count.

        case:   pop  %edi           it would lose edi in a frame that had not saved that
                jmp  *%ebx
        """
        rules = list(islice(function.dispatches, _MOST_DISPATCHES))
        if len(rules) > 1:
            start = self._machine.start
            rules = [r for r in rules if found.keeps_registers(caller_by(r, start))] or rules
        return rules[:_MOST_INHERITED]
