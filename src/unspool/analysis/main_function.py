"""Where `main` is in a stripped program: the code at its entry point tells the C library.

    _start:  pop  %rsi                  argc
             mov  %rsp,%rdx             argv
             lea  main(%rip),%rdi
             call *__libc_start_main

That code is run on a made-up stack, until it calls or jumps with argv as the third argument. The
first is then `main`, in glibc, musl and uClibc alike. No name is needed, so it serves static
programs too, and a function that is handed to `atexit` is not mistaken for `main`.
"""

import operator
from collections.abc import Callable

from unspool.analysis.decoder import Decoder
from unspool.arch.instruction import Expression, Flow, Instruction, Operation, direct
from unspool.binary.image import Binary

_MOST_INSTRUCTIONS = 80
_WRAPPER_REACH = 16  # bytes from the end of the call
_OPERATORS: dict[Operation, Callable[[int, int], int]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.AND: operator.and_,
    Operation.OR: operator.or_,
    Operation.XOR: operator.xor,
    Operation.SHIFT_LEFT: lambda value, count: value << (count & 63),
    Operation.SHIFT_RIGHT: lambda value, count: value >> (count & 63),
}


def find_main(binary: Binary) -> int | None:
    """Of a program, as a code pointer."""
    return _StartUp(binary).run(binary.entry_point)


class _StartUp:
    """A process that has just begun. None stands for a value that is not known."""

    def __init__(self, binary: Binary) -> None:
        self._binary, self._arch = binary, binary.arch
        self._decoder = Decoder(binary.arch, binary.read)
        self._stack = binary.arch.address_mask - 0xFFFF  # where argc lies
        self._registers: dict[int, int | None] = {binary.arch.sp: self._stack}
        self._words: dict[int, int | None] = {}  # those that it has stored, by address
        if name := binary.arch.abi.entry_address:
            self._registers[binary.arch.slots[name]] = binary.entry_point
        if name := binary.arch.abi.descriptor_register:
            toc = binary.read_pointer(binary.elf.entry + binary.arch.word)
            self._registers[binary.arch.slots[name]] = toc

    def run(self, pointer: int | None) -> int | None:
        """It goes into calls, as musl hands over from one, and takes no conditional branch."""
        for _ in range(_MOST_INSTRUCTIONS):
            if not pointer or not (instruction := self._decoder.at(pointer)):
                break
            following, target = pointer + instruction.size, self._value(instruction.target)
            if instruction.conditional and instruction.flow is not Flow.NEXT:
                pointer = following
                continue
            self._execute(instruction)
            if instruction.flow in (Flow.CALL, Flow.JUMP) and (main := self._handed_over()):
                return self._past_wrapper(main) if 0 <= main - following < _WRAPPER_REACH else main
            pointer = following if instruction.flow is Flow.NEXT else target
        return None

    def _handed_over(self) -> int | None:
        arch, found = self._arch, None
        if self._argument(2) == self._stack + arch.word:
            found = self._argument(0)
        elif (way := arch.abi.start_table) and self._register(way.stack) == self._stack:
            table = self._register(way.table)
            found = table and self._load(table + arch.word)
        if found and arch.abi.descriptors:
            found = self._load(found)
        return found if found and self._binary.is_code(found & arch.code_mask) else None

    def _past_wrapper(self, wrapper: int) -> int:
        """AArch64's `_start` ends with `__wrap_main: bti c; b main`, and hands over that."""
        pointer = wrapper
        while pointer < wrapper + _WRAPPER_REACH and (instruction := self._decoder.at(pointer)):
            if instruction.flow is Flow.JUMP and not instruction.conditional:
                return direct(instruction.target) or wrapper
            if instruction.flow is not Flow.NEXT or instruction.writes or instruction.stores:
                break
            pointer += instruction.size
        return wrapper

    def _argument(self, number: int) -> int | None:
        """As the callee finds it."""
        if registers := self._arch.abi.arguments:
            return self._register(registers[number])
        sp = self._registers[self._arch.sp]
        return sp and self._load(sp + self._arch.word * (1 + number))

    def _register(self, name: str) -> int | None:
        return self._registers.get(self._arch.slots[name])

    def _execute(self, instruction: Instruction) -> None:
        written = {slot: self._value(value) for slot, value in instruction.writes}
        for store in instruction.stores:
            is_push = store.address.operation is Operation.NEW_SP
            if address := written.get(self._arch.sp) if is_push else self._value(store.address):
                self._words[address] = self._value(store.value)
        self._registers |= written

    def _load(self, address: int) -> int | None:
        words = self._words
        return words[address] if address in words else self._binary.read_pointer(address)

    def _value(self, term: Expression | None) -> int | None:
        if term is None:
            return None
        found, left, right = None, self._value(term.left), self._value(term.right)
        if term.operation is Operation.CONSTANT:
            found = 0
        elif term.operation is Operation.REGISTER:
            found = self._registers.get(term.slot)
        elif term.operation is Operation.LOAD and left is not None:
            found = self._load(left)
        elif left is not None and right is not None:
            found = _OPERATORS[term.operation](left, right)
        return None if found is None else found + term.addend & self._arch.address_mask
