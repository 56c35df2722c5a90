"""Where `main` is in a stripped program: the code at its entry point tells the C library.

    _start:  pop  %rsi                  argc
             mov  %rsp,%rdx             argv
             lea  main(%rip),%rdi
             call *__libc_start_main

That code is run on a made-up stack, until it calls or jumps with argv as the third argument. The
first is then `main`, in glibc, musl and uClibc alike. No name is needed, so it serves static
programs too, and a function that is handed to `atexit` is not mistaken for `main`.

With picolibc, or no C library, `_start` calls `main` itself. It is then the function whose result
is handed on until it becomes the status of the exit system call.
"""

from collections.abc import Iterator
from copy import copy
from itertools import islice, repeat
from typing import NamedTuple

from unspool.analysis.decoder import Decoder
from unspool.arch.instruction import OPERATORS, Expression, Flow, Instruction, Operation, direct
from unspool.binary.image import Binary

_LONGEST_WALK, _MOST_INSTRUCTIONS = 80, 1000  # in one function, as it may loop; and in all
_DEEPEST = 3  # calls, from `_start` to the exit
_STATUS = 0x5EED_5EED  # stands for what `main` returns
_WRAPPER_REACH = 16  # bytes from the end of the call


class _Step(NamedTuple):
    flow: Flow
    following: int
    target: int | None
    is_system_call: bool


def find_main(binary: Binary) -> int | None:
    """Of a program, as a code pointer."""
    entry = binary.entry_point
    return _StartUp(binary).handed_to_library(entry) or _StartUp(binary).giving_status(entry)


class _StartUp:
    """A process that has just begun. None stands for a value that is not known."""

    def __init__(self, binary: Binary) -> None:
        self._binary, self._arch = binary, binary.arch
        self._decoder = Decoder(binary.arch, binary.read)
        self._budget = repeat(None, _MOST_INSTRUCTIONS)  # which its copies share
        self._stack = binary.arch.address_mask - 0xFFFF  # where argc lies
        self._registers: dict[int, int | None] = {binary.arch.sp: self._stack}
        self._words: dict[int, int | None] = {}  # those that it has stored, by address
        if name := binary.arch.abi.entry_address:
            self._registers[binary.arch.slots[name]] = binary.entry_point
        if name := binary.arch.abi.descriptor_register:
            toc = binary.read_pointer(binary.elf.entry + binary.arch.word)
            self._registers[binary.arch.slots[name]] = toc

    def handed_to_library(self, pointer: int | None) -> int | None:
        """It goes into calls, as musl hands over from one."""
        for step in self._steps(pointer, enters_calls=True):
            if step.flow in (Flow.CALL, Flow.JUMP) and (main := self._handed_over()):
                is_near = 0 <= main - step.following < _WRAPPER_REACH
                return self._past_wrapper(main) if is_near else main
        return None

    def giving_status(self, pointer: int | None) -> int | None:
        result = self._arch.slots[self._arch.platform.system_calls.result]  # a function's too
        for step in self._steps(pointer, enters_calls=False):
            if step.flow is Flow.CALL and step.target:
                trial = self._copy()
                trial._come_back()
                trial._registers[result] = _STATUS
                if trial._exits_with_status(step.following, _DEEPEST):
                    return step.target
        return None

    def _exits_with_status(self, pointer: int, depth: int) -> bool:
        calls = self._arch.platform.system_calls
        for step in self._steps(pointer, enters_calls=False):
            if step.is_system_call and self._register(calls.number) in calls.exits:
                return _STATUS in self._registers.values()
            is_passed = step.flow is Flow.CALL and _STATUS in map(self._argument, range(3))
            if is_passed and depth and self._copy()._exits_with_status(step.target or 0, depth - 1):
                return True
        return False

    def _steps(self, pointer: int | None, enters_calls: bool) -> Iterator[_Step]:
        """Each instruction, once it has been run. No conditional branch is taken."""
        for _ in islice(self._budget, _LONGEST_WALK):
            if not pointer or not (instruction := self._decoder.at(pointer)):
                break
            following, target = pointer + instruction.size, self._value(instruction.target)
            if instruction.conditional and instruction.flow is not Flow.NEXT:
                if instruction.delay_slot and not instruction.annuls:
                    self._execute(instruction)
                pointer = following
                continue
            if instruction.system_call:  # it changes the register with its number
                yield _Step(Flow.NEXT, following, None, is_system_call=True)
            self._execute(instruction)
            yield _Step(instruction.flow, following, target, is_system_call=False)
            pointer = following if instruction.flow is Flow.NEXT else target
            if instruction.flow is Flow.CALL and not enters_calls:
                self._come_back()
                pointer = following

    def _come_back(self) -> None:
        """From a call that has just been made."""
        arch, sp = self._arch, self._registers[self._arch.sp]
        self._registers = {slot: self._registers.get(slot) for slot in arch.preserved}
        self._registers[arch.sp] = sp and sp + arch.word * (arch.link is None)

    def _copy(self) -> "_StartUp":
        made = copy(self)
        made._registers, made._words = dict(self._registers), dict(self._words)
        return made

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
            found = OPERATORS[term.operation](left, right)
        return None if found is None else found + term.addend & self._arch.address_mask
