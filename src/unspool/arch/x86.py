"""x86_64 and i386: the System V psABIs and Linux's arch/x86."""

import re
from collections.abc import Iterator

from unspool.arch.model import Arch, Call, Stub, Trampoline, names, numbered

# An optional endbr, mold's index load and bnd; a jump through the slot; a lazy entry's push.
_STUB = re.compile(
    rb"(\xf3\x0f\x1e[\xfa\xfb])?(\x41\xbb....|\xb9....)?\xf2?\xff([\x25\xa3])(....)(\x68)?", re.S
)


def _displacement(code: bytes) -> int:
    return int.from_bytes(code, "little", signed=True)


def _indirect_call_size(modrm: int, sib: int) -> int:
    mode, base = modrm >> 6, modrm & 7
    if mode == 3:
        return 2
    has_sib = base == 4
    absolute = mode == 0 and (sib & 7 if has_sib else base) == 5
    return 2 + has_sib + (4 if absolute or mode == 2 else mode)


def _calls_before(arch: Arch, code: bytes, address: int) -> Iterator[Call]:
    if code[3] == 0xE8 and any(code[4:]):  # a call to the next instruction only reads the pc
        yield Call(address + _displacement(code[4:]) & arch.address_mask)
    if code[2:4] == b"\xff\x15":
        yield Call(slot=_displacement(code[4:]) + (address if arch.word == 8 else 0))
    for size in (2, 3, 4, 6, 7):
        if code[-size] == 0xFF:
            modrm, sib = code[1 - size], code[2 - size]
            if modrm >> 3 & 7 == 2 and _indirect_call_size(modrm, sib) == size:
                yield Call()


def _decode_stub(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    match = _STUB.match(code)
    if not match:
        return None
    endbr, index, modrm, displacement, push = match.groups()
    implied = address + match.end(4) if arch.word == 8 else 0
    base = got if modrm == b"\xa3" else implied
    slot = None if base is None else base + _displacement(displacement) & arch.address_mask
    return Stub(16 if endbr or index or push else 8, slot)


def _code(*instructions: str) -> tuple[bytes, ...]:
    return tuple(map(bytes.fromhex, instructions))


_PERF_32 = dict(enumerate(names("eax ebx ecx edx esi edi ebp esp pc")))
_PERF_64 = dict(enumerate(names("rax rbx rcx rdx rsi rdi rbp rsp pc")))
_HIGH = numbered("r", 8, 15)
_REGISTERS_64 = (*names("rax rdx rcx rbx rsi rdi rbp rsp"), *_HIGH, "pc")
_REGISTERS_32 = names("eax ecx edx ebx esp ebp esi edi pc")

X86_64 = Arch(
    name="x86_64",
    elf_machine=62,
    word=8,
    order="little",
    code_order="little",
    kernels="x86_64|amd64",
    registers=_REGISTERS_64,
    stack_pointer="rsp",
    link_register=None,
    dwarf_numbers=dict(enumerate(_REGISTERS_64)),
    perf_numbers=_PERF_64 | dict(enumerate(_HIGH, 16)),
    perf_masks=(0xFF0FFF, 0xFF01FF),
    trampolines=(
        Trampoline(_code("48c7c00f000000", "0f05"), 40),
        Trampoline(_code("b80f000000", "0f05"), 40),
    ),
    signal_context=(*_HIGH, *names("rdi rsi rbp rbx rdx rax rcx rsp pc")),
    calls_before=_calls_before,
    decode_stub=_decode_stub,
    stub_alignment=8,
    slot_relocations=(7, 6, 37),
)

I386 = Arch(
    name="i386",
    elf_machine=3,
    word=4,
    order="little",
    code_order="little",
    kernels="i.86|x86.*|amd64",
    registers=_REGISTERS_32,
    stack_pointer="esp",
    link_register=None,
    dwarf_numbers=dict(enumerate(_REGISTERS_32)),
    perf_numbers=_PERF_32,
    perf_masks=(0xFFFF, 0xFF0FFF, 0x1FF),
    trampolines=(
        Trampoline(_code("58", "b877000000", "cd80"), 4, first_pops=4),
        Trampoline(_code("b8ad000000", "cd80"), 160),
    ),
    signal_context=names("gs fs es ds edi esi ebp esp ebx edx ecx eax trapno err pc"),
    calls_before=_calls_before,
    decode_stub=_decode_stub,
    stub_alignment=8,
    slot_relocations=(7, 6, 42),
    got_pointer=((".got.plt", 0), (".got", 0)),
)

ARCHES = (X86_64, I386)
