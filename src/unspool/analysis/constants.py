"""Follows a function's constants through its code, to the addresses and GOT slots that it uses.

Each instruction is run once, in the state of the first path that reaches it. That is enough, as a
compiler ties each part of an address to the others: `adrp x19, page` comes before
`add x0, x19, #offset` on every path.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.global_pointer import global_pointer
from unspool.analysis.listing import Line
from unspool.analysis.values import Evaluator, Kind, State, Value
from unspool.arch.instruction import Flow, Instruction, direct, registers_in

_LONGEST_STUB = 4  # instructions, of one that finds its slot by its caller's register
_WORDS_KEPT = 256  # of the stack; each branch copies them


class Step(NamedTuple):
    line: Line
    instruction: Instruction
    state: State  # before it, and good only until the next Step


class Constants:
    """Of one function, whose listing is `lines`."""

    def __init__(self, analysis: Analysis, lines: Sequence[Line]) -> None:
        self._analysis, self._decoder, self._arch = analysis, analysis.decoder, analysis.binary.arch
        self.evaluator = Evaluator(analysis.binary)
        self._lines = {line.address: line for line in lines if not line.is_data}
        self._joins = {line.jump for line in lines}
        self._fixed = {
            slot: Value(direct(value) or 0, Kind.ADDRESS)
            for slot, value in global_pointer(analysis).items()
        }

    def steps(self) -> Iterator[Step]:
        """Every instruction once, in no order."""
        waiting = dict(self._lines)
        switches: dict[int, State] = {}  # at the jumps whose cases are not known
        for address in self._lines:
            if address not in waiting:
                continue
            paths = deque([(address, self._inherited(address, switches))])
            while paths:
                yield from self._path(*paths.pop(), waiting, paths, switches)

    def slot_used(self, step: Step) -> int | None:
        """The pointer that a call or a jump goes through, itself or in the stub that it goes to."""
        state, instruction = step.state, step.instruction
        if (pointer := direct(instruction.target)) is not None:
            state = state.copy()
            for _ in range(_LONGEST_STUB):
                if not (following := self._decoder.at(pointer)):
                    return None
                if (instruction := following).flow is not Flow.NEXT:
                    break
                self.evaluator.run(state, instruction, pointer)
                pointer += instruction.size
        target = self.evaluator.value(state, instruction.target)
        return target.number if target and target.kind is Kind.LOADED else None

    def _inherited(self, address: int, switches: dict[int, State]) -> State:
        """Code that no branch leads to is the entry, or most likely a case of the last switch."""
        if jump := next((at for at in reversed(switches) if at < address), None):
            return switches[jump].copy()
        registers = {self._arch.sp: Value(0, Kind.STACK), **self._fixed}
        if (name := self._arch.abi.entry_address) and address == next(iter(self._lines)):
            entry = address | self._lines[address].mode
            registers[self._arch.slots[name]] = Value(entry, Kind.ADDRESS)
        return State(registers, {})

    def _path(
        self,
        address: int,
        state: State,
        waiting: dict[int, Line],
        paths: deque[tuple[int, State]],
        switches: dict[int, State],
    ) -> Iterator[Step]:
        """Straight on from `address`. The branches that it passes are added to `paths`."""
        predicated, mask = 0, self._arch.code_mask
        while line := waiting.pop(address, None):
            pointer, address = address | line.mode, address + len(line.code)
            if not (instruction := self._decoder.at(pointer)):
                return
            taken = state  # where a branch leads
            if instruction.delay_slot:  # it has run by the time that the branch takes effect
                taken = state.copy() if instruction.annuls else state
                if in_slot := self._in_delay_slot(instruction, address | line.mode):
                    if slot_line := waiting.pop(address, None):
                        yield Step(slot_line, in_slot, taken)
                    self._run(taken, in_slot, address | line.mode)
                    instruction = _after_its_slot(instruction, in_slot)
                address = line.address + instruction.size
            yield Step(line, instruction, taken)
            flow = instruction.flow
            may_pass = predicated or instruction.conditional or instruction.predicate is not None
            predicated = _block_length(instruction.predicates) or max(predicated - 1, 0)
            if flow is Flow.NEXT:
                self._run(state, instruction, pointer)
                continue
            if len(state.stack) > _WORDS_KEPT:
                state.stack.clear()
            if flow is Flow.CALL:
                self._call(state, instruction, pointer)
                callee = direct(instruction.target)
                if callee and not may_pass and not self._analysis.callees.returns(callee):
                    return None
                if address in self._joins:  # it may still never return, so a jump's state is better
                    return paths.appendleft((address, state))
                continue
            if flow is Flow.JUMP and not may_pass:  # PowerPC reads its pc by a jump
                self.evaluator.run(state, instruction, pointer)
            targets = instruction.cases or ([] if line.jump is None else [line.jump])
            paths.extend((to & mask, taken.copy()) for to in targets if to & mask in waiting)
            is_switch = flow is Flow.JUMP and not targets and not line.target
            has_frame = state.registers[self._arch.sp].number  # without one, it may be a tail call
            if is_switch and (has_frame or not switches):
                switches[line.address] = state.copy()
            if not may_pass:
                return

    def _run(self, state: State, instruction: Instruction, pointer: int) -> None:
        self.evaluator.run(state, instruction, pointer)
        arch = self._arch
        if not arch.abi.entry_address:
            state.registers.update(self._fixed)
            return
        # Each function makes the pointer anew, in steps. If the register is a saved one, a
        # function that needs no pointer may use it for anything.
        for slot in self._fixed.keys() - arch.preserved:
            state.registers.setdefault(slot, self._fixed[slot])

    def _in_delay_slot(self, branch: Instruction, pointer: int) -> Instruction | None:
        """Its values are taken from the branch, since it may count from the pc of that."""
        if not (alone := self._decoder.at(pointer)):
            return None
        written = {write.slot for write in alone.writes}
        return alone._replace(writes=tuple(each for each in branch.writes if each.slot in written))

    def _call(self, state: State, call: Instruction, pointer: int) -> None:
        """A helper is run, such as i386's `__x86.get_pc_thunk.bx`. Others are as the ABI says."""
        arch, registers = self._arch, state.registers
        if helper := self._helper(direct(call.target)):
            for at, instruction in ((pointer, call), *helper):
                self.evaluator.run(state, instruction, at)
            return
        for slot in registers.keys() - {arch.sp, *arch.preserved, *self._fixed}:
            del registers[slot]

    def _helper(self, pointer: int | None) -> list[tuple[int, Instruction]]:
        """Its instructions, if they are few and lead straight to a return."""
        found: list[tuple[int, Instruction]] = []
        while pointer and len(found) < self._arch.abi.helper_length:
            each = self._decoder.at(pointer)
            if not each or each.conditional or each.flow not in (Flow.NEXT, Flow.RETURN):
                break
            found.append((pointer, each))
            if each.flow is Flow.RETURN:
                return found
            pointer += each.size
        return []


def _after_its_slot(branch: Instruction, in_slot: Instruction) -> Instruction:
    """What is left for it to do."""
    written = {write.slot for write in in_slot.writes}
    return branch._replace(
        target=branch.target if written.isdisjoint(registers_in(branch.target)) else None,
        writes=tuple(write for write in branch.writes if write.slot not in written),
        stores=(),
    )


def _block_length(state: int) -> int:
    """How many instructions Thumb's `it` makes conditional: its mask ends at its lowest 1."""
    return state & 15 and 5 - (state & -state).bit_length()
