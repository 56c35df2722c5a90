"""The ARM and Thumb instruction sets: which of them some code is in, and Thumb's switches."""

import re
from functools import cache
from itertools import pairwise
from struct import unpack_from
from typing import TYPE_CHECKING

from unspool.arch.branches import ArmSearch, arm_calls_before, odds_of_arm
from unspool.arch.instruction import (
    Instruction,
)
from unspool.arch.model import Arch, InstructionSet, JumpTable, numbered
from unspool.arch.switches import word_table

if TYPE_CHECKING:
    from unspool.arch.effects import InstructionDecoder
    from unspool.arch.notation import Notation

GENERAL = (*numbered("r", 0, 12), "sp", "lr", "pc")
_ARM, _THUMB = 0, 1  # modes
_RANGE_CHECK = 16  # bytes: how far before a switch's jump its index is compared
_UP_TO_ARM_RETURN = re.compile(rb"(....)*?(.[\x80-\xff]\xbd\xe8|\x1e\xff\x2f\xe1)", re.S)


def _is_table_branch(first: int, second: int) -> bool:
    return first == 0xE8DF and second >> 5 == 0x780


def _case_count(before: bytes, index: int) -> int | None:
    """From the last `cmp index, #n` in the few instructions before a switch's jump."""
    halves: tuple[int, ...] = unpack_from(f"<{len(before) // 2}H", before)
    for first, second in reversed(list(pairwise((*halves, 0)))):
        if index < 8 and first >> 8 == 0x28 | index:
            return (first & 0xFF) + 1
        if first == 0xF1B0 | index and second >> 8 == 0x0F:
            return (second & 0xFF) + 1
    return None


def _switch(
    arch: Arch, jump: Instruction, before: bytes, code: bytes, pointer: int
) -> JumpTable | None:
    """The table of a `tbb` or `tbh` ends by its range check, or at its nearest case.

    A byte of padding counts as part of it.
    """
    first, second = unpack_from("<HH", code)
    if not (pointer & 1 and _is_table_branch(first, second)):
        return word_table(arch, jump, before, code, pointer)
    size, count = 1 + (second >> 4 & 1), _case_count(before[-_RANGE_CHECK:], second & 15)
    cases, at, end = [], 4, min(4 + size * (count or len(code)), len(code))
    while at + size <= end:
        distance = 4 + 2 * int.from_bytes(code[at : at + size], "little")
        at += size
        if distance >= at:
            cases.append(pointer + distance)
            end = min(end, distance)
    return JumpTable(pointer + 3, at - 4 + at % 2, tuple(cases))


@cache
def _decoder(arch: Arch) -> "InstructionDecoder":
    from unspool.arch.arm_patterns import decoder

    return decoder(arch)


def _notation(arch: Arch, mode: int) -> "Notation":
    from unspool.arch.arm_notation import notation

    return notation(arch, mode)


def _modes(arch: Arch, code: bytes, pointer: int) -> tuple[int, ...]:
    arm, thumb = pointer & ~1, pointer | 1
    if pointer & 2:
        return (thumb,)
    if leaves := _UP_TO_ARM_RETURN.match(code):  # literals may follow
        code = leaves[0]
    return (arm, thumb) if odds_of_arm(code) > (1 if pointer & 1 else -1) else (thumb, arm)


def _fitting_modes(address: int, sizes: bytes, code: bytes) -> tuple[int, ...]:
    """In Thumb, an instruction's second byte tells whether it has four."""
    if address & 2 or 2 in sizes:
        return (_THUMB,)
    return (_ARM, _THUMB) if min(code[1::4], default=0) >= 0xE8 else (_ARM,)


INSTRUCTION_SET = InstructionSet(
    registers=(*GENERAL, "cpsr"),
    code_order="little",
    alignment=2,
    notation=_notation,
    decoder=_decoder,
    literal_pools=True,
    branches=ArmSearch,
    calls_before=arm_calls_before,
    replaces_sp=((b".",),),  # few files have call frame tables, so the code is read anyway
    thumb_flag=("cpsr", 0x20),
    modes=_modes,
    fitting_modes=_fitting_modes,
    marked_modes={"a": _ARM, "t": _THUMB},
    predicated_modes=(_THUMB,),
    switch=_switch,
)
