"""The abstract interpreter: the state at each instruction that one starting point leads to.

Nothing need be known at the start. Whose frame this is, the Caller, is learned where the code
leaves: at a return, a tail call, or a jump into code whose Rule is known. That makes a function,
a cold part, a switch's case, a landing pad and the lazy binder all the same problem.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

from unspool.arch.instruction import Flow, Instruction
from unspool.binary.image import Binary
from unspool.code.callees import Callees, Outcome
from unspool.code.caller import Caller, caller_by
from unspool.code.decoder import Decoder
from unspool.code.starts import Starts
from unspool.code.state import Machine, State, Trail, Value, is_loaded
from unspool.rule import Rule, at_entry

# A node is a code pointer, above the state of Thumb's IT and an ARM condition known to hold.
_SHIFT, _IT_SHIFT, _ASSUMED = 16, 8, 16
_OUTSIDE_LIMIT = 3000  # instructions beyond the span, in looking for a way out


@dataclass
class Budget:
    """Instructions left to interpret. Counting, not timing, keeps the result the same."""

    steps: int


class _Revised(Exception):
    """A call has turned out to do something other than we took it to."""


class Exploration:
    """`known` gives the Rule at code that needs no exploring; `presumed` a Caller to expect."""

    def __init__(
        self,
        binary: Binary,
        seed: int,
        bounds: range,
        known: Callable[[int], Rule | None],
        presumed: Caller | None,
        budget: Budget,
    ) -> None:
        self._arch, self._machine = binary.arch, binary.derived(Machine)
        self._decoder, self._callees = binary.derived(Decoder), binary.derived(Callees)
        self._starts, self._entry = binary.derived(Starts), at_entry(binary.arch)
        self.seed, self.bounds, self._known = seed, bounds, known
        self._presumed, self._budget = presumed, budget
        self._revisions: dict[int, Outcome] = {}  # by return address
        while True:
            try:
                self._run()
                break
            except _Revised:
                continue

    def nodes(self) -> Iterator[tuple[int, Instruction, State]]:
        """Each instruction within the bounds, with the state before it."""
        for node in sorted(self._states):
            pointer = node >> _SHIFT
            if pointer in self.bounds and (instruction := self._decoder.at(pointer)):
                yield pointer, instruction, self._states[node]

    def _run(self) -> None:
        self.caller: Caller | None = None  # by the first exit, or by any that is as presumed
        self.hinted: Caller | None = None  # by an indirect jump, which may be no exit
        self.joins: list[int] = []  # known code that this leads into
        self.calls: dict[int, State] = {}  # what survives each call, by its return address
        self.jumps: dict[int, int | None] = {}  # by source; None for an unknown target
        self.slot_jumps: dict[int, int] = {}  # the GOT slots that some of those go through
        self._states: dict[int, State] = {}
        self._sources: dict[int, int] = {}  # of the nodes that have only one
        self._inside: list[int] = []
        self._outside: list[int] = []
        self._resumptions: dict[int, tuple[int, State]] = {}
        self._arrive(self.seed << _SHIFT, -1, self._machine.start)
        self._sources.clear()
        outside = _OUTSIDE_LIMIT
        while self._budget.steps > 0:
            if self._inside:
                node = heappop(self._inside)
                if node in self._inside[:1]:
                    continue
            elif self._outside and not self.caller and (outside := outside - 1) > 0:
                node = self._outside.pop()
            elif self._resumptions:  # last, since the callee may not return
                node = min(self._resumptions)
                self._arrive(node, *self._resumptions.pop(node))
                continue
            else:
                break
            self._budget.steps -= 1
            self._step(node)

    def _arrive(self, node: int, source: int, state: State) -> None:
        pointer, old = node >> _SHIFT, self._states.get(node)
        if old is None:
            if rule := self._known(pointer):
                self.joins.append(pointer)
                self._leave(caller_by(self._machine, rule, state), state)
                return
            self._sources[node] = source
        elif self._sources.get(node) == source:
            if state[:2] == old[:2]:
                return
        else:
            if self._conflict(old, state, backward=node <= source):
                return
            self._sources.pop(node, None)
            if (state := self._machine.merge(old, state, pointer)) is old:
                return
        self._states[node] = state
        if pointer in self.bounds:
            heappush(self._inside, node)
        else:
            self._outside.append(node)

    def _revise(self, trail: Trail, outcome: Outcome) -> None:
        if self._revisions.get(trail.resume) not in (outcome, Outcome(False)):
            self._revisions[trail.resume] = outcome
            raise _Revised

    def _conflict(self, old: State, new: State, backward: bool) -> bool:
        """Whether two paths cannot both be real. Compilers keep the frame's shape at a join."""
        sp = self._arch.sp
        before, now = old.registers[sp], new.registers[sp]
        assert before and now
        if before == now:
            if not (old.resumed or new.resumed) or not self._loses_a_register(old, new):
                return False
        elif before[0] != now[0] or self._has_frame_pointer(old, new) or (backward and new.compared is not None):
            return False
        elif self._arch.decoding.callees_pop and abs(before[1] - now[1]) % 16 == self._arch.word:
            self._blame_pop((old if before[1] < now[1] else new).trail)
        if old.resumed and old.trail and not new.resumed:
            self._revise(old.trail, Outcome(False))
        return True

    def _has_frame_pointer(self, old: State, new: State) -> bool:
        for slot in self._arch.frame_pointers:
            held = old.registers[slot]
            if held and held == new.registers[slot] and held[0] == self._machine.stack:
                return True
        return False

    def _loses_a_register(self, old: State, new: State) -> bool:
        """Whether one path has left in its register what the other has only on the stack."""
        for slot in (*self._arch.preserved, *self._arch.links[:1]):
            value = slot + 1, 0
            for kept, moved in ((old, new), (new, old)):
                if kept.registers[slot] == value != moved.registers[slot]:
                    if value in moved.slots.values() and value not in kept.slots.values():
                        return True
        return False

    def _blame_pop(self, trail: Trail | None) -> None:
        """The stack is a word too deep: the last callee that we could not see returned a struct."""
        while trail and not trail.opaque:
            trail = trail.earlier
        if trail:
            self._revise(trail, Outcome(True, self._arch.word))

    def _step(self, node: int) -> None:
        pointer, state = node >> _SHIFT, self._states[node]
        if (instruction := self._decoder.at(pointer)) is None:
            return
        if instruction.reads_link and (trail := state.trail):
            assert self._arch.link is not None
            if state.registers[self._arch.link] == (0, trail.resume):
                # No function reads the link register after a call: the next one has begun.
                self._revise(trail, Outcome(False))
                return

        following = pointer + instruction.size << _SHIFT | instruction.predicates << _IT_SHIFT
        predicate, assumed = instruction.predicate, node & 0xFF
        if it := node >> _IT_SHIFT & 0xFF:
            predicate = it >> 4 if it >> 4 < 14 else None
            following = following >> _SHIFT << _SHIFT
            following |= (it & 0xE0 | it << 1 & 0x1F if it & 7 else 0) << _IT_SHIFT
        skipped = following
        if predicate is None:
            runs, skips = True, instruction.conditional
        else:
            runs, skips = assumed != _ASSUMED | predicate ^ 1, assumed != _ASSUMED | predicate
            if assumed or self._moves_frame(instruction):
                following, skipped = (
                    following | _ASSUMED | predicate,
                    skipped | _ASSUMED | predicate ^ 1,
                )

        done = self._machine.execute(state, instruction, pointer) if runs else state
        if skips:
            state = self._unchanged(state, instruction, pointer)
            if runs and instruction.flow is Flow.NEXT and following == skipped:
                done = self._machine.merge(done, state, pointer)
            else:
                self._arrive(skipped, node, state)
        if not runs:
            return
        if instruction.flow is Flow.NEXT:
            self._arrive(
                following,
                node,
                done._replace(compared=state.compared)
                if state.compared is not None and done.compared is None and not instruction.writes
                else done,
            )
        elif instruction.flow is not Flow.STOP:
            self._transfer(node, instruction, following, done)

    def _moves_frame(self, instruction: Instruction) -> bool:
        """After a conditional instruction that does, the two paths must be kept apart."""
        frame = self._arch.sp, self._arch.link
        return instruction.flow is Flow.NEXT and any(
            slot in frame for slot, _ in instruction.writes
        )

    def _unchanged(self, state: State, instruction: Instruction, pointer: int) -> State:
        """The state after an instruction whose condition failed."""
        target = instruction.target
        if state.compared is not None and target and not target[0] and target[2] < pointer:
            # A loop that probes the stack ends when the stack pointer has reached its limit.
            limit = state.registers[state.compared]
            if limit and limit[0] and not is_loaded(limit):
                registers, slots, sp = state.registers.copy(), state.slots, self._arch.sp
                if chain := slots.get(registers[sp] or limit):
                    slots = {**slots, limit: chain}
                registers[sp] = limit
                return State(registers, slots, state.trail, cloned=state.cloned)
        return state._replace(resumed=False, compared=None)

    def _transfer(self, node: int, instruction: Instruction, following: int, done: State) -> None:
        pointer, state = node >> _SHIFT, self._states[node]
        value, resume = self._machine.value(state, instruction.target), following >> _SHIFT
        target = value[1] if value and not value[0] else None
        linked = self._arch.link is not None and done.registers[self._arch.link] == (0, resume)
        if target == resume and not self._starts.is_entry(resume):  # it only reads the pc
            self._arrive(following, node, done)
        elif instruction.flow is Flow.CALL or (linked and target is None):
            self._call(node, following, value, done)
        elif instruction.cases:
            for case in instruction.cases:
                self._arrive(case << _SHIFT, node, done)
        elif target is not None:
            self.jumps[pointer] = target
            if target in self.bounds or not self._is_tail_call(target):
                self._arrive(target << _SHIFT, node, done._replace(compared=state.compared))
            else:
                self._leave(caller_by(self._machine, self._entry, done), done)
        else:
            self._jump_away(pointer, instruction, value, done)

    def _is_tail_call(self, target: int) -> bool:
        return self._starts.is_entry(target) and not self._callees.helper(target)

    def _jump_away(self, pointer: int, instruction: Instruction, value: Value, done: State) -> None:
        caller = caller_by(self._machine, self._entry, done)
        returning = caller._replace(sp=done.registers[self._arch.sp], return_address=value)
        expected = self.caller or self._presumed
        if instruction.flow is Flow.RETURN or (expected and value == expected.return_address):
            if self._arch.link is None and self._states_pop(instruction):
                returning = returning._replace(
                    sp=self._machine.plus(self._sp_before(pointer), self._arch.word)
                )
            if value and value[0] in [link + 1 for link in self._arch.links[1:]]:
                returning = returning._replace(sp=self._machine.start.registers[self._arch.sp])
                self.caller = self.caller or returning._replace(preserved=self._own_registers())
                return
            if self._leave(returning, done) or self._arch.link is not None:
                return
        self.jumps[pointer] = None
        if value and is_loaded(value) and not value[0][0]:
            self.slot_jumps[pointer] = value[0][1]
        if expected and caller.agrees(expected):
            return
        if self._is_possible(caller):
            self.hinted = self.hinted or caller

    def _own_registers(self) -> tuple[Value, ...]:
        return tuple(self._machine.start.registers[slot] for slot in self._arch.preserved)

    def _states_pop(self, instruction: Instruction) -> bool:
        return instruction.flow is Flow.RETURN

    def _sp_before(self, pointer: int) -> Value:
        return self._states[pointer << _SHIFT].registers[self._arch.sp]

    def _call(self, node: int, following: int, callee: Value, done: State) -> None:
        machine, state, resume = self._machine, self._states[node], following >> _SHIFT
        target = callee[1] if callee and not callee[0] else None
        if target is not None and (body := self._callees.helper(target)):
            registers = state.registers.copy()
            for link in self._arch.links:
                if done.registers[link] == (0, resume):
                    registers[link] = None
            self.calls[resume] = state._replace(registers=registers)
            for pointer, instruction in body:
                done = machine.execute(done, instruction, pointer)
            self._arrive(following, node, done)
            return

        sp, outcome = state.registers[self._arch.sp], self._outcome(resume, callee)
        if self._arch.decoding.callees_pop and (last := state.trail) and sp and last.sp:
            # The stack is 16-byte aligned at every call that leaves the file.
            if sp[0] == last.sp[0] and (last.sp[1] - sp[1]) % 16 == self._arch.word:
                if last.opaque and outcome.popped is None and self._is_aligned(last.sp):
                    self._blame_pop(last)
        trail = Trail(resume, sp, outcome.popped is None, state.trail)
        self.calls[resume] = machine.after_call(state, trail, 0)
        if outcome.returns and not self._callees.runs_off_end(resume):
            self._resumptions[following] = (
                node,
                machine.after_call(state, trail, outcome.popped or 0),
            )

    def _is_aligned(self, sp: Value) -> bool:
        base = (self.caller or self._presumed or Caller(None, None, ())).sp
        return not (sp and base and sp[0] == base[0]) or (base[1] - sp[1]) % 16 == 0

    def _outcome(self, resume: int, callee: Value) -> Outcome:
        if resume in self._revisions:
            return self._revisions[resume]
        if callee and not callee[0]:
            # With a link register, a function that we run on into soon gives itself away.
            if self._arch.link is None or not self._presumed:
                return self._callees.outcome(callee[1])
        elif callee and is_loaded(callee) and not callee[0][0]:
            return self._callees.through_slot(callee[0][1])
        return Outcome(True)

    def _is_possible(self, caller: Caller) -> bool:
        """Whether its frame can have existed at the start, unlike one that longjmp makes."""
        sp, address, stack = caller.sp, caller.return_address, self._machine.stack
        if not sp or not address or address[1] or not sp[0] or not address[0]:
            return False
        if sp[0] == stack and sp[1] < 0:
            return False
        if not is_loaded(address):
            return self._arch.link is not None and address[0] > 0 and sp[0] == stack
        base, offset = address[0]
        if is_loaded(sp) and sp[0][0] not in (stack, *(slot + 1 for slot in self._arch.preserved)):
            return False
        return (offset >= 0 if base == stack else base == sp[0]) and (is_loaded(sp) or sp[0] > 0)

    def _leave(self, caller: Caller, state: State) -> bool:
        """Takes in what an exit says of the Caller. False if that makes no sense."""
        expected = self.caller or self._presumed
        if expected and not caller.agrees(expected):
            self._blame(expected, caller, state)
        if self._presumed and caller.agrees(self._presumed):
            self.caller = self._presumed
        elif not self._is_possible(caller):
            return False
        elif not self.caller:
            self.caller = caller
        return True

    def _blame(self, expected: Caller, caller: Caller, state: State) -> None:
        """An exit that disagrees may have been reached through a call that we misjudged."""
        if not (expected.sp and caller.sp and expected.sp[0] == caller.sp[0]):
            return
        trail, deficit = state.trail, expected.sp[1] - caller.sp[1]
        if self._arch.decoding.callees_pop and deficit == self._arch.word:
            self._blame_pop(trail)
        if state.resumed and trail:
            self._revise(trail, Outcome(False))
        entered = self._machine.plus(caller.sp, 0 if self._arch.links else -self._arch.word)
        while trail and deficit > 0:
            if trail.sp == entered:  # what followed this call was a whole other function
                self._revise(trail, Outcome(False))
            trail = trail.earlier
