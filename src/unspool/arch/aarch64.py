"""AArch64: the AAPCS64 and Linux's arch/arm64."""

from collections.abc import Iterator
from dataclasses import replace

from unspool.arch.model import Arch, Call, Stub, Trampoline, encoded, numbered, signed

_BTI_C, _BR_X17 = 0xD503245F, 0xD61F0220


def _calls_before(arch: Arch, code: bytes, address: int) -> Iterator[Call]:
    if address & 3:
        return
    _, word = arch.instruction_words(code)
    if word >> 26 == 0x25:
        yield Call(address - 4 + 4 * signed(word, 26))
    elif word & 0xFEFFF000 == 0xD63F0000:  # blr, and its forms that authenticate
        yield Call()


def _decode_stub(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    words = arch.instruction_words(code)
    at = int(words[0] == _BTI_C)
    adrp, load = words[at : at + 2]
    if adrp & 0x9F00001F != 0x90000010 or load & 0xFFC003FF != 0xF9400211:
        return None
    if _BR_X17 not in words[at + 3 : at + 5]:
        return None
    pages = signed((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3, 21)
    slot = ((address + 4 * at >> 12) + pages << 12) + 8 * (load >> 10 & 0xFFF)
    return Stub(4 * words.index(_BR_X17) + 4, slot)


_REGISTERS = (*numbered("x", 0, 30), "sp", "pc")

AARCH64 = Arch(
    name="aarch64",
    elf_machine=183,
    word=8,
    order="little",
    code_order="little",
    kernels="aarch64.*|arm64|armv8.*",
    registers=_REGISTERS,
    stack_pointer="sp",
    link_register="x30",
    dwarf_numbers=dict(enumerate(_REGISTERS)),
    perf_numbers=dict(enumerate(_REGISTERS)),
    perf_masks=(0x1FFFFFFFF, 0x4001FFFFFFFF),
    trampolines=(Trampoline(encoded("little", 0xD2801168, 0xD4000001), 312),),
    signal_context=_REGISTERS,
    calls_before=_calls_before,
    decode_stub=_decode_stub,
    stub_alignment=4,
    slot_relocations=(1026, 1025, 1032),
    signs_return_addresses=True,
)

ARCHES = (AARCH64, replace(AARCH64, name="aarch64_be", order="big"))
