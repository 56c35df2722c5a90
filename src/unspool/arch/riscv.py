"""RISC-V: the ELF psABI and Linux's arch/riscv."""

from collections.abc import Iterator
from dataclasses import replace

from unspool.arch.model import Arch, Call, Stub, Trampoline, encoded, names, numbered, signed

_LINKS = (1, 5)  # ra, and t0 for the routines that save registers
_JAL, _JALR, _AUIPC = 0x6F, 0x67, 0x17


def jal_offset(word: int) -> int:
    offset = word >> 11 & 0x100000 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE
    return signed(offset, 21)


def compressed_jal_offset(half: int) -> int:
    places = (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5)  # of bits 12 down to 2
    return signed(sum((half >> 12 - n & 1) << place for n, place in enumerate(places)), 12)


def _pc_relative(auipc: int, user: int, address: int) -> int:
    return address + signed(auipc & ~0xFFF, 32) + signed(user >> 20, 12)


def _calls_before(arch: Arch, code: bytes, address: int) -> Iterator[Call]:
    if address & 1:
        return
    before, word = arch.instruction_words(code)
    if word >> 7 & 31 in _LINKS:
        if word & 0x7F == _JAL:
            yield Call(address - 4 + jal_offset(word))
        elif word & 0x707F == _JALR:
            paired = before & 0xFFF == (word >> 15 & 31) << 7 | _AUIPC
            yield Call(_pc_relative(before, word, address - 8) if paired else None)
    half = word >> 16
    if half & 0xF07F == 0x9002 and half != 0x9002:  # c.jalr, but not c.ebreak
        yield Call()
    elif half & 0xE003 == 0x2001 and arch.word == 4:
        yield Call(address - 2 + compressed_jal_offset(half))


def _decode_stub(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    auipc, load, jump = arch.instruction_words(code[:12])  # all through t3
    if auipc & 0xFFF != 0xE17 or load & 0xFEFFF != 0xE2E03 or jump != 0x000E0367:
        return None
    return Stub(16, _pc_relative(auipc, load, address) & arch.address_mask)


_GENERAL = (
    *names("zero ra sp gp tp t0 t1 t2 s0 s1"),
    *numbered("a", 0, 7),
    *numbered("s", 2, 11),
    *numbered("t", 3, 6),
)
_PT_REGS = ("pc", *_GENERAL[1:])
_SIGRETURN = encoded("little", 0x08B00893, 0x00000073)

RISCV64 = Arch(
    name="riscv64",
    elf_machine=243,
    word=8,
    order="little",
    code_order="little",
    kernels="riscv64|riscv",
    registers=(*_GENERAL, "pc"),
    stack_pointer="sp",
    link_register="ra",
    dwarf_numbers=dict(enumerate(_GENERAL)),
    perf_numbers=dict(enumerate(_PT_REGS)),
    perf_masks=(0xFFFFFFFF,),
    trampolines=(Trampoline(_SIGRETURN, 304),),
    signal_context=_PT_REGS,
    calls_before=_calls_before,
    decode_stub=_decode_stub,
    stub_alignment=16,
    slot_relocations=(5, 2, 58),
)

RISCV32 = replace(
    RISCV64,
    name="riscv32",
    word=4,
    kernels="riscv.*",
    trampolines=(Trampoline(_SIGRETURN, 288),),
    slot_relocations=(5, 1, 58),
    perf_abi_is_fixed=True,
)

ARCHES = (RISCV64, RISCV32)
