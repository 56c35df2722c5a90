"""A binary's instructions, by code pointer."""

from functools import cache
from typing import TYPE_CHECKING

from unspool.analysis.starts import Starts
from unspool.arch import Arch
from unspool.arch.instruction import Flow, Instruction, Literal, constant, direct
from unspool.arch.model import Call
from unspool.binary.image import Binary

if TYPE_CHECKING:
    from unspool.analysis.lift import Lifter

_BLOCK = 4096
_LONGEST_INSTRUCTION = 16
_LONGEST_TABLE = 2048  # that is part of an instruction
_RANGE_CHECK = 16  # how far before a switch's jump its index is compared
_REMEMBERED = 200_000


@cache
def _lifter(arch: Arch, mode: int) -> "Lifter":
    from unspool.analysis.lift import lifter  # pypcode is optional, and slow to import

    return lifter(arch, mode)


def _lifted(
    arch: Arch, screened: Instruction | tuple[bytes, int | None] | None, pointer: int
) -> Instruction | None:
    if screened is None or isinstance(screened, Instruction):
        return screened
    code, predicate = screened[0][:_LONGEST_INSTRUCTION], screened[1]
    found = _lifter(arch, pointer & ~arch.code_mask & 1).lift(code, pointer)
    found = found or arch.isa.unlifted(arch, code)
    return found._replace(predicate=predicate) if found and predicate is not None else found


def decode(arch: Arch, code: bytes, pointer: int) -> Instruction | None:
    """For code that is in no file. A switch comes without its cases."""
    padded = code + bytes(_LONGEST_INSTRUCTION)
    return _lifted(arch, arch.isa.screen(arch, padded, pointer), pointer)


class Decoder:
    def __init__(self, binary: Binary, starts: Starts) -> None:
        self._binary, self._arch, self._starts = binary, binary.arch, starts
        self._blocks: dict[int, bytes] = {}
        self._decoded: dict[int, Instruction | None] = {}

    def code(self, address: int, size: int = _LONGEST_TABLE) -> bytes:
        """Up to `size` bytes; none if `address` is not in code."""
        start = address - address % _BLOCK
        for segment in self._binary.code_segments:
            if 0 <= address - segment.address < segment.file_size:
                start = max(start, segment.address)
                if start not in self._blocks:
                    data = self._binary.read(start, _BLOCK + _LONGEST_TABLE)
                    self._blocks[start] = data + bytes(_LONGEST_INSTRUCTION)
                return self._blocks[start][address - start : address - start + size]
        return b""

    def at(self, pointer: int) -> Instruction | None:
        """None for what cannot be an instruction."""
        if pointer not in self._decoded:
            if len(self._decoded) > _REMEMBERED:
                self._decoded.clear()
                self._blocks.clear()
            self._decoded[pointer] = self._decode(pointer)
        return self._decoded[pointer]

    def _screen(self, pointer: int) -> Instruction | tuple[bytes, int | None] | None:
        arch, address = self._arch, pointer & self._arch.code_mask
        code = self.code(address)
        if len(code) < _LONGEST_INSTRUCTION or address % arch.isa.alignment:
            return None
        return arch.isa.screen(arch, code, pointer)

    def _decode(self, pointer: int) -> Instruction | None:
        arch = self._arch
        found = _lifted(arch, self._screen(pointer), pointer)
        if found and found.flow is Flow.NEXT and self._enters_next_function(found, pointer):
            return found._replace(flow=Flow.CALL, target=constant(pointer + found.size))
        switch = arch.isa.switch
        if switch and found and found.flow is Flow.JUMP and direct(found.target) is None:
            address = pointer & arch.code_mask
            before = self._binary.read_before(address, _RANGE_CHECK)
            if table := switch(arch, found, before, self.code(address), pointer):
                return found._replace(
                    literals=(Literal(table.address, table.size),),
                    cases=tuple(dict.fromkeys(table.cases)),
                )
        return found

    def _enters_next_function(self, instruction: Instruction, pointer: int) -> bool:
        """SLEIGH takes any call to the very next instruction for a read of the pc."""
        resume = pointer + instruction.size
        for each in instruction.stores or instruction.writes:
            if direct(each.value) == resume:
                return self._starts.call_before(resume) == Call(resume)
        return False

    def is_indirect(self, call: Instruction) -> bool:
        """Before ARMv5 such a call was one to a `bx`, as it still is in musl."""
        if (target := direct(call.target)) is None:
            return True
        first = self.at(target)
        return bool(first and first.flow is Flow.JUMP and direct(first.target) is None)

    def text(self, pointer: int) -> str | None:
        """The disassembly, if the lifter may see the instruction."""
        arch, screened = self._arch, self._screen(pointer)
        if screened is None or isinstance(screened, Instruction):
            return None
        code = self.code(pointer & arch.code_mask, _LONGEST_INSTRUCTION)
        return _lifter(arch, pointer & ~arch.code_mask & 1).disassemble(code, pointer)

    def pointers_to(self, pointer: int) -> tuple[int, ...]:
        """Where nothing states the instruction set: each, the likelier first. Bit 0 is a hint."""
        code = self.code(pointer & self._arch.code_mask, 32)
        return self._arch.isa.modes(self._arch, code, pointer)
