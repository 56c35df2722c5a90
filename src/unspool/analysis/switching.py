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

from itertools import pairwise
from typing import Any

from unspool.analysis.caller import Caller, RuleFinder
from unspool.analysis.decoder import Decoder
from unspool.analysis.state import Machine, State
from unspool.arch.instruction import Flow, Instruction, Operation, direct, offset_from, registers_in
from unspool.binary.image import Binary
from unspool.frames import Method
from unspool.rule import CFA, Rule, outermost

Node = tuple[int, Instruction, State]  # a code pointer, and the state before its instruction

_LONGEST_RUN = 400  # instructions, from the move of the stack pointer to the jump
_LONGEST_GAP = 64  # bytes, from libgcc's call that installs the registers to that of its hook


class Switching:
    def __init__(self, binary: Binary, decoder: Decoder) -> None:
        self._arch, self._decoder = binary.arch, decoder
        self._machine, kept = Machine(binary), (binary.arch.sp, *binary.arch.preserved)
        self._arguments = {n + 1 for n in range(len(binary.arch.isa.registers)) if n not in kept}

    def leaves_its_stack(self, nodes: list[Node]) -> bool:
        """Cheap, and true of all that the other methods look for."""
        return any(
            instruction.flow is not Flow.NEXT
            and (instruction.flow is Flow.CALL or _is_exit(instruction))
            and not self._is_on_stack(state, self._arch.sp)
            for _, instruction, state in nodes
        )

    def _exits_elsewhere(self, nodes: list[Node]) -> bool:
        sp = self._arch.sp
        return any(_is_exit(each) and not self._is_on_stack(state, sp) for _, each, state in nodes)

    def _is_on_stack(self, state: State, slot: int) -> bool:
        value = state.registers[slot]
        return value is not None and value[0] == self._machine.stack

    def keeps_old_stack(self, nodes: list[Node]) -> bool:
        """Whether the code copies its stack pointer, as a switch must that is to come back."""
        sp = self._arch.sp
        return any(
            offset_from(sp, value) is not None and place != sp
            for _, instruction, state in nodes
            if self._is_on_stack(state, sp)
            for place, value in (*instruction.writes, *(s[:2] for s in instruction.stores))
        )

    def is_put_away(self, caller: Caller, state: State, rules: tuple[Rule, ...]) -> bool:
        """Whether the return address is left only in a context that the code was given to fill.

        A sample holds no such memory, and whatever a guess then found would be another frame's.
        """
        if rules and (found := rules[0].return_address) and (found.base == CFA or not found.load):
            return False
        address, arch = caller.return_address, self._arch
        if arch.link is None or address != (arch.link + 1, 0) or address in state.registers:
            return False
        bases = {at[0] for at, held in state.slots.items() if held == address}
        # libffi is given a place on the stack for it, and points its frame pointer there.
        kept = {value[0] for slot in arch.frame_pointers if (value := state.registers[slot])}
        return bool(bases) and bases <= self._arguments - kept

    def overwritten(self, nodes: list[Node]) -> set[int]:
        """In libgcc, the instructions and return addresses at which the saved registers are lost.

        It calls `uw_install_context_1`, and then `_Unwind_DebugHook`, which is empty.
        """
        if not self._exits_elsewhere(nodes):
            return set()
        calls = [(at + each.size, each) for at, each, _ in nodes if each.flow is Flow.CALL]
        for (installed, _), (hooked, hook) in pairwise(calls):
            if hooked - installed <= _LONGEST_GAP and self._is_empty(direct(hook.target)):
                return self._reached_from(installed, {at: each for at, each, _ in nodes})
        return set()

    def _is_empty(self, pointer: int | None) -> bool:
        while pointer and (instruction := self._decoder.at(pointer)):
            if not instruction.idle or instruction.flow is not Flow.NEXT:
                return instruction.flow is Flow.RETURN
            pointer += instruction.size
        return False

    def _reached_from(self, start: int, instructions: dict[int, Instruction]) -> set[int]:
        found, pending = set[int](), [start]
        while pending:
            if (pointer := pending.pop()) not in found and (each := instructions.get(pointer)):
                found.add(pointer)
                if each.flow in (Flow.NEXT, Flow.CALL) or each.conditional:
                    pending.append(pointer + each.size)
                if each.flow is Flow.JUMP:
                    pending.append(direct(each.target) or pointer)
        return found

    def rules_after_switch(self, nodes: list[Node]) -> dict[int, tuple[Rule, ...]]:
        """For the instructions that run on the new stack. Empty if this code makes no switch."""
        moved = self._on_new_stack(nodes)
        leaves = any(_is_exit(instruction) for _, instruction, _ in moved)
        calls = any(instruction.flow is Flow.CALL for _, instruction, _ in moved)
        if leaves == calls:  # if it does both, it only borrows the stack, as libffi does
            return {}
        if leaves:
            return {pointer: self._rules_ahead(pointer) for pointer, _, _ in moved}
        if any(_is_exit(instruction) for _, instruction, _ in nodes):
            return {}
        # It starts a fiber, and never comes back.
        return {pointer: (outermost(self._arch, Method.CODE),) for pointer, _, _ in moved}

    def _on_new_stack(self, nodes: list[Node]) -> list[Node]:
        sp = self._arch.sp
        new_stacks = {
            top[0]
            for pointer, instruction, state in nodes
            if self._is_on_stack(state, sp) and self._replaces_sp(instruction)
            if (top := self._machine.execute(state, instruction, pointer).registers[sp])
            if top[0] != self._machine.stack and not self._is_inherited(top[0])
        }
        moved = [node for node in nodes if (top := node[2].registers[sp]) and top[0] in new_stacks]
        # A function that has only aligned its stack, or grown it, keeps a pointer to the old one.
        transfers = (state for _, each, state in moved if _is_exit(each) or each.flow is Flow.CALL)
        kept = (
            self._is_on_stack(state, slot) for state in transfers for slot in self._arch.preserved
        )
        return [] if any(kept) else moved

    def _is_inherited(self, base: Any) -> bool:
        """Whether it comes from a callee-saved register, as in a part of a function it may."""
        while type(base) is tuple:
            base = base[0]
        return bool(base - 1 in self._arch.preserved)

    def _replaces_sp(self, instruction: Instruction) -> bool:
        sp = self._arch.sp
        if not (value := dict(instruction.writes).get(sp)):
            return any(slot == sp for slot, _ in instruction.writes)
        if (
            value.operation is Operation.REGISTER and value.slot in self._arch.frame_pointers
        ):  # as an epilogue does
            return False
        # On i386 an argument lies on the stack. On PowerPC such a load follows the back chain.
        return sp not in registers_in(value) or (
            value.operation is Operation.LOAD and not self._arch.abi.back_chain
        )

    def _rules_ahead(self, pointer: int) -> tuple[Rule, ...]:
        """The caller is wherever the code jumps to in the end, with the registers as then."""
        machine, state = self._machine, self._machine.start
        for _ in range(_LONGEST_RUN):
            instruction = self._decoder.at(pointer)
            if not instruction or instruction.flow in (Flow.CALL, Flow.STOP):
                break
            done = self._execute(state, instruction, pointer)
            if _is_exit(instruction):
                preserved = tuple(done.registers[slot] for slot in self._arch.preserved)
                target = machine.value(state, instruction.target)
                caller = Caller(done.registers[self._arch.sp], target, preserved)
                return RuleFinder(machine, caller, ()).rules(machine.start)
            jumps = instruction.flow is Flow.JUMP and not instruction.conditional
            pointer = (jumps and direct(instruction.target)) or pointer + instruction.size
            state = done
        return ()

    def _execute(self, state: State, instruction: Instruction, pointer: int) -> State:
        """Keeps any word that is pushed: x86's setcontext pushes the new pc and returns to it."""
        done = self._machine.execute(state, instruction, pointer)
        for where, what, _ in instruction.stores:
            if where.operation is Operation.NEW_SP and (top := done.registers[self._arch.sp]):
                value = self._machine.value(state, what) or (0, 0)
                done = done._replace(slots={**done.slots, top: value})
        return done


def _is_exit(instruction: Instruction) -> bool:
    if instruction.flow is Flow.JUMP:
        return direct(instruction.target) is None and not instruction.cases
    return instruction.flow is Flow.RETURN
