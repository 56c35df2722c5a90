"""Covers a span of code with Rules: from its start, then from each gap that is left."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from unspool.arch.instruction import Flow, Instruction
from unspool.binary.image import Binary
from unspool.code.caller import Caller, RuleFinder, caller_by
from unspool.code.decoder import Decoder
from unspool.code.explore import Budget, Exploration
from unspool.code.plt import Plt
from unspool.code.region import Exit, Point, Region
from unspool.code.starts import Evidence, Span, Starts
from unspool.code.state import Machine, State
from unspool.frames import Method
from unspool.rule import Location, Rule, at_entry, outermost

STEPS_PER_SPAN = 250_000
_LONGEST_SPAN = 1 << 20

# The Rule at a jump into this span from another, if there is one.
RuleAtJump = Callable[[int], Rule | None]


class Visit(NamedTuple):
    """An instruction as the sweep saw it, for comparing its tables with."""

    pointer: int
    instruction: Instruction
    state: State
    caller: Caller
    sure: bool  # the Caller is not a guess


@dataclass
class _Function:
    start: int
    end: int
    dispatches: list[Rule] = field(default_factory=list)  # at indirect jumps inside its frame
    bodies: Counter[Rule] = field(default_factory=Counter)  # at its branches and calls


class Sweep:
    def __init__(
        self,
        binary: Binary,
        span: Span,
        rule_at_jump: RuleAtJump | None,
        observe: Callable[[Visit], None] | None = None,
    ) -> None:
        self._binary, self._arch, self._span = binary, binary.arch, span
        self._machine, self._decoder = binary.derived(Machine), binary.derived(Decoder)
        self._starts, self._rule_at_jump, self._observe = (
            binary.derived(Starts),
            rule_at_jump,
            observe,
        )
        self._entry_rule = at_entry(binary.arch)
        self._entry = caller_by(self._machine, self._entry_rule, self._machine.start)
        self._budget = Budget(STEPS_PER_SPAN)
        self.region = Region(span.start, min(span.end, span.start + _LONGEST_SPAN))
        self._covered = bytearray(self.region.end - span.start)
        self._function: _Function | None = None  # the latest
        self._thumb = span.thumb

    def run(self) -> Region:
        first = self._span.evidence is not Evidence.NONE
        address = self._span.start
        while (
            self._budget.steps > 0
            and (at := self._covered.find(0, address - self._span.start)) >= 0
        ):
            address = self._span.start + at
            pointer = self._pointer_to(address, first)
            instruction = self._decoder.at(pointer)
            self._budget.steps -= 1
            if not first and instruction and (instruction.idle or self._is_data(address)):
                address += instruction.size
                continue
            if instruction:
                self._cover_from(pointer, first)
            address, first = address + self._arch.decoding.alignment, False
        return self.region

    def only_from(self, pointer: int) -> Region:
        """Just what `pointer` leads to, and only if that says whose frame it is."""
        found = self._explore(pointer, None)
        if caller := found.caller or found.hinted:
            self._record(found, [caller], _Function(pointer, pointer), True)
        return self.region

    def _is_data(self, address: int) -> bool:
        return (
            self._binary.symbols.mark_at(address) == "d"
            or (self._decoder.code(address, 2) == b"\0\0"
            and bool(self._arch.thumb_flag))
        )

    def _pointer_to(self, address: int, first: bool) -> int:
        if not self._arch.thumb_flag:
            return address
        if mark := self._binary.symbols.mark_at(address):
            return address | (mark != "a")
        if self._thumb is not None and (first or self._span.whole or self._is_within(address)):
            return address | self._thumb
        return next(self._decoder.pointers_to(address))

    def _is_within(self, address: int) -> bool:
        return self._function is not None and address < self._function.end

    def _known(self, pointer: int) -> Rule | None:
        point = self.region.points.get(pointer)
        return point.rules[0] if point and point.rules else None

    def _explore(self, pointer: int, presumed: Caller | None) -> Exploration:
        bounds = range(self.region.start, self.region.end)
        return Exploration(self._binary, pointer, bounds, self._known, presumed, self._budget)

    def _cover_from(self, pointer: int, first: bool) -> None:
        presumed = self._entry if first else None
        if (
            section := self._binary.derived(Plt).section_at(pointer)
        ) and pointer == section.address:
            if not self._span.whole:
                pushed = Location(self._arch.sp, self._arch.decoding.binder_pushed)
                presumed = self._binder_caller(pushed.offset)
        found = self._explore(pointer, presumed)
        while self._runs_past_end(found) and (end := self._starts.next_start(self.region.end)):
            self._covered += bytes(end - self.region.end)
            self.region.end = end
            found = self._explore(pointer, presumed)

        callers, sure = self._callers(found, presumed)
        is_entry = callers[:1] == [self._entry] or bool(callers and callers[0].agrees(self._entry))
        if first:
            self.region.confirmed = sure and is_entry
        address = pointer & self._arch.code_mask
        continues = self._span.whole or self._is_within(address) or not is_entry
        if (
            self._function is None
            or not (continues or self._rejoins(found))
            or (not is_entry and self._is_foreign(pointer))
        ):
            self._function = _Function(address, address)
        self._thumb = pointer != address
        self._record(found, callers, self._function, sure)

    def _is_foreign(self, pointer: int) -> bool:
        return (
            not self._span.whole
            and not self._is_within(pointer)
            and bool(self._starts.jumps_to(pointer))
        )

    def _binder_caller(self, pushed: int) -> Caller:
        cfa = self._entry_rule.cfa
        rule = self._entry_rule._replace(cfa=cfa._replace(offset=cfa.offset + pushed))
        return caller_by(self._machine, rule, self._machine.start)

    def _rejoins(self, found: Exploration) -> bool:
        points, mask = self.region.points, self._arch.code_mask
        return any(points[pointer].function != pointer & mask for pointer in found.joins)

    def _runs_past_end(self, found: Exploration) -> bool:
        """Whether code with a frame runs on over the next start, which must then be imagined."""
        end, sp = self.region.end, self._arch.sp
        if self._span.whole or end - self.region.start > _LONGEST_SPAN or self._budget.steps <= 0:
            return False
        return any(
            (pointer & self._arch.code_mask) + instruction.size >= end
            and (instruction.flow is Flow.NEXT or instruction.conditional)
            and not (state.resumed and instruction.idle)
            and state.registers[sp] != self._machine.start.registers[sp]
            for pointer, instruction, state in found.nodes()
        )

    def _callers(self, found: Exploration, presumed: Caller | None) -> tuple[list[Caller], bool]:
        """The Caller, or else the likely ones; and whether the code itself settles it."""
        if found.caller:
            return [found.caller], True
        if found.seed == self._binary.entry_point:
            return [], True
        if self._has_prologue(found):
            return [presumed or self._entry], True
        if found.hinted and not found.hinted.agrees(self._entry):
            rules, hinted = self._inherited(found, False), [found.hinted]
            sure = not rules
        elif presumed and (self._span.evidence is Evidence.NAMED or presumed != self._entry):
            return [presumed], True
        else:
            rules, hinted = self._inherited(found, bool(found.calls)), [self._entry]
            sure = bool(presumed) and not rules and not found.calls
        inherited = [caller_by(self._machine, rule, self._machine.start) for rule in rules]
        if not self._is_within(found.seed) and not self._span.whole and not found.calls:
            inherited, hinted = hinted, inherited
        return [caller for caller in dict.fromkeys(inherited + hinted) if caller.sp], sure

    def _has_prologue(self, found: Exploration) -> bool:
        """For code that never returns: whether it builds a frame as only a function's start does."""
        if not found.calls:
            return False
        state = next(iter(found.calls.values()))
        if self._arch.links:
            return self._entry.return_address in state.slots.values()
        sp, cfa = state.registers[self._arch.sp], self._entry.sp
        assert sp and cfa
        return sp[0] != cfa[0] or (cfa[1] - sp[1]) % 16 == 0

    def _inherited(self, found: Exploration, may_be_landing_pad: bool) -> list[Rule]:
        """For code that nothing here leads to: the frames in which it may have been entered."""
        rules: list[Rule | None] = []
        if self._rule_at_jump and not self._is_within(found.seed):
            sources = self._starts.jumps_to(found.seed)[:4]
            bounds = range(self.region.start, self.region.end)
            rules += [self._rule_at_jump(source) for source in sources if source not in bounds]
        if self._function and not any(rules):
            rules += self._function.dispatches[:2]
            if may_be_landing_pad:
                rules += [rule for rule, _ in self._function.bodies.most_common(2)]
        return [rule for rule in rules if rule and rule.return_address]

    def _record(
        self, found: Exploration, callers: list[Caller], function: _Function, sure: bool
    ) -> None:
        region, mask = self.region, self._arch.code_mask
        finders = [RuleFinder(self._machine, caller) for caller in callers]
        first = (outermost(self._arch, Method.CODE),)

        def rules_in(state: State) -> tuple[Rule, ...]:
            if len(finders) == 1:
                return finders[0].rules(state)
            return (
                tuple(rule for finder in finders for rule in finder.rules(state))
                if finders
                else first
            )

        for pointer, instruction, state in found.nodes():
            rules, resume = rules_in(state), pointer + instruction.size
            if earlier := region.points.get(pointer):  # reached under the opposite condition
                rules = tuple(dict.fromkeys(earlier.rules + rules))
            region.points[pointer] = Point(function.start, rules, sure)
            function.end = max(function.end, resume & mask)
            for start, size in ((pointer & mask, instruction.size), *instruction.literals):
                self._cover(start, size)
            if call := found.calls.get(resume):
                starts_thread = call.cloned and not (
                    instruction.target and instruction.target[0] == 0
                )
                region.calls[resume] = Point(
                    function.start, first if starts_thread else rules_in(call), sure
                )
            if instruction.flow is not Flow.NEXT and rules:
                self._note_transfer(found, pointer, function, rules[0])
            if self._observe and callers:
                self._observe(Visit(pointer, instruction, state, callers[0], sure))

    def _cover(self, start: int, size: int) -> None:
        at = start - self.region.start
        if 0 <= at <= len(self._covered) - size:
            self._covered[at : at + size] = b"\1" * size

    def _note_transfer(
        self, found: Exploration, pointer: int, function: _Function, rule: Rule
    ) -> None:
        frameless = rule[1:3] == self._entry_rule[1:3]
        if not frameless and rule.return_address and rule.return_address.load:
            function.bodies[rule] += 2 if pointer in found.jumps else 1
        if pointer not in found.jumps:
            return
        target = found.jumps[pointer]
        if target is None and not frameless:
            function.dispatches.append(rule)
        elif target is None or not self.region.start <= target < self.region.end:
            self.region.exits.append(
                Exit(function.start, target, found.slot_jumps.get(pointer), frameless)
            )
