"""RISC-V: the ELF psABI and Linux's arch/riscv."""

import re
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from unspool.arch.branches import RiscvSearch, riscv_calls_before
from unspool.arch.model import (
    Abi,
    Arch,
    BreakpadNames,
    FrameRecord,
    InstructionSet,
    MinidumpContext,
    Platform,
    SlotRelocations,
    Stub,
    SystemCalls,
    Trampoline,
    encoded,
    names,
    numbered,
    signed,
)
from unspool.arch.runtimes import GoHabits

if TYPE_CHECKING:
    from unspool.arch.effects import InstructionDecoder
    from unspool.arch.notation import Notation
_AUIPC = 0x17
_ECALL = 0x73
# lw or ld sp; mv sp; c.mv sp and c.add sp, but not from s0, the frame pointer.
_REPLACES_SP = (
    (rb"\x03", rb"[\x21\x31\xa1\xb1]"),
    (rb"\x13", rb"[\x01\x81]", rb"[\0-\x0f]", rb"\0"),
    (b"[%b]" % re.escape(bytes(range(6, 128, 4)).replace(b"\x22", b"")), rb"[\x81\x91]"),
)


def _pc_relative(auipc: int, user: int, address: int) -> int:
    return address + signed(auipc & ~0xFFF, 32) + signed(user >> 20, 12)


def _decode_stub(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    auipc, load, jump = arch.instruction_words(code[:12])  # all through t3
    if auipc & 0xFFF != 0xE17 or load & 0xFEFFF != 0xE2E03 or jump != 0x000E0367:
        return None
    return Stub(16, _pc_relative(auipc, load, address) & arch.address_mask)


@cache
def _decoder(arch: Arch) -> "InstructionDecoder":
    from unspool.arch.riscv_patterns import decoder

    return decoder(arch)


def _notation(arch: Arch, mode: int) -> "Notation":
    from unspool.arch.riscv_notation import notation

    return notation(arch, mode)


def _instruction_set(bits: int) -> InstructionSet:
    return InstructionSet(
        registers=(*_GENERAL, "pc"),
        code_order="little",
        alignment=2,
        notation=_notation,
        decoder=_decoder,
        branches=RiscvSearch,
        calls_before=riscv_calls_before,
        replaces_sp=_REPLACES_SP,
    )


def _frame_records(word: int) -> tuple[FrameRecord, ...]:
    return FrameRecord("s0", -2 * word, -word, 0), FrameRecord("s0", -word, None, 0)


def _trampolines(context: int) -> tuple[Trampoline, ...]:
    """`li a7, 139; ecall`, after a landing pad in a vDSO that is built for Zicfilp."""
    code = encoded("little", _AUIPC, 0x08B00893, _ECALL)
    return Trampoline(code, 139, context), Trampoline(code[1:], 139, context)


_GENERAL = (
    *names("zero ra sp gp tp t0 t1 t2 s0 s1"),
    *numbered("a", 0, 7),
    *numbered("s", 2, 11),
    *numbered("t", 3, 6),
)
_PT_REGS = ("pc", *_GENERAL[1:])

RISCV64 = Arch(
    name="riscv64",
    elf_machine=243,
    word=8,
    order="little",
    isa=_instruction_set(64),
    abi=Abi(
        stack_pointer="sp",
        link_register="ra",
        alternate_link="t0",
        callee_saved=numbered("s", 0, 11),
        frame_records=_frame_records(8),
        records_mean_pointer=True,
        return_slot=-8,
        dwarf_numbers=dict(enumerate(_GENERAL)),
        other_dwarf_numbers=(*range(32, 64), *range(96, 128)),  # f0 to f31, and v0 to v31
        arguments=numbered("a", 0, 2),
        result="a0",
        global_pointer="gp",
        decode_stub=_decode_stub,
        stub_alignment=16,
        slot_relocations=SlotRelocations(jump_slot=5, glob_dat=2, irelative=58),
        go=GoHabits("x27", injected=8),
        helper_length=24,
    ),
    platform=Platform(
        kernels="riscv64|riscv",
        chain_link="instead",
        system_calls=SystemCalls(
            instruction=rb"\x73\x00\x00\x00",
            number="a7",
            first_argument=("a0",),
            second_argument="a1",
            result="a0",
            clones=(220, 435),
            exits=(93, 94),
        ),
        perf_numbers=dict(enumerate(_PT_REGS)),
        core_registers=_PT_REGS,
        minidump=MinidumpContext((0x8006,), 8, _PT_REGS),
        breakpad=BreakpadNames("riscv64"),
        aliases={f"x{n}": name for n, name in enumerate(_GENERAL)},
        perf_masks=(0xFFFFFFFF,),
        perf_event_open=241,
        trampolines=_trampolines(304),
        signal_context=_PT_REGS,
    ),
)

RISCV32 = replace(
    RISCV64,
    name="riscv32",
    word=4,
    isa=_instruction_set(32),
    abi=RISCV64.abi._replace(
        frame_records=_frame_records(4),
        return_slot=-4,
        slot_relocations=SlotRelocations(jump_slot=5, glob_dat=1, irelative=58),
        go=GoHabits(),  # Go has no port to it
    ),
    platform=RISCV64.platform._replace(
        kernels="riscv.*",
        minidump=MinidumpContext((0x8005,), 8, _PT_REGS),
        breakpad=BreakpadNames("riscv"),
        trampolines=_trampolines(288),
        perf_abi_is_fixed=True,
    ),
)

ARCHES = (RISCV64, RISCV32)
