"""Covers a span of code with Rules: from its start, then from each gap that is left.

A gap is another function, or a block that no direct jump leads to: a switch's case, a landing
pad, a cold part. Most say whose frame they run in by how they end. The rest inherit it.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from unspool.analysis.callees import Callees
from unspool.analysis.caller import Caller, RuleSets, caller_at_entry, caller_by
from unspool.analysis.contradictions import Contradictions, Revision
from unspool.analysis.decoder import FileDecoder
from unspool.analysis.draft import Draft
from unspool.analysis.explore import Exploration, Visit
from unspool.analysis.inference import Callers, Function, Inference
from unspool.analysis.modes import Modes
from unspool.analysis.new_threads import new_thread_rules
from unspool.analysis.rows import Notes, record
from unspool.analysis.starts import Evidence, Span, Starts
from unspool.analysis.state import Machine
from unspool.analysis.switching import Switching
from unspool.arch.instruction import Flow
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.frames import Method
from unspool.rule import Location, Proof, Rule, at_entry, outermost
from unspool.table.form import Exit, Table

STEPS_PER_SPAN = 250_000
LONGEST_SPAN = 1 << 20  # bytes that are swept; a pc beyond them is read forward
MOST_PIECES = 20_000  # of one span. Each takes several kilobytes, however few its steps.
_TRAILER = 128  # bytes, by which the data after a function is known
_MOST_JUMPS = 4  # from other spans, whose frames a cold part may inherit

RuleAtJump = Callable[[int], Rule | None]  # for a jump that lies in another span


class Sweeper:
    """What all the sweeps of one binary share."""

    def __init__(
        self,
        binary: Binary,
        plt: Plt,
        starts: Starts,
        decoder: FileDecoder,
        callees: Callees,
        modes: Modes,
    ) -> None:
        self.binary, self.arch, self.plt, self.starts = binary, binary.arch, plt, starts
        self.decoder, self.callees, self.modes = decoder, callees, modes
        self.sets, self.outermost = RuleSets(binary.arch), (outermost(binary.arch, Method.CODE),)

    def begin(
        self, span: Span, rule_at_jump: RuleAtJump | None, by_pointer: bool = False
    ) -> "Sweep":
        return Sweep(self, span, rule_at_jump, by_pointer)


class Piece(NamedTuple):
    """What one starting point has led to."""

    found: Exploration
    callers: Callers


class _LatePointer(Exception):
    """Only a switch's case has shown that its function keeps a frame pointer: start again."""


