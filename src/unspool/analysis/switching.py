"""Code that trades one stack for another, so that for a while its registers belong to neither.

    longjmp:    ld ra,0(a0)         the return address is the new stack's,
                ld sp,104(a0)       and only here does the stack pointer follow
                ret

Up to the move of the stack pointer the old callers are the true ones, for as long as they can be
found. From there on the new ones are. A table that mixes the two would give a false stack.

libgcc resumes at an exception's handler in another way. It writes the handler's registers over
those that it has saved in its own frame, then runs an epilogue that adds a variable to the stack
pointer. From the first of those writes on, it has no true callers.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

from unspool.analysis.caller import Caller, RuleFinder, RuleSets
from unspool.analysis.explore import Exploration, Visit
from unspool.analysis.state import Machine, State
from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, Operation, direct, offset_from, registers_in
from unspool.frames import Method
from unspool.rule import Rule, outermost

if TYPE_CHECKING:
    from unspool.analysis.state import Value

_LONGEST_RUN = 400  # instructions, from the move of the stack pointer to the jump
_LONGEST_GAP = 64  # bytes, from libgcc's call that installs the registers to that of its hook


class Switching:
    def __init__(self, arch: Arch, machine: Machine, sets: RuleSets) -> None:
        self._arch, self._machine, self._decoder, self._sets = arch, machine, machine.decoder, sets

    def _is_on_stack(self, value: Value) -> bool:
        return self._machine.height(value) is not None

    def keeps_old_stack(self, found: Exploration) -> bool:
        """Whether the code copies its stack pointer, as a switch must that is to come back."""
        sp = self._arch.sp
        for _, instruction, state in found.visits():
            copied = [write.value for write in instruction.writes if write.slot != sp]
            copied += [store.value for store in instruction.stores]
            if self._is_on_stack(state.sp) and any(offset_from(sp, v) is not None for v in copied):
                return True
        return False

    def is_in_context(self, state: State) -> bool:
        """Whether the return address is left only in a context that the code was given to fill.

            swapcontext:    str  x30, [x0, #256]
                            ldr  x30, [x1, #256]

        A sample holds no such memory, and whatever a guess then found would be another frame's.
        """
        arch, machine = self._arch, self._machine
        address = machine.initial(arch.links[0])
        homes = (at for at, value in state.slots.items() if value == address)
        bases = set(map(machine.initial_slot, homes))
        # libffi is given a place on the stack for it, and points its frame pointer there.
        framed = (machine.initial_slot(state.registers[slot]) for slot in arch.frame_pointers)
        return bases.isdisjoint((None, arch.sp, *arch.preserved, *framed))

    def overwritten(self, found: Exploration) -> set[int]:
        """In libgcc, the instructions and return addresses at which the saved registers are lost.

        It calls `uw_install_context_1`, and then `_Unwind_DebugHook`, which is empty. A loader
        has such a hook too, and a switch after an alloca, but keeps its frame pointer through that.
        """
        leaving = map(_on_leaving, found.exits())
        if all(self._is_on_stack(state.sp) or self._points_at_stack(state) for state in leaving):
            return set()
        for install, hook in pairwise(found.calls()):
            installed, hooked = (call.pointer + call.instruction.size for call in (install, hook))
            if hooked - installed <= _LONGEST_GAP and self._is_empty(
                direct(hook.instruction.target)
            ):
                return self._reached_from(installed, found)
        return set()

    def _is_empty(self, pointer: int | None) -> bool:
        while pointer and (instruction := self._decoder.at(pointer)):
            if not instruction.idle or instruction.flow is not Flow.NEXT:
                return instruction.flow is Flow.RETURN
            pointer += instruction.size
        return False

    def _reached_from(self, start: int, found: Exploration) -> set[int]:
        instructions = {visit.pointer: visit.instruction for visit in found.visits()}
        reached, pending = set[int](), [start]
        while pending:
            if (pointer := pending.pop()) not in reached and (each := instructions.get(pointer)):
                reached.add(pointer)
                if each.flow in (Flow.NEXT, Flow.CALL) or each.conditional:
                    pending.append(pointer + each.size)
                if each.flow is Flow.JUMP:
                    pending.append(direct(each.target) or pointer)
        return reached

    def rules_after_switch(self, found: Exploration) -> dict[int, tuple[Rule, ...]]:
        """For the instructions that run on the new stack. Empty if this code makes no switch."""
        if not (new_stacks := self._new_stacks(found)):
            return {}

        def moved(visits: list[Visit]) -> list[Visit]:
            return [each for each in visits if self._machine.base(each.state.sp) in new_stacks]

        exits, calls = moved(found.exits()), moved(found.calls())
        if bool(exits) == bool(calls):  # if it does both, it only borrows the stack, as libffi does
            return {}
        # A function that has only aligned its stack, or grown it, keeps a pointer to the old one.
        if any(self._points_at_stack(each.state) for each in exits + calls):
            return {}
        pointers = [each.pointer for each in moved(found.visits())]
        if exits:
            return {pointer: self._rules_by_exit(pointer) for pointer in pointers}
        if found.exits():
            return {}
        # It starts a fiber, and never comes back.
        return dict.fromkeys(pointers, (outermost(self._arch, Method.CODE),))

    def _points_at_stack(self, state: State) -> bool:
        registers = state.registers
        return any(self._is_on_stack(registers[slot]) for slot in self._arch.preserved)

    def _new_stacks(self, found: Exploration) -> set[Value]:
        moves = (each for each in found.moves_from_stack() if self._replaces_sp(each.instruction))
        tops = (each.state.after(each.pointer).sp for each in moves)
        foreign = (top for top in tops if not (self._is_on_stack(top) or self._is_inherited(top)))
        return set(map(self._machine.base, foreign))

    def _is_inherited(self, value: Value) -> bool:
        """Whether it comes from a callee-saved register, as in a part of a function it may."""
        while address := self._machine.loaded_from(value):
            value = address
        return self._machine.initial_slot(value) in self._arch.preserved

    def _replaces_sp(self, instruction: Instruction) -> bool:
        arch = self._arch
        if not (value := dict(instruction.writes)[arch.sp]):
            return True
        if value.operation is Operation.REGISTER and value.slot in arch.frame_pointers:
            return False  # as an epilogue does
        # A load by way of the stack pointer is of an argument, unless it follows the back chain.
        loads_argument = value.operation is Operation.LOAD and not arch.abi.back_chain
        return loads_argument or arch.sp not in registers_in(value)

    def _rules_by_exit(self, pointer: int) -> tuple[Rule, ...]:
        """The caller is wherever the code jumps to in the end, with the registers as then."""
        state = start = self._machine.start
        for _ in range(_LONGEST_RUN):
            instruction = self._decoder.at(pointer)
            if not instruction or instruction.flow in (Flow.CALL, Flow.STOP):
                break
            # x86's setcontext pushes the new pc, and returns to it.
            done = state.after(pointer, keep_pushed=True)
            if _is_exit(instruction):
                return RuleFinder(self._sets, Caller(done, state.target(pointer))).rules(start)
            jumps = instruction.flow is Flow.JUMP and not instruction.conditional
            pointer = (jumps and direct(instruction.target)) or pointer + instruction.size
            state = done
        return ()


def _on_leaving(visit: Visit) -> State:
    """A delay slot runs before its jump."""
    return visit.state.after(visit.pointer) if visit.instruction.delay_slot else visit.state


def _is_exit(instruction: Instruction) -> bool:
    if instruction.flow is Flow.JUMP:
        return direct(instruction.target) is None and not instruction.cases
    return instruction.flow is Flow.RETURN
