"""The MIPS and MIPS16 instruction sets: which of them some code is in, and MIPS16's switches."""

import re
from functools import cache
from struct import unpack_from
from typing import TYPE_CHECKING

from unspool.arch.branches import MipsSearch, is_mips16, mips_calls_before
from unspool.arch.instruction import Instruction
from unspool.arch.model import Arch, ByteOrder, InstructionSet, JumpTable, names, numbered, signed

if TYPE_CHECKING:
    from unspool.arch.effects import InstructionDecoder
    from unspool.arch.notation import Notation

_MIPS32, _MIPS16 = 0, 1  # modes
_RA = 31
_LH, _LW, _SLTIU, _EXTEND = 0b10001, 0b10011, 0b01011, 0b11110  # MIPS16's opcodes
_FURTHEST_UNCOUNTED_CASE = 2048  # bytes; most instructions read as a larger number


def general_registers(word: int) -> tuple[str, ...]:
    """By number. n64 passes four more arguments where o32 has its first temporaries."""
    from_8 = numbered("t", 0, 7) if word == 4 else names("a4 a5 a6 a7 t0 t1 t2 t3")
    return (
        *names("zero at v0 v1 a0 a1 a2 a3"),
        *from_8,
        *numbered("s", 0, 7),
        *names("t8 t9 k0 k1 gp sp s8 ra"),
    )


def in_memory(order: ByteOrder, *pattern: bytes) -> tuple[bytes, ...]:
    """A pattern for each byte of an instruction, from the highest, as they lie in memory."""
    return pattern if order == "big" else pattern[::-1]


def _halfwords(arch: Arch, code: bytes) -> tuple[int, ...]:
    return unpack_from(f"{arch.prefix}{len(code) // 2}H", code)


def _case_count(halves: tuple[int, ...]) -> int | None:
    """From the last `sltiu index, n` in the few instructions before a switch's jump."""
    for n in reversed(range(1, len(halves))):
        before, half = halves[n - 1], halves[n]
        if half >> 11 == _SLTIU and before >> 11 == _EXTEND:
            return before & 0x7E0 | half & 0x1F
        if half >> 11 == _SLTIU:
            return half & 0xFF
    return None


def _switch(
    arch: Arch, jump: Instruction, before: bytes, code: bytes, pointer: int
) -> JumpTable | None:
    """MIPS16 has the table in the code. Each entry is odd, as the cases are MIPS16 too.

        sltiu a0, 12
        ...
        la    a0, 1f
        addu  v1, a0, v1
        lh    v1, 0(v1)         or lw
        addu  a0, v1
        jrc   a0
    1:  .half case0 - 1b, case1 - 1b, ...
    """
    halves = _halfwords(arch, before)
    load, addition = halves[-2:]
    if not (pointer & 1 and load >> 11 in (_LH, _LW) and load & 0x1F == 0):
        return None
    if addition & 0xF803 != 0xE001:
        return None
    size, count = 2 if load >> 11 == _LH else 4, _case_count(halves)
    table = pointer - 1 + jump.size + 3 & ~3
    entries, cases = code[table - (pointer - 1) :], list[int]()
    end = min(len(entries), size * count) if count else len(entries)
    while (at := size * len(cases)) + size <= end:
        distance = signed(int.from_bytes(entries[at : at + size], arch.order), 8 * size)
        if not distance & 1 or 0 <= distance < at + size:
            break
        if not count and cases and abs(table + distance - max(cases)) > _FURTHEST_UNCOUNTED_CASE:
            break
        cases.append(table + distance)
        end = min(end, distance) if distance > 0 else end
    return JumpTable(table, size * len(cases), tuple(cases)) if cases else None


@cache
def _decoder(arch: Arch) -> "InstructionDecoder":
    from unspool.arch.mips_patterns import decoder

    return decoder(arch)


def _notation(arch: Arch, mode: int) -> "Notation":
    from unspool.arch.mips_notation import notation

    return notation(arch, mode)


def _modes(arch: Arch, code: bytes, pointer: int) -> tuple[int, ...]:
    wide, narrow = pointer & ~1, pointer | 1
    if pointer & 2:
        return (narrow,)
    return (narrow, wide) if is_mips16(arch, code) else (wide, narrow)


def _fitting_modes(address: int, sizes: bytes, code: bytes) -> tuple[int, ...]:
    return (_MIPS16,) if address & 2 or 2 in sizes else (_MIPS32, _MIPS16)


def _calls_next(arch: Arch, before: bytes, after: bytes) -> bool:
    """Code that reads the pc goes on to compute with ra. A function could only save it."""
    for word in arch.instruction_words(after):
        opcode, first_operand, second_operand = word >> 26, word >> 21 & 31, word >> 16 & 31
        if word == 0x03E00008 or (opcode in (0x2B, 0x3F) and second_operand == _RA):  # jr, sw, sd
            return True
        if first_operand == _RA or (opcode == 0 and second_operand == _RA):
            return False
    return True


def _replaces_sp(order: ByteOrder) -> tuple[tuple[bytes, ...], ...]:
    """lw or ld sp; and move, addu or daddu to sp, but not from s8, the frame pointer."""
    writes_rt = b"[%b]" % re.escape(bytes(range(29, 256, 32)))
    return (
        in_memory(order, rb"[\x8c-\x8f\xdc-\xdf]", writes_rt, b".", b"."),
        in_memory(order, rb"[\0-\x02]", b".", rb"\xe8", rb"[\x21\x25\x2d]"),
        in_memory(order, rb"\x03", rb"[^\xc0]", rb"\xe8", rb"[\x21\x25\x2d]"),
    )


def instruction_set(word: int, order: ByteOrder) -> InstructionSet:
    without_mips16 = InstructionSet(
        registers=(*general_registers(word), "pc"),
        code_order=order,
        alignment=4,
        notation=_notation,
        decoder=_decoder,
        branches=MipsSearch,
        calls_before=mips_calls_before,
        replaces_sp=_replaces_sp(order),
        calls_next=_calls_next,
        natural_alignment=True,
        delay_slots=True,
    )
    if word == 8:  # no C library for n64 can be called from MIPS16
        return without_mips16
    return without_mips16._replace(
        alignment=2,
        literal_pools=True,
        thumb_flag=("pc", 1),
        modes=_modes,
        fitting_modes=_fitting_modes,
        switch=_switch,
    )
