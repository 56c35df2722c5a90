"""Rules for Go's code, from its own table; and across its runtime's changes of stack.

A thread runs goroutines on their stacks, and the scheduler and C on its own. A function that goes
from one to the other mostly comes back, so the code ahead of it shows where its caller is.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from unspool.analysis.formulas import as_dwarf, first_not_zero, substituted
from unspool.arch.instruction import (
    Expression,
    Flow,
    Instruction,
    Operation,
    Write,
    direct,
    load,
    loaded_from,
    offset_from,
    plus,
    register,
)
from unspool.frames import Method
from unspool.rule import CFA, EXPRESSION, Location, Place, Rule, outermost
from unspool.table.go import GoFrames, frame_rule, lost_in_calls
from unspool.table.lookup import best_rule

if TYPE_CHECKING:
    from unspool.analysis.analysis import Analysis
    from unspool.analysis.decoder import Decoder
    from unspool.arch import Arch
    from unspool.binary.go import GoFunction, GoTable

_ROOTS = "runtime.goexit", "runtime.rt0_go"
_STARTS_AFRESH = "runtime.mcall", "runtime.clone"  # on a stack that has nothing to return to
_NEVER_BACK = "gogo", "runtime.switchToCrashStack0"
_PLANTED = "runtime.goexit", "runtime.systemstack_switch"
INJECTED = "runtime.asyncPreempt", "runtime.sigpanic"
_CALLED_AS_C = "crosscall2", "runtime.sigtramp"
_MOST_INSTRUCTIONS = 400


class _WayBack(NamedTuple):
    """Where a function that has changed stacks will go back to."""

    sp: Expression | None
    frame_size: int


def planted_in(table: GoTable, address: int) -> int | None:
    """The start of the function, if the runtime makes up return addresses that lie in it."""
    function = table.at(address)
    return function.start if function and function.name in _PLANTED else None


def may_lose_caller(table: GoTable, address: int) -> bool:
    """Whether this is `morestack`, which has no caller once it has put its goroutine aside."""
    function = table.at(address)
    return function is not None and function.name == "runtime.morestack"


def comes_back(function: GoFunction) -> bool:
    """Whether it calls on another stack, while its own caller waits for it to return."""
    others = (
        *_STARTS_AFRESH,
        *_NEVER_BACK,
        *_CALLED_AS_C,
        "runtime.morestack",
        "runtime.cgocallback",
    )
    return function.switches and function.name not in others


def is_ordinary(function: GoFunction) -> bool:
    """Whether its table is all that there is to know of it."""
    others = *_ROOTS, *_PLANTED, *INJECTED, *_CALLED_AS_C, "runtime.clone"
    return not function.switches and function.name not in others


def usual_rule(stated: Rule, interrupted: bool) -> Rule:
    """At an interrupted pc, the frame pointer may not have been saved yet."""
    return stated._replace(saved=()) if interrupted else stated


class Go:
    def __init__(
        self, arch: Arch, table: GoTable, frames: GoFrames, decoder: Decoder, analysis: Analysis
    ) -> None:
        self._arch, self._table, self._decoder, self._analysis = arch, table, decoder, analysis
        self._habits = habits = arch.abi.go
        slot = arch.slot_named(habits.goroutine or "")
        self._goroutine = None if slot is None else register(slot)
        self._frames = frames
        self._pointer = arch.frame_pointers[0]

    def rules(self, function: GoFunction, place: Place) -> Iterator[Rule]:
        """If the last one `switches`, no other method can know better."""
        if function.name in _ROOTS:
            yield outermost(self._arch, Method.CFI)
            return
        if function.name == "runtime.clone" and (rule := self._as_new_thread(function, place)):
            yield rule
        if function.name in _CALLED_AS_C:  # the table leaves out what they save
            yield from self._analysis.sure_rules(place)
        if not (stated := best_rule(self._frames.table_at(place.lookup), place.lookup)):
            return
        usual = usual_rule(stated, place.interrupted)
        if function.name in INJECTED:
            yield self._injected(usual)
        elif function.switches:
            yield from self._across(function, place, usual)
        else:
            yield usual

    def saved_depth(self, function: GoFunction, place: Place) -> int | None:
        """Where above its stack pointer `asmcgocall` has noted the depth of the goroutine's stack.

        A callback may move that stack, so the way back is its top minus this depth.
        """
        back = self._way_back(function, place.address)
        if back and back.sp and back.sp.operation is Operation.SUBTRACT:
            return offset_from(self._arch.sp, loaded_from(back.sp.right))
        return None

    def _as_new_thread(self, clone: GoFunction, place: Place) -> Rule | None:
        """Both threads run from the system call to the first return, and the new one the rest."""
        arch, root = self._arch, outermost(self._arch, Method.CFI)
        code = self._instructions(clone, clone.start, in_order=True)
        before = [each for at, each in code if at < place.address]
        if any(each.flow is Flow.RETURN for each in before):
            return root
        if any(each.system_call for each in before):
            return root._replace(if_zero=arch.slots[arch.platform.system_calls.result])
        return None

    def _injected(self, rule: Rule) -> Rule:
        """A signal handler has made it look as if the interrupted instruction had called."""
        arch, saved = self._arch, rule.saved
        if arch.link is not None:
            link = arch.link, Location(CFA, load=True)
            saved += link, (arch.sp, Location(CFA, self._habits.injected))
        return rule._replace(method=Method.SIGNAL, saved=saved, signal=True)

    def _across(self, function: GoFunction, place: Place, usual: Rule) -> Iterator[Rule]:
        name = function.name
        before = self._instructions(function, function.start, in_order=True)
        earlier = (at for at, each in before if self._is_switch(function, at, each))
        on_own_stack = next(earlier, place.address) >= place.address
        if on_own_stack or name in _CALLED_AS_C:
            yield usual
        elif name in _STARTS_AFRESH:
            yield outermost(self._arch, Method.CFI)
        elif name in _NEVER_BACK:
            yield self._elsewhere(None, 0)
        elif name == "runtime.morestack":
            yield self._growing()
        elif not (back := self._way_back(function, place.address)):
            yield usual
        elif name == "runtime.cgocallback":
            yield from self._called_back(usual, back.frame_size)
        else:
            yield self._elsewhere(back.sp, back.frame_size)

    def _elsewhere(self, sp: Expression | None, size: int) -> Rule:
        found = Location(EXPRESSION, expression=as_dwarf(self._arch, sp))
        return frame_rule(self._arch, found, size)._replace(switches=True)

    def _called_back(self, usual: Rule, size: int) -> Iterator[Rule]:
        """The frame pointer still leads to C. Without that stack, the goroutine's own goes on."""
        habits = self._habits
        if habits.saved_pointer is not None:
            depth = size + self._arch.word if habits.from_cfa else 0
            yield self._elsewhere(register(self._pointer, -habits.saved_pointer - depth), size)
        yield usual._replace(switches=True, skips=True)

    def _growing(self) -> Rule:
        """The caller is in the goroutine's saved context: sp, pc, g, closure, [result,] lr."""
        arch, context = self._arch, self._context()
        if not context:
            return self._elsewhere(None, 0)
        sp, pc, *links = (as_dwarf(arch, load(plus(context, n * arch.word))) for n in (0, 1, 4, 5))
        link = Location(EXPRESSION, expression=first_not_zero(arch, *links))
        saved = () if arch.link is None else ((arch.link, link),)
        cfa, found = (Location(EXPRESSION, expression=each) for each in (sp, pc))
        return Rule(Method.CFI, cfa, found, saved, lost_in_calls(arch), switches=True)

    def _context(self) -> Expression | None:
        """Where it lies differs by release, so it is read off the code of `systemstack`."""
        for function in self._table.named("runtime.systemstack"):
            for at, each in self._instructions(function, function.start, in_order=True):
                if self._is_switch(function, at, each):
                    back = self._way_back(function, at + each.size)
                    return loaded_from(back.sp) if back else None
        return None

    def _instructions(
        self, function: GoFunction, at: int, in_order: bool = False
    ) -> Iterator[tuple[int, Instruction]]:
        """As they lie in memory; or else as they run, if no condition holds."""
        for _ in range(_MOST_INSTRUCTIONS):
            if not function.start <= at < function.end or not (each := self._decoder.at(at)):
                return
            yield at, each
            if in_order or each.conditional or each.flow in (Flow.NEXT, Flow.CALL):
                at += each.size
            else:
                at = direct(each.target) or 0

    def _is_switch(self, function: GoFunction, at: int, each: Instruction) -> bool:
        if each.flow is not Flow.NEXT or self._arch.sp not in dict(each.writes):
            return False
        size = self._table.frame_size
        return size(function, at) == size(function, at + each.size)

    def _writes(self, each: Instruction) -> tuple[Write, ...]:
        """A call changes nothing that is used again, but for ARM's to set the goroutine."""
        if each.flow is Flow.NEXT:
            return each.writes
        callee = self._table.at(direct(each.target) or 0)
        first = callee and callee.name == "setg" and self._decoder.at(callee.start)
        return first.writes if first else ()

    def _way_back(self, function: GoFunction, start: int) -> _WayBack | None:
        values: dict[int, Expression | None] = {}
        found = None
        for at, each in self._instructions(function, start):
            # All that these functions load from thread-local storage is the goroutine.
            values |= {s: substituted(v, values) or self._goroutine for s, v in self._writes(each)}
            if self._is_switch(function, at, each):
                found = _WayBack(values[self._arch.sp], self._table.frame_size(function, at) or 0)
        return found
