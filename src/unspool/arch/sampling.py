"""The instructions at which a profiler's sample can have a pc that is out of step with its stack.

They are known by their bytes, since this is asked of every sampled address, with or without a
lifter. Each function takes the Arch and some bytes of code; there may be fewer than it needs.
"""

import re
from collections.abc import Callable
from struct import unpack_from
from typing import NamedTuple

from unspool.arch.branches import x86_size_with_operand
from unspool.arch.instruction import Flow, Instruction
from unspool.arch.model import Arch

LONGEST_INSTRUCTION = 15
_SP_AND_BP = 4, 5  # as x86 numbers its registers

_SEGMENT_OR_HINT = rb"[\x2e\x3e\x64\x65\x66\x67\xf2\xf3]*"
_X86_PREFIXES = {4: re.compile(_SEGMENT_OR_HINT), 8: re.compile(_SEGMENT_OR_HINT + rb"[@-O]?")}
_RETURNS = {0xC3: 1, 0xC2: 3}  # sizes, by opcode
_PUSHES_AND_POPS = {
    **dict.fromkeys([*range(0x50, 0x60), 0x9C, 0x9D, 0xC9], 1),  # a register, the flags; leave
    0x6A: 2,
    0x68: 5,
    0xC8: 4,  # enter
}
_MORE_ON_I386 = 0x06, 0x07, 0x0E, 0x16, 0x17, 0x1E, 0x1F, 0x60, 0x61  # segments; all registers
# Those with a ModRM byte: add, and, sub, xor, xchg, mov and lea. The size of the immediate.
_ARITHMETIC = {
    **dict.fromkeys([0x01, 0x03, 0x21, 0x23, 0x29, 0x2B, 0x31, 0x33, 0x87, 0x89, 0x8B, 0x8D], 0),
    0x83: 1,
    0x81: 4,
}


def _x86_frame_change(arch: Arch, code: bytes) -> Instruction | None:
    """A call, a return, or an instruction that may change the stack or frame pointer.

    Only its size and flow are filled in.
    """
    prefixes = _X86_PREFIXES[arch.word].match(code)
    at = prefixes.end() if prefixes else 0
    opcode, modrm, sib = code[at : at + 3].ljust(3, b"\0")
    register, size = modrm >> 3 & 7, at + x86_size_with_operand(modrm, sib)
    if opcode in _RETURNS:
        return Instruction(at + _RETURNS[opcode], Flow.RETURN)
    if opcode == 0xE8:
        return Instruction(at + 5, Flow.CALL)
    if opcode == 0xFF and register == 2:
        return Instruction(size, Flow.CALL)
    if b"\x66" in code[:at]:  # of 16 bits, which no frame is made of
        return None
    if opcode in _PUSHES_AND_POPS:
        return Instruction(at + _PUSHES_AND_POPS[opcode])
    if arch.word == 4 and opcode in _MORE_ON_I386:
        return Instruction(at + 1)
    if opcode == 0x8F or (opcode == 0xFF and register == 6):  # pop and push of memory
        return Instruction(size)
    operands = (register, modrm & 7) if modrm >> 6 == 3 else (register,)
    if opcode in _ARITHMETIC and any(operand in _SP_AND_BP for operand in operands):
        return Instruction(size + _ARITHMETIC[opcode])
    return None


def _moves_sp_by_vfp(word: int) -> bool:
    """vpush, vpop, and the other forms of vstm and vldm that write back to sp."""
    return word & 0x0E2F0E00 == 0x0C2D0A00


def _arm_trapped_before(arch: Arch, code: bytes) -> int:
    """How far back an instruction lies that may have trapped, given the 4 bytes on each side.

    Linux turns the VFP off at a switch of threads, and on again when an instruction traps. For a
    part of that trap the saved pc is past the instruction, which has not run: by 4 bytes or, in
    Thumb code, at first by 2, which is the middle of it.
    """
    if len(code) < 6:
        return 0
    first, second, third = unpack_from("<3H", code)
    in_arm, in_thumb = second << 16 | first, first << 16 | second
    if _moves_sp_by_vfp(in_arm) or (first >> 12 == 0xE and _moves_sp_by_vfp(in_thumb)):
        return 4
    is_vfp = 0xEC <= second >> 8 <= 0xEE and third & 0x0E00 == 0x0A00
    return 2 if is_vfp or second >> 8 in (0xEF, 0xF9, 0xFF) else 0  # or NEON


class Sampling(NamedTuple):
    """None where the processor or the kernel has no such habit."""

    # Where a precise sample has the registers from after its instruction.
    frame_change: Callable[[Arch, bytes], Instruction | None] | None = None
    trapped_before: Callable[[Arch, bytes], int] | None = None


_X86, _ARM = Sampling(frame_change=_x86_frame_change), Sampling(trapped_before=_arm_trapped_before)
_BY_ARCH = {"x86_64": _X86, "i386": _X86, "arm": _ARM, "armeb": _ARM}


def sampling_on(arch: Arch) -> Sampling:
    return _BY_ARCH.get(arch.name, Sampling())
