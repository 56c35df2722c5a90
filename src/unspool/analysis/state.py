"""The abstract machine: what the registers and the stack hold, in terms of where we started.

A value is None for "unknown", or (base, offset). The base is
- 0 for a constant,
- slot + 1 for that register as it was at the start,
- a negative number for a stack pointer that some instruction set to we know not what, or
- a value, for the word that lay at that address at the start.
"""

import operator
from typing import Any, NamedTuple

from unspool.arch import Arch
from unspool.arch.instruction import Expression, Instruction, Operation
from unspool.arch.model import signed
from unspool.binary.image import Binary

Known = tuple[Any, int]
Value = Known | None
Slots = dict[Known, Known]

_FUNCTIONS: Any = (
    operator.mul,
    operator.and_,
    operator.or_,
    operator.xor,
    lambda a, b: a << min(b, 64),
    operator.rshift,
)
MOST_SLOTS = 96  # more than any frame saves; a run of pushes in data would be copied at each step


class Trail(NamedTuple):
    """The calls on the path that first reached an instruction, the latest first."""

    resume: int  # the return address
    sp: Value
    opaque: bool  # we have not seen the callee return
    earlier: "Trail | None"


class State(NamedTuple):
    """Never changed once made, so that instructions can share its parts."""

    registers: list[Value]
    slots: Slots  # the stack words that matter to unwinding
    restored: int = 0  # a bit for each register that has been given its first value again
    trail: Trail | None = None
    resumed: bool = False  # only padding has run since the latest call
    compared: int | None = None  # the stack pointer has just been compared with this slot
    cloned: bool = False  # a system call has made a thread, and this may be it


def is_loaded(value: Value) -> bool:
    return value is not None and type(value[0]) is tuple


def constant_of(value: Value) -> int | None:
    return value[1] if value and not value[0] else None


def slot_of(value: Value) -> int | None:
    """The fixed address, as of a GOT slot, that a value was loaded from."""
    return constant_of(value[0]) if value and is_loaded(value) else None


