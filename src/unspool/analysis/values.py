"""Runs instructions on the few values that a function's own code determines: its constants."""

from enum import Enum, auto
from typing import NamedTuple

from unspool.arch.instruction import OPERATORS, Expression, Instruction, Operation
from unspool.binary.elf import ET_EXEC
from unspool.binary.image import Binary

_PT_GNU_RELRO = 0x6474E552
_TABLES_OF_ADDRESSES = (".got", ".got2", ".toc")
_PAGE = 1 << 12  # the least that an instruction for the upper part of an address counts in
_GOT_PAGE = 1 << 16  # and an entry of an implicit GOT that has only that part
_ELSEWHERE = 1 << 20  # how far an instruction is moved, to see whether it reads the pc
_LONGEST_INSTRUCTION = 16


class Kind(Enum):
    NUMBER = auto()  # which may be an address, in a file that cannot be moved
    ADDRESS = auto()  # it is made from the pc, or the loader has relocated it
    STACK = auto()  # an offset from where the stack pointer was
    LOADED = auto()  # whatever the word at that address holds


class Value(NamedTuple):
    number: int
    kind: Kind
    is_upper: bool = False  # as from `adrp`, `lui` or `addis`: the rest is yet to be added


class State(NamedTuple):
    """What is left out is not known."""

    registers: dict[int, Value]  # by slot
    stack: dict[int, Value]  # by offset

    def copy(self) -> "State":
        return State(dict(self.registers), dict(self.stack))


class Evaluator:
    def __init__(self, binary: Binary) -> None:
        self._binary, self._arch, self._mask = binary, binary.arch, binary.arch.address_mask
        self.can_move = binary.elf.type != ET_EXEC
        elf = binary.elf
        fixed = [(s.address, s.memory_size) for s in elf.segments if s.type == _PT_GNU_RELRO]
        fixed += [(s.address, s.size) for s in map(elf.section, _TABLES_OF_ADDRESSES) if s]
        if not fixed and not elf.listed_sections:  # nothing tells those tables from variables
            fixed = [(s.address, s.file_size) for s in elf.loads if self.can_move]
        self._fixed_once_loaded = [range(start, start + size) for start, size in fixed]

    def run(self, state: State, instruction: Instruction, pointer: int) -> None:
        registers, sp = state.registers, self._arch.sp
        written = [(slot, self.made(state, new, pointer)) for slot, new in instruction.writes]
        for store in instruction.stores:
            if store.address.operation is Operation.NEW_SP:
                to = dict(written).get(sp)
                to = to and Value(to.number + store.address.addend & self._mask, to.kind)
            else:
                to = self.value(state, store.address)
            if to and to.kind is Kind.STACK:
                _put(state.stack, to.number, self.made(state, store.value, pointer))
        for slot, value in written:
            _put(registers, slot, value)
        if sp not in registers:  # it has been aligned, or moved by an alloca
            registers[sp] = Value(pointer * _PAGE & self._mask, Kind.STACK)

    def made(self, state: State, term: Expression | None, pointer: int) -> Value | None:
        """As `value`, with what only the instruction at `pointer` as a whole can tell."""
        value = self.value(state, term)
        if not term or not value or value.kind is Kind.STACK or term.operation is Operation.LOAD:
            return value
        if term.operation is Operation.REGISTER and not term.addend:
            return Value(value.number, value.kind)  # a copy may be `add x0, x19, #0`, and so whole
        kind = value.kind
        if kind is Kind.NUMBER and self._reads_pc(pointer, value.number):
            kind = Kind.ADDRESS
        if term.operation is Operation.CONSTANT:
            from_pc = self._arch.isa.alignment > 1 and not (value.number - pointer) % _PAGE
            return Value(value.number, kind, from_pc or not value.number % _PAGE)
        is_upper = term.operation is Operation.REGISTER and not term.addend % _PAGE
        return Value(value.number, kind, is_upper)

    def value(self, state: State, term: Expression | None) -> Value | None:
        if term is None:
            return None
        operation = term.operation
        if operation is Operation.CONSTANT:
            return Value(term.addend & self._mask, Kind.NUMBER)
        if operation is Operation.REGISTER:
            found = state.registers.get(term.slot)
        elif not (left := self.value(state, term.left)):
            return None
        elif operation is Operation.LOAD:
            found = self._loaded(state, left)
        else:
            found = self._combined(operation, left, self.value(state, term.right))
        if not found or not term.addend:
            return found
        is_known = found.kind is not Kind.LOADED
        return Value(found.number + term.addend & self._mask, found.kind) if is_known else None

    def is_fixed(self, address: int) -> bool:
        """Whether only the loader writes there."""
        return any(address in each for each in self._fixed_once_loaded)

    def _combined(self, operation: Operation, left: Value, right: Value | None) -> Value | None:
        if not right or Kind.LOADED in (left.kind, right.kind):
            return None
        if operation is Operation.ADD and left.kind is Kind.NUMBER:
            left, right = right, left
        keeps_kind = left.kind is Kind.NUMBER or operation in (Operation.ADD, Operation.SUBTRACT)
        if right.kind is not Kind.NUMBER or not keeps_kind:
            return None
        return Value(OPERATORS[operation](left.number, right.number) & self._mask, left.kind)

    def _loaded(self, state: State, address: Value) -> Value | None:
        if address.kind is Kind.STACK:
            return state.stack.get(address.number)
        binary, at = self._binary, address.number
        if address.kind is Kind.LOADED:  # a slot may point at its function's descriptor
            return address if self._arch.abi.descriptors else None
        if (got := binary.got) and at in got.constants:
            return Value(got.word_at(at), Kind.ADDRESS, is_upper=not got.word_at(at) % _GOT_PAGE)
        if got and at in got.global_slots:
            return Value(at, Kind.LOADED)
        if not (segment := binary.segment_at(at)):
            return None
        if not segment.writable:
            word = binary.read_pointer(at)
            return None if word is None else Value(word, Kind.NUMBER)
        word = binary.read_pointer(at) if self.is_fixed(at) else None
        if word and binary.segment_at(word):
            relocation = binary.relocations.at(at)
            if not relocation or not relocation.symbol:  # or else the loader decides
                return Value(word, Kind.ADDRESS)
        return Value(at, Kind.LOADED)

    def _reads_pc(self, pointer: int, result: int) -> bool:
        """A decoder gives `adr r0, 1f` and `mov r0, #0x1f4` alike, as constants."""
        arch = self._arch
        if not self._binary.segment_at(result) and result % _PAGE and (result - pointer) % _PAGE:
            return False
        code = self._binary.read(pointer & arch.code_mask, _LONGEST_INSTRUCTION)
        decode, code = arch.isa.decoder(arch).instruction, code.ljust(_LONGEST_INSTRUCTION, b"\0")
        return decode(arch, code, pointer) != decode(arch, code, pointer + _ELSEWHERE)


def _put(values: dict[int, Value], key: int, value: Value | None) -> None:
    if value:
        values[key] = value
    else:
        values.pop(key, None)
