"""The ARM and Thumb instructions that must not reach the lifter.

`it`, `blx <label>` and `mov lr, pc` leave state behind in SLEIGH's context, by address, which
would change how other code lifts. VFP loads and stores corrupt the heap in pypcode 3.3.3.
"""

import re
from functools import cache
from itertools import pairwise
from struct import unpack_from
from typing import TYPE_CHECKING

from unspool.arch.branches import ArmSearch, arm_calls_before, odds_of_arm
from unspool.arch.instruction import (
    Flow,
    Instruction,
    Literal,
    Write,
    call_through,
    constant,
    register,
)
from unspool.arch.model import Arch, InstructionSet, JumpTable, numbered, signed
from unspool.arch.switches import word_table

if TYPE_CHECKING:
    from unspool.arch.effects import InstructionDecoder

GENERAL = (*numbered("r", 0, 12), "sp", "lr", "pc")
_LR, _PC, _ALWAYS = 14, 15, 14
_ARM, _THUMB = 0, 1  # modes
_UP_TO_ARM_RETURN = re.compile(rb"(....)*?(.[\x80-\xff]\xbd\xe8|\x1e\xff\x2f\xe1)", re.S)


def thumb_call_target(first: int, second: int, address: int) -> int | None:
    """Where the Thumb `bl` or `blx` at `address` goes, with the Thumb bit."""
    if first >> 11 != 0x1E or second >> 14 != 3:
        return None
    sign = first >> 10 & 1
    high = (second >> 13 & 1 == sign) << 1 | (second >> 11 & 1 == sign)
    offset = signed(sign << 24 | high << 22 | (first & 0x3FF) << 12 | (second & 0x7FF) << 1, 25)
    if second & 0x1000:
        return address + 4 + offset | 1
    return None if second & 1 else (address + 4 & ~3) + offset


def arm_call_target(word: int, address: int) -> int | None:
    """Where the ARM `bl` or `blx` at `address` goes, with the Thumb bit."""
    target = address + 8 + 4 * signed(word, 24)
    if word >> 25 == 0x7D:
        return target + (word >> 23 & 2) | 1
    return target if word >> 24 & 15 == 11 else None


def _coprocessor_transfer(word: int, pc: int) -> Instruction:
    """vpush, vpop, vldr, vstr, vldm and vstm, and vmov with two core registers."""
    base, step = word >> 16 & 15, 4 * (word & 0xFF) * (1 if word >> 23 & 1 else -1)
    if word >> 21 & 15 == 2:
        return Instruction(
            4, writes=(Write(base, None), Write(word >> 12 & 15, None)) * (word >> 20 & 1)
        )
    if base == _PC:
        return Instruction(4, literals=(Literal(pc + step, 8 if word & 0x100 else 4),))
    return Instruction(4, writes=(Write(base, register(base, step)),) * (word >> 21 & 1))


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
    """The table of a `tbb` or `tbh` ends by its range check, or at its nearest case."""
    first, second = unpack_from("<HH", code)
    if not (pointer & 1 and _is_table_branch(first, second)):
        return word_table(arch, jump, before, code, pointer)
    size, count = 1 + (second >> 4 & 1), _case_count(before, second & 15)
    cases, at, end = [], 4, min(4 + size * (count or len(code)), len(code))
    while at + size <= end:
        distance = 4 + 2 * int.from_bytes(code[at : at + size], "little")
        at += size
        if distance >= at:
            cases.append(pointer + distance)
            end = min(end, distance)
    return JumpTable(pointer + 3, at - 4, tuple(cases))


def _screen_thumb(code: bytes, pointer: int) -> Instruction | tuple[bytes, None]:
    first, second = unpack_from("<HH", code)
    if first >> 8 == 0xBF:  # it, or a hint
        return Instruction(2, predicates=first & 0xFF if first & 15 else 0, idle=first == 0xBF00)
    if first >> 8 == 0xDE or (first >> 4 == 0xF7F and second >> 12 == 0xA):  # udf
        return Instruction(2 if first >> 8 == 0xDE else 4, Flow.STOP)
    if first >> 8 == 0xDF:
        return Instruction(2, writes=(Write(0, None),), system_call=True)
    if first == 0x46C0 or (first, second) == (0xF3AF, 0x8000):
        return Instruction(2 if first == 0x46C0 else 4, idle=True)
    if first == 0x46FE:  # mov lr, pc
        return Instruction(2, writes=(Write(_LR, constant(pointer + 4)),))
    if first == 0x4778:  # bx pc
        return Instruction(2, Flow.JUMP, constant(pointer + 3 & ~3))
    if (target := thumb_call_target(first, second, pointer - 1)) is not None:
        return call_through(_LR, 4, pointer + 4, constant(target))
    if _is_table_branch(first, second):
        return Instruction(4, Flow.JUMP)
    if first & 0xEE00 == 0xEC00 and second & 0x0E00 == 0x0A00:
        return _coprocessor_transfer(first << 16 | second, pointer + 3 & ~3)
    return code, None


def _screen_arm(word: int, pointer: int) -> Instruction | None:
    if (target := arm_call_target(word, pointer)) is not None:
        return call_through(_LR, 4, pointer + 4, constant(target))
    if word & 0x0E000E00 == 0x0C000A00:
        return _coprocessor_transfer(word, pointer + 8)
    if word == 0 or word & 0xFFF000F0 == 0xE7F000F0:  # udf
        return Instruction(4, Flow.STOP, idle=not word)
    if word >> 24 & 15 == 15 and word >> 28 != 15:
        return Instruction(4, writes=(Write(0, None),), system_call=True)
    if word in (0xE1A00000, 0xE320F000):
        return Instruction(4, idle=True)
    if word & 0x0FFFFFFF == 0x01A0E00F:  # mov lr, pc
        return Instruction(4, writes=(Write(_LR, constant(pointer + 8)),))
    return None


@cache
def _decoder(arch: Arch) -> "InstructionDecoder":
    from unspool.arch.arm_patterns import decoder

    return decoder(arch)


def _screen(arch: Arch, code: bytes, pointer: int) -> Instruction | tuple[bytes, int | None]:
    if pointer & 1:
        return _screen_thumb(code, pointer)
    word = int.from_bytes(code[:4], "little")
    predicate = word >> 28 if word >> 28 < _ALWAYS else None
    if ours := _screen_arm(word, pointer):
        return ours._replace(predicate=predicate)
    if predicate is not None:
        word = word & 0x0FFFFFFF | _ALWAYS << 28
    return word.to_bytes(4, "little"), predicate


def _unlifted(arch: Arch, code: bytes) -> Instruction | None:
    """Vector instructions that SLEIGH does not know, in either mode."""
    return Instruction(4) if code[1] & 0xEC == 0xEC or code[3] >> 4 == 15 else None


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
    languages=("ARM:LE:32:v8", "ARM:LE:32:v8T"),
    decoder=_decoder,
    screen=_screen,
    unlifted=_unlifted,
    branches=ArmSearch,
    calls_before=arm_calls_before,
    replaces_sp=b"",  # few files have call frame tables, so the code is read anyway
    thumb_flag=("cpsr", 0x20),
    modes=_modes,
    fitting_modes=_fitting_modes,
    marked_modes={"a": _ARM, "t": _THUMB},
    predicated_modes=(_THUMB,),
    switch=_switch,
)
