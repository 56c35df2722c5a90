"""Covers a span of code with Rules: from its start, then from each gap that is left.

A gap is another function, or a block that no direct jump leads to: a switch's case, a landing
pad, a cold part. Most say whose frame they run in by how they end. The rest inherit it.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from unspool.analysis.caller import Caller, RuleFinder, caller_by
from unspool.analysis.explore import Budget, Exploration
from unspool.analysis.misjudged import CALL_ALIGNMENT
from unspool.analysis.new_threads import new_thread_rules
from unspool.analysis.region import Exit, Point, Region
from unspool.analysis.starts import Evidence, Span
from unspool.analysis.state import Machine, State, is_loaded
from unspool.analysis.switching import Switching
from unspool.arch.instruction import Flow, Instruction
from unspool.frames import Method
from unspool.rule import Location, Proof, Rule, at_entry, outermost

if TYPE_CHECKING:
    from unspool.analysis.analysis import Analysis

STEPS_PER_SPAN = 250_000
_LONGEST_SPAN = 1 << 20

RuleAtJump = Callable[[int], Rule | None]  # for a jump that lies in another span


class Visit(NamedTuple):
    """An instruction as the sweep saw it, to compare its tables with."""

    pointer: int
    instruction: Instruction
    state: State
    caller: Caller
    sure: bool


@dataclass
class _Function:
    start: int
    end: int
    pointers: tuple[int, ...] = ()  # the frame pointers that its Rules so far rest on
    dispatches: dict[Rule, None] = field(default_factory=dict)  # at indirect jumps in its frame
    body: Counter[Rule] = field(default_factory=Counter)  # where its frame is fully built


class _LatePointer(Exception):
    """Only a switch's case has shown that its function keeps a frame pointer: start again."""