class Machine:
    def __init__(self, code: Binary | Arch) -> None:
        """With no file, the words at constant addresses are unknown."""
        self._binary = None if isinstance(code, Arch) else code
        self.arch = arch = code if isinstance(code, Arch) else code.arch
        self.sp, self._mask, self._bits = arch.sp, arch.address_mask, 8 * arch.word
        self.stack = arch.sp + 1  # the base of the stack pointer at the start
        kept = (*arch.preserved, arch.sp)
        self._volatile = [slot for slot in range(len(arch.isa.registers)) if slot not in kept]
        self._worth_keeping = {slot + 1 for slot in (*arch.preserved, *arch.links)}
        registers: list[Value] = [(slot + 1, 0) for slot in range(len(arch.isa.registers))]
        if "zero" in arch.slots:
            registers[arch.slots["zero"]] = 0, 0
            self._volatile.remove(arch.slots["zero"])
        self.start = State(registers, {})

    def plus(self, value: Value, addend: int) -> Value:
        if value is None or not addend:
            return value
        return (value[0], value[1] + addend) if value[0] else (0, value[1] + addend & self._mask)

    def load(self, state: State, address: Value) -> Value:
        if address is None:
            return None
        if found := state.slots.get(address):
            return found
        base = address[0]
        if not base:
            binary = self._binary
            if binary and (segment := binary.segment_at(address[1])) and not segment.writable:
                word = binary.read(address[1], self.arch.word)
                return 0, int.from_bytes(word, self.arch.order)
        elif type(base) is tuple and type(base[0]) is tuple:
            return None
        return address, 0

    def value(self, state: State, expression: Expression | None) -> Value:
        if expression is None:
            return None
        kind, addend = expression.operation, expression.addend
        if kind is Operation.REGISTER:
            found = state.registers[expression.slot]
        elif kind is Operation.CONSTANT:
            return 0, addend
        elif kind is Operation.LOAD:
            found = self.load(state, self.value(state, expression.left))
        else:
            left, right = self.value(state, expression.left), self.value(state, expression.right)
            if kind <= Operation.SUBTRACT:
                found = self._sum(left, right, 1 if kind is Operation.ADD else -1)
            elif left is None or right is None or left[0] or right[0]:
                return None
            else:
                found = 0, _FUNCTIONS[kind - Operation.MULTIPLY](left[1], right[1]) & self._mask
        return self.plus(found, addend) if addend else found

    def _sum(self, left: Value, right: Value, sign: int) -> Value:
        if left is None or right is None:
            return None
        if not right[0]:
            return self.plus(left, sign * signed(right[1], self._bits))
        if sign == 1:
            return None if left[0] else self.plus(right, signed(left[1], self._bits))
        return (0, left[1] - right[1] & self._mask) if left[0] == right[0] else None

    def system_call_number(self, state: State) -> int | None:
        return constant_of(state.registers[self.arch.slots[self.arch.platform.system_calls.number]])

    def exits(self, state: State) -> bool:
        """Whether a system call in this state ends the thread."""
        return self.system_call_number(state) in self.arch.platform.system_calls.exits

    def makes_thread(self, state: State) -> bool:
        """Whether a system call in this state is a clone, and not one with no stack, as fork's."""
        calls = self.arch.platform.system_calls
        stack = constant_of(state.registers[self.arch.slots[calls.second_argument]])
        return self.system_call_number(state) in calls.clones and stack != 0

    def execute(self, state: State, instruction: Instruction, pointer: int) -> State:
        """The state once the instruction has done its work; a call has not yet returned."""
        registers, slots, restored, trail, resumed, compared, cloned = state
        if instruction.system_call:
            cloned |= self.makes_thread(state)
        if instruction.writes:
            registers, compared = registers.copy(), None
            for slot, expression in instruction.writes:
                registers[slot] = value = self.value(state, expression)
                if value and value[0] == slot + 1:
                    restored |= 1 << slot
            if registers[self.sp] is None:
                registers[self.sp] = -1 - pointer, 0
        for where, what, size in instruction.stores:
            if size != self.arch.word:
                continue
            at_sp = where.operation is Operation.NEW_SP
            address = registers[self.sp] if at_sp else self.value(state, where)
            if address is None or not address[0]:
                continue
            value = self.value(state, what)
            if value is not None and self._matters(value) and len(slots) < MOST_SLOTS:
                slots = {**slots, address: value}
                if value[0] in self._worth_keeping:
                    restored &= ~(1 << value[0] - 1)
            elif address in slots:
                slots = {at: held for at, held in slots.items() if at != address}
        if instruction.compares_sp is not None:
            compared = instruction.compares_sp
        resumed = resumed and instruction.idle
        return State(registers, slots, restored, trail, resumed, compared, cloned)

    def skip(self, state: State, leaving_loop: bool) -> State:
        """The state after an instruction whose condition failed."""
        registers, slots = state.registers, state.slots
        limit = registers[state.compared] if leaving_loop and state.compared is not None else None
        if limit and limit[0] and not is_loaded(limit):
            # A loop that probes the stack ends when the stack pointer has reached its limit.
            if chain := slots.get(registers[self.sp] or limit):
                slots = {**slots, limit: chain}
            registers = registers.copy()
            registers[self.sp] = limit
        return State(registers, slots, state.restored, state.trail, False, None, state.cloned)

    def _matters(self, value: Known) -> bool:
        """Following every local would make the search go round many more times."""
        base, offset = value
        if base == self.stack:
            return offset >= 0 or self.arch.abi.back_chain
        if type(base) is tuple:  # as the return address is, where a call pushes it
            return base == (self.stack, 0)
        return base in self._worth_keeping and not offset

    def after_call(self, state: State, trail: Trail, popped: int) -> State:
        """`state` is the one before the call."""
        registers, link = state.registers.copy(), self.arch.link
        # Assembly may keep its return address in a scratch register that it knows to be safe.
        precious = None if link is None or (link + 1, 0) in state.slots.values() else (link + 1, 0)
        for slot in self._volatile:
            if registers[slot] != precious:
                registers[slot] = None
        if link is not None:
            registers[link] = 0, trail.resume
        registers[self.sp] = self.plus(registers[self.sp], popped)
        return State(registers, state.slots, state.restored, trail, True, None, state.cloned)

    def merge(self, old: State, new: State, pointer: int) -> State:
        """What holds on both paths. `old` itself if that is all of it."""
        slots, sp = old.slots, self.sp
        if slots is not new.slots and slots != new.slots:
            slots = dict(slots.items() & new.slots.items())
        registers = old.registers
        if registers != new.registers:
            registers = [
                a if a == b else None for a, b in zip(registers, new.registers, strict=True)
            ]
            if registers[sp] is None:  # as after an alloca on one path; a back chain survives it
                registers[sp] = top = -1 - pointer - (1 << 64), 0
                chain = old.slots.get(old.registers[sp] or top)
                if chain and chain == new.slots.get(new.registers[sp] or top):
                    slots = {**slots, top: chain}
        merged = registers, slots, old.restored | new.restored
        return old if merged == old[:3] else State._make((*merged, *old[3:]))
