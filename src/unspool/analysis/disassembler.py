"""Instructions as text, from pypcode, which is optional and slow to import."""

from functools import cache
from typing import TYPE_CHECKING

from unspool.arch import Arch

if TYPE_CHECKING:
    from pypcode import Context

_LONGEST_INSTRUCTION = 16


@cache
def _context(language: str) -> "Context":
    from pypcode import Context

    return Context(language)


def disassemble(arch: Arch, code: bytes, pointer: int) -> str | None:
    """None without pypcode, and for what it does not know or must not see."""
    try:
        from pypcode import BadDataError, LowlevelError, UnimplError
    except ImportError:
        return None
    code = code[:_LONGEST_INSTRUCTION].ljust(_LONGEST_INSTRUCTION, b"\0")
    if arch.isa.upsets_pypcode(arch, code, pointer):
        return None
    address = pointer & arch.code_mask
    context = _context(arch.isa.languages[pointer - address])
    try:
        (found,) = context.disassemble(code, address, 0, len(code), 1).instructions
    except (BadDataError, LowlevelError, UnimplError, IndexError, ValueError):
        return None
    return f"{found.mnem} {found.body}".strip()
