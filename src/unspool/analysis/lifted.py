"""A binary's instructions, by code pointer."""

from functools import cache
from typing import TYPE_CHECKING

from unspool.arch import Arch
from unspool.arch.instruction import Instruction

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


def text(arch: Arch, code: bytes, pointer: int) -> str | None:
    """The disassembly, if the lifter may see the instruction."""
    if isinstance(arch.isa.screen(arch, code, pointer), Instruction):
        return None
    return _lifter(arch, pointer & ~arch.code_mask & 1).disassemble(code[:16], pointer)
