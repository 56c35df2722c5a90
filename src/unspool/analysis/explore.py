"""The abstract interpreter: the state at each instruction that one starting point leads to.

Nothing need be known at the start. Whose frame this is, the Caller, is learned where the code
leaves: at a return, a tail call, or a jump into code whose Rule is known. That makes a function,
a cold part, a switch's case, a landing pad and the lazy binder all the same problem.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import TYPE_CHECKING

from unspool.analysis.callees import Outcome
from unspool.analysis.caller import Caller, caller_by, is_possible
from unspool.analysis.misjudged import Misjudged, Revised
from unspool.analysis.region import Point
from unspool.analysis.state import Machine, State, Trail, Value, constant_of, is_loaded, slot_of
from unspool.arch.instruction import Flow, Instruction, Operation, direct, register
from unspool.rule import at_entry

if TYPE_CHECKING:
    from unspool.analysis.analysis import Analysis

# A node is a code pointer, above the state of Thumb's IT and an ARM condition known to hold.
_SHIFT, _IT_SHIFT, _ASSUMED = 16, 8, 16
_OUTSIDE_LIMIT = 3000  # instructions beyond the bounds, in looking for a way out


@dataclass
class Budget:
    """Instructions left to interpret. Counting, not timing, keeps the result the same."""

    steps: int


class Exploration:
    """`known` code needs no exploring, and has `literals`. `presumed` is a Caller to expect."""

    def __init__(
        self,
        analysis: "Analysis",
        seed: int,
        bounds: range,
        known: Mapping[int, Point],
        literals: Set[int],
        presumed: Caller | None,
        budget: Budget,
    ) -> None:
        binary = analysis.binary
        self._arch, self._machine = binary.arch, Machine(binary)
        self._decoder, self._callees = analysis.decoder, analysis.callees
        self._starts, self._entry = analysis.starts, at_entry(binary.arch)
        self.seed, self._bounds, self._known = seed, bounds, known
        self._presumed, self._budget, self._entry_point = presumed, budget, binary.entry_point
        self._misjudged = Misjudged(self._machine, literals)
        while True:
            try:
                self._run()
                break
            except Revised:
                continue

    def frame_pointers(self, caller: Caller) -> tuple[int, ...]:
        """The registers by which the code finds its own way back, and so must keep throughout."""
        arch = self._arch
        found = [slot for slot in arch.frame_pointers if caller.sp and caller.sp[0] == slot + 1]
        for _, instruction, state in self.nodes:
            for slot, source in instruction.writes:
                if (
                    source
                    and source.operation is Operation.REGISTER
                    and source.slot in arch.frame_pointers
                ):
                    if slot == arch.sp or self._machine.value(state, source) == caller.sp:
                        found.append(source.slot)
                elif (
                    arch.abi.back_chain
                    and slot in arch.frame_pointers
                    and source == register(arch.sp)
                ):
                    found.append(slot)  # no local lies there
        return tuple(dict.fromkeys(found))

    def _run(self) -> None:
        self.caller: Caller | None = None  # by the first exit, or by any that is as presumed
        self.hinted: Caller | None = None  # by an indirect jump, which may be no exit
        self.joins: list[int] = []  # known code that this leads into
        self.calls: dict[int, State] = {}  # what survives each call, by its return address
        self.built: dict[int, State] = {}  # after each call that builds the frame, likewise
        self.jumps: dict[int, int | None] = {}  # by source; None for an unknown target
        self.slot_jumps: dict[int, int] = {}  # the GOT slots that some of those go through
        self._states: dict[int, State] = {}
        self._sources: dict[int, int] = {}  # of the nodes that have only one
        self._inside: list[int] = []
        self._outside: list[int] = []
        self._changed: list[int] = []  # seen before: these wait, so that their changes add up
        self._resumptions: dict[int, tuple[int, State]] = {}
        self._arrive(self.seed << _SHIFT, -1, self._machine.start)
        outside = _OUTSIDE_LIMIT
        while self._budget.steps > 0:
            if self._inside:
                node = heappop(self._inside)
            elif self._outside and not self.caller and (outside := outside - 1) > 0:
                node = self._outside.pop()
            elif self._resumptions:  # last, since the callee may not return
                node = min(self._resumptions)
                resumption = self._resumptions.pop(node)
                if node >> _SHIFT & self._arch.code_mask not in self._misjudged.literals:
                    self._arrive(node, *resumption)
                continue
            elif self._changed:
                node = heappop(self._changed)
                if node in self._changed[:1]:
                    continue
            else:
                break
            self._budget.steps -= 1
            self._step(node)
        # Each instruction within the bounds, with the state before it.
        self.nodes = [
            (node >> _SHIFT, instruction, state)
            for node, state in sorted(self._states.items())
            if node >> _SHIFT in self._bounds and (instruction := self._decoder.at(node >> _SHIFT))
        ]
        if self._budget.steps > 0:
            self._misjudged.at_end(self.nodes)

    def _arrive(self, node: int, source: int, state: State) -> None:
        pointer, old = node >> _SHIFT, self._states.get(node)
        if old is None:
            if point := self._known.get(pointer):
                self.joins.append(pointer)
                if point.sure and point.rules:
                    self._leave(caller_by(self._machine, point.rules[0], state), state)
                return
            self._sources[node] = source
        elif self._sources.get(node) == source:
            if state[:3] == old[:3]:
                return
        else:
            if self._misjudged.at_join(old, state, backward=node <= source):
                return
            self._sources.pop(node, None)
            if (state := self._machine.merge(old, state, pointer)) is old:
                return
        self._states[node] = state
        if pointer in self._bounds:
            heappush(self._inside if old is None else self._changed, node)
        else:
            self._outside.append(node)

    def _step(self, node: int) -> None:
        pointer, state = node >> _SHIFT, self._states[node]
        if (instruction := self._decoder.at(pointer)) is None:
            return
        if instruction.literals:
            self._misjudged.literals.update(address for address, _ in instruction.literals)
        if instruction.reads_link:
            self._misjudged.at_link_read(state)
        following, skipped = self._successors(node, instruction)
        done = self._machine.execute(state, instruction, pointer)
        if skipped is not None:
            loops = (direct(instruction.target) or pointer) < pointer
            untouched = self._machine.skip(state, leaving_loop=loops)
            if instruction.flow is Flow.NEXT and following == skipped:
                done = self._machine.merge(done, untouched, pointer)
            else:
                self._arrive(skipped, node, untouched)
        if following is None or instruction.flow is Flow.STOP:
            return
        if instruction.flow is Flow.NEXT:
            self._arrive(following, node, done)
        else:
            self._transfer(node, instruction, following, done)

    def _successors(self, node: int, instruction: Instruction) -> tuple[int | None, int | None]:
        """The next node if the instruction runs, and if it does not. None where that cannot be."""
        following, predicate = (node >> _SHIFT) + instruction.size << _SHIFT, instruction.predicate
        if it := node >> _IT_SHIFT & 0xFF:
            predicate = it >> 4 if it >> 4 < 14 else None
            following |= (it & 0xE0 | it << 1 & 0x1F if it & 7 else 0) << _IT_SHIFT
        else:
            following |= instruction.predicates << _IT_SHIFT
        if predicate is None:
            return following, following if instruction.conditional else None
        # Once a condition has decided whether the frame moves, the two paths are kept apart.
        holds, assumed = _ASSUMED | predicate, node & 0xFF
        frame = self._arch.sp, self._arch.link
        moves = instruction.flow is Flow.NEXT and any(s in frame for s, _ in instruction.writes)
        if not assumed and not moves:
            return following, following
        return (
            None if assumed == holds ^ 1 else following | holds,
            None if assumed == holds else following | holds ^ 1,
        )

    def _transfer(self, node: int, instruction: Instruction, following: int, done: State) -> None:
        pointer, resume, link = node >> _SHIFT, following >> _SHIFT, self._arch.link
        value = self._machine.value(self._states[node], instruction.target)
        target = constant_of(value)
        linked = link is not None and done.registers[link] == (0, resume)
        if target == resume and not self._enters(instruction, resume):  # it only reads the pc
            self._arrive(following, node, done)
        elif instruction.flow is Flow.CALL or (linked and target is None):
            self._call(node, following, value, done)
        elif instruction.cases:
            for case in instruction.cases:
                self._arrive(case << _SHIFT, node, done)
        elif target is None:
            self._jump_away(node, instruction, value, done)
        else:
            self.jumps[pointer] = target
            if target in self._bounds or not self._is_tail_call(target):
                self._arrive(target << _SHIFT, node, done)
            else:
                self._leave(caller_by(self._machine, self._entry, done), done)

    def _enters(self, instruction: Instruction, resume: int) -> bool:
        """Whether a call or a jump to the very next instruction enters a function."""
        if instruction.flow is Flow.CALL:
            return self._starts.follows_its_call(resume)
        return self._starts.is_entry(resume)

    def _is_tail_call(self, target: int) -> bool:
        return self._starts.is_entry(target) and not self._callees.helper(target)

    def _jump_away(self, node: int, instruction: Instruction, value: Value, done: State) -> None:
        machine, arch, expected = self._machine, self._arch, self.caller or self._presumed
        tail_caller = caller_by(machine, self._entry, done)
        if instruction.flow is Flow.RETURN or (expected and value == expected.return_address):
            if value and any(value == (link + 1, 0) for link in arch.links[1:]):
                # A routine that builds its caller's frame. For the Rule, that has not happened yet.
                unchanged = caller_by(machine, self._entry, machine.start)
                self.caller = self.caller or unchanged._replace(return_address=value)
                return
            sp = done.registers[arch.sp]
            if arch.link is None and instruction.flow is Flow.RETURN:  # not past the arguments
                sp = machine.plus(self._states[node].registers[arch.sp], arch.word)
            if self._leave(tail_caller._replace(sp=sp, return_address=value), done) or arch.links:
                return
        self.jumps[node >> _SHIFT] = None
        if slot := slot_of(value):
            self.slot_jumps[node >> _SHIFT] = slot
        if is_possible(machine, tail_caller):
            self.hinted = self.hinted or tail_caller

    def _call(self, node: int, following: int, callee: Value, done: State) -> None:
        machine, state, resume = self._machine, self._states[node], following >> _SHIFT
        if helped := self._through_helper(callee, done, resume):
            registers = state.registers.copy()
            for link in self._arch.links:
                if done.registers[link] == (0, resume):
                    registers[link] = None
            self.calls[resume] = state._replace(registers=registers)
            if helped.registers[self._arch.sp] != registers[self._arch.sp]:
                self.built[resume] = helped
            self._arrive(following, node, helped)
            return
        outcome = self._outcome(resume, callee, state)
        trail = Trail(resume, state.registers[self._arch.sp], outcome.popped is None, state.trail)
        self._misjudged.at_call(trail, self.caller or self._presumed)
        self.calls[resume] = machine.after_call(state, trail, 0)
        if outcome.returns and callee != (0, resume) and not self._callees.runs_off_end(resume):
            returned = machine.after_call(state, trail, outcome.popped or 0)
            self._resumptions[following] = node, returned

    def _through_helper(self, callee: Value, state: State, resume: int) -> State | None:
        """The state after a routine that is short enough to run, if it comes back to `resume`."""
        target, leaves_for = constant_of(callee), None
        for pointer, instruction in (target and self._callees.helper(target)) or ():
            leaves_for = self._machine.value(state, instruction.target)
            state = self._machine.execute(state, instruction, pointer)
        pushed = self._arch.link is None and is_loaded(leaves_for)  # constants are not kept there
        return state if pushed or leaves_for == (0, resume) else None

    def _outcome(self, resume: int, callee: Value, state: State) -> Outcome:
        if revised := self._misjudged.outcomes.get(resume):
            return revised
        if slot := slot_of(callee):
            return self._callees.through_slot(slot)
        if (target := constant_of(callee)) is None:
            return Outcome(True)
        # With a link register, a function that we run on into soon gives itself away.
        # But not after a program's entry point, which has no frame to contradict.
        link = self._arch.link
        entered = link is not None and (self._presumed or (link + 1, 0) in state.slots.values())
        trusting = entered and self.seed != self._entry_point
        return self._callees.outcome(target, look_inside=not trusting)

    def _leave(self, caller: Caller, state: State) -> bool:
        """Takes in what an exit says of the Caller. False if that makes no sense."""
        expected = self.caller or self._presumed
        if expected and not caller.agrees(expected):
            self._misjudged.at_exit(expected, caller, state)
        if self._presumed and caller.agrees(self._presumed):
            self.caller = self._presumed
        elif not is_possible(self._machine, caller):
            return False
        elif not self.caller:
            self.caller = caller
        return True