class Sweep:
    def __init__(
        self, shared: Sweeper, span: Span, rule_at_jump: RuleAtJump | None, by_pointer: bool
    ) -> None:
        self._shared, self._arch, self._span = shared, shared.arch, span
        self._rule_at_jump, self._by_pointer = rule_at_jump, by_pointer
        self.machine = Machine(shared.decoder, STEPS_PER_SPAN)
        self._contradictions = Contradictions(shared.arch, self.machine)
        self._entry = caller_at_entry(self.machine.start)
        self._late_pointers: dict[int, tuple[int, ...]] = {}  # by function
        self._reset()

    def _reset(self) -> None:
        span = self._span
        self.draft = Draft(self._shared.sets, span.start, min(span.end, span.start + LONGEST_SPAN))
        self.pieces: list[Piece] = []
        self._function = Function(self._arch, span.start, span.whole)  # the latest
        self._mode = span.thumb  # that of the latest piece
        # These become the table's Reading.
        self._exits: list[Exit] = []
        self._has_entry = False
        self._seeds: dict[int, bool] = {}
        self._new_thread: dict[int, Rule] = {}
        self._switching: set[int] = set()

    def run(self) -> None:
        while True:
            try:
                return self._cover_gaps()
            except _LatePointer:
                self._reset()

    def was_cut_short(self) -> bool:
        """By a limit, so that its gaps may be code."""
        return self.machine.steps <= 0 or len(self.pieces) >= MOST_PIECES

    def table(self) -> Table:
        return self.draft.table(
            self._exits, self._has_entry, self._seeds, self._new_thread, self._switching
        )

    def run_from(self, pointer: int) -> None:
        """Just what `pointer` leads to, and only if that says whose frame it is."""
        found = self._explore(pointer, None)
        if caller := found.caller or found.hinted:
            self._record(found, Callers([caller], sure=False))

    def _cover_gaps(self) -> None:
        machine, next_gap, modes = self.machine, self.draft.next_gap, self._shared.modes
        address, trailer = next_gap(self._span.start), self._arch.abi.trailer
        while address is not None and machine.steps > 0 and len(self.pieces) < MOST_PIECES:
            machine.steps -= 1
            presumed = self._presumed() if address == self._span.start else None
            pointer = self._pointer_to(address) if modes.has_two else address
            padding = machine.padding(pointer)
            if trailer and not presumed:
                following = self._shared.binary.read(address, _TRAILER)
                padding = trailer(self._arch, following) or padding
            if padding and not presumed:
                address = next_gap(address + padding)
                continue
            if padding is not None and (presumed or not modes.is_data(pointer)):
                self._cover_from(pointer, presumed)
            address = next_gap(address + self._arch.isa.alignment)

    def _presumed(self) -> Caller | None:
        """At the span's start. In the header of a PLT, a stub may have pushed its number."""
        span = self._span
        if not span.whole and (section := self._shared.plt.section_at(span.start)):
            header = self._shared.binary.read(section.address, 8)
            pushed = self._arch.abi.binder_pushed(header) if section.name == ".plt" else 0
            entry = at_entry(self._arch)
            rule = entry._replace(cfa=entry.cfa._replace(offset=entry.cfa.offset + pushed))
            return caller_by(rule, self.machine.start)
        return None if span.evidence is Evidence.NONE else self._entry

    def _pointer_to(self, address: int) -> int:
        goes_on = address == self._span.start or self._function.contains(address)
        if goes_on and self._mode is not None:
            return address | self._mode
        return self._shared.modes.at_gap(address, self._mode)

    def _explore(
        self, pointer: int, presumed: Caller | None, revisions: Iterable[Revision] = ()
    ) -> Exploration:
        shared = self._shared
        return Exploration(
            self.machine,
            shared.callees,
            shared.starts,
            self._contradictions,
            self.draft,
            pointer,
            presumed,
            pointer == shared.binary.entry_point,
            revisions,
        )

    def _cover_from(self, pointer: int, presumed: Caller | None) -> None:
        draft, address = self.draft, pointer & self._arch.code_mask
        found = self._explore(pointer, presumed)
        while not self._span.whole and self._passes_false_start(found):
            found = self._explore(pointer, presumed)

        if self._arch.abi.callees_pop and not presumed and found.makes_calls:
            found = self._with_popped_word(found)
        if not (found.caller or self._span.whole) and found.makes_calls:
            found = self._within_cold_part(found, presumed)
        callers = self._callers(found, presumed)
        is_entry = not callers.likely or self._is_as_entered(callers.likely[0])
        if address == draft.start:
            self._has_entry = callers.sure and is_entry
        elif (
            not self._function.contains(address)
            and not self._rejoins(found)
            and (is_entry or not draft.has_rows or self._far_jumps_to(pointer))
        ):
            self._function = Function(self._arch, address, self._span.whole)
        self._mode = pointer != address
        self._seeds[pointer] = not self._function.has_frame()
        if found.leaves_its_stack():
            self._record_switch(found, callers, presumed)
        else:
            self._record(found, callers)

    def _is_as_entered(self, caller: Caller) -> bool:
        """As a function is by a call, or the lazy binder by a stub."""
        if name := self._arch.abi.binder_link:
            from_stub = self._entry.returning_to(self.machine.initial(self._arch.slots[name]))
            return caller.agrees(self._entry) or caller.agrees(from_stub)
        return caller.agrees(self._entry)

    def _with_popped_word(self, found: Exploration) -> Exploration:
        """Code that calls a function which pops a word seems to have a frame that much smaller.

        Only a frame to expect shows the contradiction, and so which call that is: the frame at a
        switch's jump, or that of an entry if the code returns from below where it began.
        """
        machine, caller = self.machine, found.caller
        if caller:
            frames = (caller_by(rule, machine.start) for rule in self._function.dispatches)
            fits = (f for f in frames if machine.difference(f.sp, caller.sp) == self._arch.word)
            expected = next(fits, None)
        else:
            returns = any(each.instruction.flow is Flow.RETURN for each in found.exits())
            expected = self._entry if returns else None
        again = self._explore(found.seed, expected) if expected else found
        return again if again.caller == expected else found

    def _within_cold_part(self, found: Exploration, presumed: Caller | None) -> Exploration:
        """The cold parts of many functions lie in a row, and most end in a call that never returns.

        Where another span jumps to just after a call, the next part is taken to start.
        """
        resumes = (call.pointer + call.instruction.size for call in found.calls())
        ends = [Revision(at, returns=False) for at in resumes if self._far_jumps_to(at)]
        return self._explore(found.seed, presumed, ends) if ends else found

    def _passes_false_start(self, found: Exploration) -> bool:
        """Takes in the next span too, if code with a frame runs on into it.

        That start was false: the target of data that looks like a call, or of a local one.
        """
        draft = self.draft
        if draft.end - draft.start > LONGEST_SPAN or not found.runs_past(draft.end):
            return False
        if end := self._shared.starts.next_start(draft.end):
            draft.extend(min(end, draft.end + LONGEST_SPAN))
        return bool(end)

    def _rejoins(self, found: Exploration) -> bool:
        """Whether it jumps into the middle of a known function, and so is a part of that."""
        return any(self.draft.function_at(at) != at & self._arch.code_mask for at in found.joins)

    def _far_jumps_to(self, pointer: int) -> list[int]:
        start, end = self.draft.start, self.draft.end
        return [at for at in self._shared.starts.jumps_to(pointer) if not start <= at < end]

    def _rules_at_jumps_to(self, pointer: int) -> list[Rule]:
        if not self._rule_at_jump:
            return []
        rules = map(self._rule_at_jump, self._far_jumps_to(pointer)[:_MOST_JUMPS])
        return [rule for rule in rules if rule and rule.return_address]

    def _callers(self, found: Exploration, presumed: Caller | None) -> Callers:
        if found.caller:
            return Callers([found.caller], sure=True)
        if found.seed == self._shared.binary.entry_point:
            return Callers([], sure=True)
        inference = Inference(self._arch, self.machine, self._span, self._rules_at_jumps_to)
        return inference.callers(found, self._function, presumed)

    def _record_switch(self, found: Exploration, callers: Callers, presumed: Caller | None) -> None:
        """For code that may leave on another stack than it was entered on."""
        draft, function = self.draft, self._function
        switching = Switching(self._arch, self.machine, self._shared.sets)
        overwritten = switching.overwritten(found)
        # A part of a function may set the stack pointer too: for an alloca, or in an epilogue.
        is_epilogue = found.caller and self.machine.loaded_from(found.caller.sp)
        may_be_part = function.contains(found.seed) or function.dispatches or is_epilogue
        switched = switching.rules_after_switch(found) if presumed or not may_be_part else {}
        # PowerPC's _restgpr_14_x also sets it, but to drop its caller's frame.
        drops_frame = found.caller and not found.caller.agrees(self._entry)
        is_switch = switched and (not drops_frame or switching.keeps_old_stack(found))
        if not is_switch or not callers.likely or overwritten:
            self._record(found, callers)
            self._switching |= overwritten
            for pointer in overwritten:
                draft.replace(pointer, ())
                draft.replace_call(pointer, ())
            return
        self._record(found, Callers([self._entry], sure=True))
        for pointer, instruction, _ in found.visits():
            resume = pointer + instruction.size
            if pointer in switched:
                draft.replace(pointer, switched[pointer])
                if draft.replace_call(resume, switched[pointer]):
                    self._switching.add(resume)
            elif row := draft.row(pointer):
                # A fiber's trampoline jumps here with whatever is left in the link register.
                rules = tuple(rule._replace(proof=Proof.UNSEEN) for rule in row.rules)
                draft.replace(pointer, rules)
            # With no symbol or FDE, the start may be false and this only an epilogue.
            if pointer in switched or self._span.whole or not self._arch.abi.back_chain:
                self._switching.add(pointer)

    def _frame_pointers(self, found: Exploration, caller: Caller) -> tuple[int, ...]:
        """A function that never returns but from its switch's cases shows its own only there.

            push %rbp; mov %rsp,%rbp
            jmp  *%rax              nothing so far has used rbp
        case:
            leave; ret              so Rules before this must rest on it too
        """
        function, own = self._function, found.frame_pointers(caller, self._by_pointer)
        if late := self._late_pointers.get(function.start):
            return tuple(dict.fromkeys(late + own))
        if own and not function.frame_pointers:
            set_earlier = function.dispatches and self.machine.initial_slot(caller.sp) == own[0]
            if set_earlier and self.machine.steps > STEPS_PER_SPAN // 2:
                self._late_pointers[function.start] = own
                raise _LatePointer
            function.frame_pointers = own
        return own

    def _record(self, found: Exploration, callers: Callers) -> None:
        function, (likely, sure) = self._function, callers
        notes = record(
            self.draft,
            found,
            likely,
            self._frame_pointers(found, likely[0]) if likely else (),
            sure,
            function.start,
            self._shared.outermost,
            self._after_building(likely[0]) if likely and self._arch.abi.alternate_link else None,
        )
        self.pieces.append(Piece(found, callers))
        function.end = max(function.end, notes.end)
        function.stretches += notes.stretches
        for jump in notes.jumps:
            if jump.target is not None or jump.frameless:
                self._exits.append(Exit(function.start, jump.target, jump.slot, jump.frameless))
            elif sure and jump.rule.return_address:
                function.dispatches[jump.rule] = None
        if notes.system_calls or notes.odd_calls:
            self._find_new_threads(notes)
        for pointer, instruction, state in notes.stored_away:
            if Switching(self._arch, self.machine, self._shared.sets).is_in_context(state):
                self._switching |= {pointer, pointer + instruction.size}

    def _after_building(self, caller: Caller) -> tuple[Rule, ...] | None:
        """Routines that build their caller's frame share a return, where nothing tells its size.

            jal  t0, __riscv_save_4

        Without the link register, the caller must take its later Rule: that of the built frame.
        """
        link, alternate = self._arch.links
        if caller.return_address != self.machine.initial(alternate):
            return None
        return (at_entry(self._arch)._replace(return_address=Location(alternate), lost=1 << link),)

    def _find_new_threads(self, notes: Notes) -> None:
        shared = self._shared
        for call in notes.odd_calls:
            if self._is_first_call(call) and shared.decoder.is_indirect(call.instruction):
                self.draft.replace_call(call.pointer + call.instruction.size, shared.outermost)
        for pointer, instruction, state in notes.system_calls:
            # The number may not show: glibc starts a span at clone's system call, for one.
            if state.system_call_number() is None or state.makes_thread():
                resume = pointer + instruction.size
                self._new_thread |= new_thread_rules(shared.decoder, shared.callees, resume)

    def _is_first_call(self, call: Visit) -> bool:
        """Of a new thread: after `clone`; or apart from it, with no frame and no way back."""
        height = self.machine.height(call.state.sp)
        return call.state.cloned or (height is not None and height >= 0)