class Sweep:
    def __init__(
        self,
        analysis: "Analysis",
        span: Span,
        rule_at_jump: RuleAtJump | None,
        observe: Callable[[Visit], None] | None = None,
    ) -> None:
        self._analysis, binary = analysis, analysis.binary
        self._binary, self._arch, self._span = binary, binary.arch, span
        self._machine, self._decoder = Machine(binary), analysis.decoder
        self._starts, self._switching = analysis.starts, Switching(binary, analysis.decoder)
        self._rule_at_jump, self._observe = rule_at_jump, observe
        self._entry_rule = at_entry(binary.arch)
        self._entry = self._at_start(self._entry_rule)
        self._budget = Budget(STEPS_PER_SPAN)
        self._late_pointers: dict[int, tuple[int, ...]] = {}  # by function
        self._reset()

    def _reset(self) -> None:
        span = self._span
        self._region = Region(span.start, min(span.end, span.start + _LONGEST_SPAN))
        self._covered = bytearray(self._region.end - span.start)
        self._function = _Function(span.start, span.start)  # the latest
        self._thumb = span.thumb
        self._literals: set[int] = set()
        self._visits: list[Visit] = []

    def run(self) -> Region:
        while True:
            try:
                self._cover_gaps()
                break
            except _LatePointer:
                self._reset()
        if self._observe:
            for visit in self._visits:
                self._observe(visit)
        return self._region

    def _cover_gaps(self) -> None:
        start = address = self._span.start
        while self._budget.steps > 0 and (gap := self._covered.find(0, address - start)) >= 0:
            self._budget.steps -= 1
            address = start + gap
            presumed = self._presumed() if address == start else None
            pointer = self._pointer_to(address)
            instruction = self._decoder.at(pointer)
            if instruction and instruction.idle and not presumed:
                address += instruction.size
                continue
            if instruction and (presumed or not self._is_data(pointer, instruction)):
                self._cover_from(pointer, presumed)
            address += self._arch.isa.alignment

    def only_from(self, pointer: int) -> Region:
        """Just what `pointer` leads to, and only if that says whose frame it is."""
        found = self._explore(pointer, None)
        if caller := found.caller or found.hinted:
            self._record(found, [caller], sure=False)
        return self._region

    def _at_start(self, rule: Rule) -> Caller:
        return caller_by(self._machine, rule, self._machine.start)

    def _presumed(self) -> Caller | None:
        section = self._analysis.plt.section_at(self._span.start)
        if section and not self._span.whole:
            header = self._binary.read(section.address, 8)
            pushed = self._arch.abi.binder_pushed(header) if section.name == ".plt" else 0
            cfa = self._entry_rule.cfa._replace(offset=self._entry_rule.cfa.offset + pushed)
            return self._at_start(self._entry_rule._replace(cfa=cfa))
        return None if self._span.evidence is Evidence.NONE else self._entry

    def _is_data(self, pointer: int, instruction: Instruction) -> bool:
        address = pointer & self._arch.code_mask
        zeros = bool(self._arch.isa.thumb_flag) and self._decoder.code(address, 2) == b"\0\0"
        if pointer == address and instruction.predicate is None:  # as ARM's `mov r0, #0` begins
            zeros = False
        return zeros or self._binary.symbols.mark_at(address) == "d"

    def _pointer_to(self, address: int) -> int:
        if not self._arch.isa.thumb_flag:
            return address
        if self._thumb is not None and (address == self._span.start or self._is_within(address)):
            return address | self._thumb
        if mark := self._binary.symbols.mark_at(address):
            return address | (mark != "a")
        return self._decoder.pointers_to(address | (self._thumb is not False))[0]

    def _is_within(self, address: int) -> bool:
        """Whether it is plainly in the latest function."""
        return self._span.whole or address < self._function.end

    def _explore(self, pointer: int, presumed: Caller | None) -> Exploration:
        bounds, known = range(self._region.start, self._region.end), self._region.points
        return Exploration(
            self._analysis, pointer, bounds, known, self._literals, presumed, self._budget
        )

    def _cover_from(self, pointer: int, presumed: Caller | None) -> None:
        region, address = self._region, pointer & self._arch.code_mask
        found = self._explore(pointer, presumed)
        while self._runs_past_end(found) and (end := self._starts.next_start(region.end)):
            self._covered += bytes(end - region.end)
            region.end = end
            found = self._explore(pointer, presumed)

        callers, sure = self._callers(found, presumed)
        is_entry = not callers or callers[0].agrees(self._entry)
        if address == region.start:
            region.confirmed = sure and is_entry
        rejoins = any(region.points[at].function != at & self._arch.code_mask for at in found.joins)
        apart = not self._is_within(address) and not rejoins
        if apart and (is_entry or not region.points or self._far_jumps_to(pointer)):
            self._function = _Function(address, address)
        self._thumb = pointer != address
        latest = self._function
        region.seeds[pointer] = not (latest.dispatches or latest.body)
        if self._switching.leaves_its_stack(found.nodes):
            self._record_switch(found, callers, sure, presumed)
        else:
            self._record(found, callers, sure)

    def _record_switch(
        self, found: Exploration, callers: list[Caller], sure: bool, presumed: Caller | None
    ) -> None:
        """For code that may leave on another stack than it was entered on."""
        region = self._region
        overwritten = self._switching.overwritten(found.nodes)
        # A part of a function may set the stack pointer too: for an alloca, or in an epilogue.
        is_epilogue = found.caller and is_loaded(found.caller.sp)
        may_be_part = self._is_within(found.seed) or self._function.dispatches or is_epilogue
        is_function = presumed or not may_be_part
        if found.caller and not found.caller.agrees(self._entry):  # as PowerPC's _restgpr_14_x
            is_function = is_function and self._switching.keeps_old_stack(found.nodes)
        switched = self._switching.rules_after_switch(found.nodes) if is_function else {}
        if switched and callers and not overwritten:
            self._record(found, [self._entry], sure=True)
            for pointer, instruction, _ in found.nodes:
                resume = pointer + instruction.size
                if pointer in switched and (call := region.calls.get(resume)):
                    region.calls[resume] = call._replace(rules=switched[pointer])
                    region.switching.add(resume)
                point = region.points[pointer]
                # A fiber's trampoline jumps here with whatever is left in the link register.
                before = tuple(rule._replace(proof=Proof.UNSEEN) for rule in point.rules)
                region.points[pointer] = point._replace(rules=switched.get(pointer, before))
                # With no symbol or FDE, the start may be imagined and this only an epilogue.
                if pointer in switched or self._span.whole or not self._arch.abi.back_chain:
                    region.switching.add(pointer)
            return
        self._record(found, callers, sure)
        region.switching |= overwritten
        for table in region.points, region.calls:
            for pointer in overwritten & table.keys():
                table[pointer] = table[pointer]._replace(rules=())

    def _far_jumps_to(self, pointer: int) -> list[int]:
        bounds = range(self._region.start, self._region.end)
        return [source for source in self._starts.jumps_to(pointer) if source not in bounds]

    def _runs_past_end(self, found: Exploration) -> bool:
        """Whether code with a frame runs on over the next start, which must then be imagined."""
        end, sp = self._region.end, self._arch.sp
        if self._span.whole or end - self._region.start > _LONGEST_SPAN:
            return False
        return any(
            (pointer & self._arch.code_mask) + instruction.size >= end
            and (instruction.flow is Flow.NEXT or instruction.conditional)
            and not (state.resumed and instruction.idle)
            and state.registers[sp] != self._machine.start.registers[sp]
            for pointer, instruction, state in found.nodes
        )

    def _callers(self, found: Exploration, presumed: Caller | None) -> tuple[list[Caller], bool]:
        """The Caller, or the likely ones, or none for the outermost; and whether that is sure."""
        if found.caller:
            return [found.caller], True
        if found.seed == self._binary.entry_point:
            return [], True
        if found.hinted and not found.hinted.agrees(self._entry):  # it drops a frame, then jumps
            inherited = list(map(self._at_start, self._function.dispatches))
            return list(dict.fromkeys([*inherited[:2], found.hinted])), not inherited
        certain = self._span.evidence is Evidence.NAMED or presumed != self._entry
        if (presumed and certain) or self._has_prologue(found, bool(presumed)):
            return [presumed or self._entry], True
        inherited = list(map(self._at_start, self._inherited(found)))
        alone = not (self._is_within(found.seed) or found.calls or found.joins)
        if alone and found.hinted == self._entry:  # it makes an indirect tail call
            return list(dict.fromkeys([self._entry, *inherited])), not inherited
        return list(dict.fromkeys([*inherited, self._entry])), False

    def _has_prologue(self, found: Exploration, called: bool) -> bool:
        """For code with no exit: whether it builds a frame as only a function's entry does."""
        if self._is_within(found.seed) and self._function.dispatches:
            return False
        sp, cfa = self._arch.sp, self._entry.sp
        framed = [state for _, _, state in found.nodes if state.registers[sp] != (sp + 1, 0)]
        if self._arch.links:
            if any(self._entry.return_address in state.slots.values() for state in framed):
                return True
            # It may leave the link register to those of its switch's cases that make calls.
            return called and any(state.slots for state in framed) and self._keeps_registers(found)
        if not self._keeps_registers(found):
            return False
        for state in found.calls.values():
            if state.resumed and cfa and (top := state.registers[sp]):
                return top[0] != cfa[0] or (cfa[1] - top[1]) % CALL_ALIGNMENT == 0
        return any(state.slots for state in framed)

    def _keeps_registers(self, found: Exploration) -> bool:
        """Whether the code, as a function would, saves what is its caller's before it uses it."""
        finder = RuleFinder(self._machine, self._entry, ())
        rules = (finder.rules(state) for _, _, state in found.nodes)
        return all(each and not each[0].lost for each in rules)

    def _inherited(self, found: Exploration) -> list[Rule]:
        """The frames in which code that nothing here leads to may have been entered."""
        may_be_cold = found.seed >= self._function.end and self._span.evidence is not Evidence.NAMED
        if self._rule_at_jump and may_be_cold:
            rules = map(self._rule_at_jump, self._far_jumps_to(found.seed)[:4])
            if usable := [rule for rule in rules if rule and rule.return_address]:
                return usable
        body = [rule for rule, _ in self._function.body.most_common(2)]
        return [*self._function.dispatches][:2] + (body if found.calls or found.joins else [])

    def _frame_pointers(self, found: Exploration, caller: Caller) -> tuple[int, ...]:
        function, own = self._function, found.frame_pointers(caller)
        if late := self._late_pointers.get(function.start):
            return tuple(dict.fromkeys(late + own))
        set_earlier = own and caller.sp and caller.sp[0] == own[0] + 1
        affordable = self._budget.steps > STEPS_PER_SPAN // 2
        if set_earlier and function.dispatches and not function.pointers and affordable:
            self._late_pointers[function.start] = own
            raise _LatePointer
        function.pointers = function.pointers or own
        return own

    def _record(self, found: Exploration, callers: list[Caller], sure: bool) -> None:
        region, function, mask = self._region, self._function, self._arch.code_mask
        pointers = self._frame_pointers(found, callers[0]) if callers else ()
        finders = [RuleFinder(self._machine, caller, pointers) for caller in callers]
        last = (outermost(self._arch, Method.CODE),)

        def rules_in(state: State) -> tuple[Rule, ...]:
            if len(finders) == 1:
                return finders[0].rules(state)
            return tuple(r for finder in finders for r in finder.rules(state)) if finders else last

        for pointer, instruction, state in found.nodes:
            rules, resume = rules_in(state), pointer + instruction.size
            if instruction.flow is Flow.RETURN and callers and self._builds_frame(callers[0]):
                rules = (self._after_building(),)
            if earlier := region.points.get(pointer):  # reached under the opposite condition
                rules = tuple(dict.fromkeys(earlier.rules + rules))
            region.points[pointer] = Point(function.start, rules, sure)
            if sure and callers and self._switching.is_put_away(callers[0], state, rules):
                region.switching |= {pointer, resume}
            function.end = max(function.end, resume & mask)
            self._cover(pointer & mask, instruction.size)
            for literal in instruction.literals:
                self._cover(*literal)
                self._literals.add(literal[0])
            if call := found.calls.get(resume):
                during = rules_in(call)
                if self._is_new_thread(call, during) and self._decoder.is_indirect(instruction):
                    during = last
                if built := found.built.get(resume):
                    during += rules_in(built)
                region.calls[resume] = Point(function.start, during, sure)
            # The number may not show: glibc starts a span at clone's system call, for one.
            if instruction.system_call and (
                self._machine.system_call_number(state) is None or self._machine.makes_thread(state)
            ):
                region.new_thread |= new_thread_rules(
                    self._binary, self._decoder, self._analysis.callees, resume
                )
            if rules and instruction.flow is not Flow.NEXT:
                self._note_transfer(found, pointer, rules[0], sure)
            if self._observe and callers:
                self._visits.append(Visit(pointer, instruction, state, callers[0], sure))

    def _builds_frame(self, caller: Caller) -> bool:
        return any(caller.return_address == (link + 1, 0) for link in self._arch.links[1:])

    def _after_building(self) -> Rule:
        """Routines that build their caller's frame share a return, where nothing tells its size.

        Without the link register, the caller must take its later Rule: that of the built frame.
        """
        link, alternate = self._arch.links
        return self._entry_rule._replace(return_address=Location(alternate), lost=1 << link)

    def _is_new_thread(self, call: State, rules: tuple[Rule, ...]) -> bool:
        """After `clone`; or apart from it, with no frame and no way back."""
        sp = call.registers[self._arch.sp]
        return call.cloned or bool(not rules and sp and sp[0] == self._machine.stack and sp[1] >= 0)

    def _cover(self, start: int, size: int) -> None:
        if 0 <= (at := start - self._region.start) <= len(self._covered) - size:
            self._covered[at : at + size] = b"\1" * size

    def _note_transfer(self, found: Exploration, pointer: int, rule: Rule, sure: bool) -> None:
        function, frameless = self._function, rule[1:3] == self._entry_rule[1:3]
        if not frameless and rule.return_address and rule.return_address.load:
            if self._arch.abi.callees_pop and rule.cfa.base == self._arch.sp:
                self._note_pushing_frame(rule, pointer in found.jumps)
            else:
                function.body[rule] += 1
        if pointer not in found.jumps:
            return
        target = found.jumps[pointer]
        if target is None and not frameless:
            if sure and rule.return_address:
                function.dispatches[rule] = None
        elif target is None or not self._region.start <= target < self._region.end:
            slot = found.slot_jumps.get(pointer)
            self._region.exits.append(Exit(function.start, target, slot, frameless))

    def _note_pushing_frame(self, rule: Rule, is_jump: bool) -> None:
        """Where arguments are pushed, a landing pad is entered with them gone again."""
        if rule.cfa.offset % CALL_ALIGNMENT == 0:
            self._function.body[rule] += 8 if is_jump else 1
            if not is_jump:
                lower = rule.cfa._replace(offset=rule.cfa.offset - CALL_ALIGNMENT)
                self._function.body[rule._replace(cfa=lower)] += 2
