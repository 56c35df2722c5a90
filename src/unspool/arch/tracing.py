"""What only `unspool trace` needs to know of a family: its glue, and how QEMU lists its code."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from unspool.arch.model import Arch, signed

LONGEST_GLUE = 64  # bytes


class Glue(Enum):
    """Code between a call and its callee that is no part of a PLT, by how it gets there."""

    JUMPS = auto()
    CALLS = auto()  # and then returns by a jump


class BareListing(NamedTuple):
    """QEMU's log shows none of a block's bytes, and reads them all as instructions of one size."""

    unit: int  # that size
    mode: Callable[[int], int]  # of a block, by the flags with which QEMU runs it
    sizes: Callable[[Arch, bytes, int], bytes]  # (a block's code, its mode): of each instruction


class Tracing(NamedTuple):
    # (the bytes from an address on, the file's e_flags)
    glue: Callable[[Arch, bytes, int], Glue | None] | None = None
    glue_names: str = ""  # a pattern. With any other name, such code is a function.
    entry_glue: str = ""  # the prefix of glue's own name, where it has taken its function's too
    # (the 8 bytes at an address, that address): how many are glue that runs on into its function.
    lead_in: Callable[[Arch, bytes, int], int] | None = None
    listing: BareListing | None = None


# ---- MIPS ----

_EF_MIPS16, _QEMU_MIPS16 = 0x0400_0000, 0x400
_JAL, _EXTEND = 0b00011, 0b11110  # the opcodes of MIPS16's long instructions
_LUI_T9, _ADDIU_T9 = 0x3C19, 0x2739  # their upper halves

# These are patterns for words in hexadecimal. First, the linker's way into position-independent
# code from other code, which has not set t9: lui t9; j function; addiu t9.
_SETS_T9 = re.compile(r"3c19.... 0[89ab]...... 2739....")
# MIPS16 cannot reach the floating-point registers, so 32-bit code moves arguments and results.
_ADDRESSING = r"(?:(?:3c1[9c]|2739|279c|8f99).... |0399e021 )*"  # of the callee, in t9
_MOVE = r"44[068e][2-7].[08]00"  # mtc1, mthc1, mfc1 or mfhc1, with v0 to a3
_MOVES = rf"(?:{_MOVE} |00000000 )*"
_JUMP = r"(?:03200008|00400008|0[89ab]......|1000....)"  # jr t9, jr v0, j or b
_MOVES_ARGUMENTS = re.compile(rf"{_ADDRESSING}(?:{_MOVE} {_MOVES}{_JUMP}|{_JUMP} {_MOVE})")
_MOVES_RESULT = re.compile(rf"{_ADDRESSING}03e0902[15] ")  # move s2, ra


def _mips_glue(arch: Arch, code: bytes, flags: int) -> Glue | None:
    words = " ".join(f"{word:08x}" for word in arch.instruction_words(code))
    if _SETS_T9.match(words):
        return Glue.JUMPS
    if not flags & _EF_MIPS16:
        return None
    if _MOVES_ARGUMENTS.match(words):
        return Glue.JUMPS
    return Glue.CALLS if _MOVES_RESULT.match(words) else None


def _mips_lead_in(arch: Arch, code: bytes, address: int) -> int:
    """Before the first function of a section, the linker sets t9 with no jump."""
    high, low = arch.instruction_words(code)
    is_pair = (high >> 16, low >> 16) == (_LUI_T9, _ADDIU_T9)
    return 8 if is_pair and signed(high << 16, 32) + signed(low, 16) == address + 8 else 0


def _mips_sizes(arch: Arch, code: bytes, mode: int) -> bytes:
    sizes, at = bytearray(), 0
    while at < len(code):
        opcode = int.from_bytes(code[at : at + 2], arch.order) >> 11
        sizes.append(2 if mode and opcode not in (_JAL, _EXTEND) else 4)
        at += sizes[-1]
    return bytes(sizes)


_MIPS = Tracing(
    glue=_mips_glue,
    glue_names=r"\.pic\.|__(fn|call|mips16_call)_stub_|__LA25Thunk_",
    entry_glue="__fn_stub_",
    lead_in=_mips_lead_in,
    listing=BareListing(4, lambda flags: int(bool(flags & _QEMU_MIPS16)), _mips_sizes),
)


def tracing_on(arch: Arch) -> Tracing:
    return _MIPS if arch.name.startswith("mips") else Tracing()
