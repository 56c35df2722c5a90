"""The instructions at which a profiler's sample can have a pc that is out of step with its stack.

This is asked of every sampled address. Each function takes the Arch and some bytes of code; there
may be fewer than it needs.
"""

from collections.abc import Callable
from struct import unpack_from
from typing import NamedTuple

from unspool.arch import x86
from unspool.arch.instruction import Instruction
from unspool.arch.model import Arch

LONGEST_INSTRUCTION = 15


def _x86_frame_change(arch: Arch, code: bytes) -> Instruction | None:
    return x86.decoder(arch).frame_change(code)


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
