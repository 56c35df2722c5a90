"""PowerPC: the 32-bit System V ABI, ELFv1 and ELFv2, and Linux's arch/powerpc."""

import re
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from unspool.arch.branches import PowerpcSearch, powerpc_calls_before, powerpc_entry_prefix
from unspool.arch.model import (
    Abi,
    Arch,
    BreakpadNames,
    ByteOrder,
    FrameRecord,
    InstructionSet,
    MinidumpContext,
    Platform,
    SlotRelocations,
    StartTable,
    Stub,
    SystemCalls,
    Trampoline,
    encoded,
    numbered,
    signed,
)
from unspool.arch.runtimes import GoHabits
from unspool.arch.switches import word_table

if TYPE_CHECKING:
    from unspool.arch.effects import InstructionDecoder
    from unspool.arch.notation import Notation
_SC, _BCTR, _MTCTR_R11, _MTCTR_R12 = 0x44000002, 0x4E800420, 0x7D6903A6, 0x7D8903A6
_SIGRETURN, _RT_SIGRETURN, _POP_128 = 0x38000077, 0x380000AC, 0x38210080
_CMPLDI_R2, _BNECTR = 0x28220000, 0x4CE20420
_READS_PC = (0x7D8802A6, 0x429F0005, 0x7D6802A6, 0x7D8803A6)  # into r11, keeping lr in r12
_SAVES_TOC = (0xF8410018, 0xF8410028)
_RESTORES_TOC = (0xE8410018, 0xE8410028)
_LAST_LANGUAGE, _HAS_OFFSET, _HAS_NAME = 15, 0x20, 0x40  # in a traceback table
_CALLS_DESCRIPTOR = (0xE84C0008, 0xE98C0000, _MTCTR_R12, _BCTR)  # that r12 points at
# mold's, or its second block: mflr r0; bcl; mflr r12; mtlr r0; addis r11, r12
_THUNK_32 = rb"(\x7c\x08\x02\xa6\x42\x9f\x00\x05)?\x7d\x88\x02\xa6\x7c\x08\x03\xa6\x3d\x6c"


def _decode_stub_32(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    """The secure PLT. r30, from which a position-independent stub loads, is its caller's."""
    first, second, third, fourth = arch.instruction_words(code[:16])
    if first >> 16 == 0x817E and (second, third) == (_MTCTR_R11, _BCTR):  # lwz r11, n(r30)
        return Stub(12, None if got is None else got + signed(first, 16))
    if second >> 16 != 0x816B or (third, fourth) != (_MTCTR_R11, _BCTR):  # lwz r11, n(r11)
        return None
    offset = (first << 16) + signed(second, 16)
    if first >> 16 == 0x3D60:  # lis r11
        return Stub(16, offset & arch.address_mask)
    if first >> 16 == 0x3D7E:  # addis r11, r30
        return Stub(16, None if got is None else got + offset & arch.address_mask)
    return None


def _decode_stub_64(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    words = arch.instruction_words(code)
    at = int(words[0] in _SAVES_TOC)
    if words[at] >> 18 == 0x104 and words[at + 1] >> 16 == 0xE580:  # pld r12, n(pc)
        slot = address + 4 * at + signed(words[at] << 16 | words[at + 1] & 0xFFFF, 34)
        at += 1
    elif words[:4] == _READS_PC and (words[4] >> 16, words[5] >> 16) == (0x3D8B, 0xE98C):
        slot, at = address + 8 + (signed(words[4], 16) << 16) + signed(words[5], 16), 5
    elif got is None:
        return None
    elif words[at] >> 16 == 0x3D82 and words[at + 2 : at + 6] == _CALLS_DESCRIPTOR:  # mold's
        return Stub(4 * at + 24, got + (signed(words[at], 16) << 16) + signed(words[at + 1], 16))
    elif words[at] >> 16 == 0xE982:  # ld r12, n(r2)
        slot = got + signed(words[at], 16)
    elif words[at] >> 16 in (0x3D62, 0x3D82) and words[at + 1] >> 16 in (0xE98B, 0xE98C):
        slot = got + (signed(words[at], 16) << 16) + signed(words[at + 1], 16)  # addis; ld r12
        at += 1
    else:
        return None
    if _MTCTR_R12 not in words[at + 1 : at + 3]:
        return None
    for count, word in enumerate(words[at + 1 :], at + 2):
        if word in (_BCTR, _BNECTR):  # ELFv1 branches to the lazy binder while the slot is empty
            return Stub(4 * count + 4 * (word == _BNECTR), slot)
        loads_descriptor = word >> 21 & 31 in (0, 2, 11, 12) or word == _CMPLDI_R2
        if word != _MTCTR_R12 and not (arch.abi.descriptors and loads_descriptor):
            break
    return None


def _trailer(arch: Arch, code: bytes) -> int:
    """A traceback table, or the reload of the TOC pointer after a call that never returns.

    A table opens with a zero word and eight bytes of flags. Its later words, and above all the
    function's name, can be read as instructions that run on into the next function.
    """
    if (first := int.from_bytes(code[:4], arch.order)) or len(code) < 12:
        return 4 * (first in _RESTORES_TOC)
    # glibc's assembly writes the flags as one number, which little-endian order reverses.
    flags = code[11:3:-1] if arch.order == "little" and not any(code[4:8]) else code[4:12]
    version, language, kinds, features, _, _, fixed, floating = flags
    if version or language > _LAST_LANGUAGE or not any(flags[:4]):
        return 0
    size = 12 + 4 * bool(fixed or floating >> 1) + 4 * bool(kinds & _HAS_OFFSET)
    if not features & _HAS_NAME:
        # Only if the first word of its flags is no instruction, in either byte order.
        return 12 * (features < 4 and any(code[4:8]))
    length = int.from_bytes(code[size : size + 2], arch.order)
    is_name = re.fullmatch(rb"[\w.$]+", code[size + 2 : size + 2 + length])
    return size + (2 + length + 3 & -4) if is_name else 0


def _stub_jump(order: ByteOrder) -> bytes:
    return b"|".join(map(re.escape, encoded(order, _BCTR, _BNECTR)))


@cache
def _decoder(arch: Arch) -> "InstructionDecoder":
    from unspool.arch.powerpc_patterns import decoder

    return decoder(arch)


def _notation(arch: Arch, mode: int) -> "Notation":
    from unspool.arch.powerpc_notation import notation

    return notation(arch, mode)


def _calls_next(arch: Arch, before: bytes, after: bytes) -> bool:
    """A prologue opens with `mflr r0`, `stwu r1` or `stdu r1`; a read of the pc, with `mflr rN`."""
    first = arch.instruction_words(after)[0]
    return first == 0x7C0802A6 or first >> 16 in (0x9421, 0xF821)


def _system_calls(order: ByteOrder) -> SystemCalls:
    """`sc` or `scv 0`."""
    pattern = rb"\x44\x00\x00[\x01\x02]" if order == "big" else rb"[\x01\x02]\x00\x00\x44"
    return SystemCalls(
        instruction=pattern,
        number="r0",
        first_argument=("r3", "orig_r3"),
        second_argument="r4",
        result="r3",
        clones=(120, 435),
        exits=(1, 234),
    )


def _replaces_sp(order: ByteOrder) -> tuple[tuple[bytes, ...], ...]:
    """`lwz r1` or `ld r1`, but not from the back chain; `add r1,r1,rN`; `mr r1` or `xor r1`."""
    into_r1 = rb"[\x01\x21\x41\x61\x81\xa1\xc1\xe1]"
    forms = (
        (rb"[\x80\xe8]", rb"[\x22-\x3f]", b".", b"."),
        (rb"\x7c", rb"\x21", b".", rb"\x14"),
        (rb"[\x7c-\x7f]", into_r1, b".", rb"\x78"),
    )
    return tuple(form if order == "big" else form[::-1] for form in forms)


def _instruction_set(order: ByteOrder) -> InstructionSet:
    return InstructionSet(
        registers=(*_GENERAL, "lr", "ctr", "pc"),
        code_order=order,
        alignment=4,
        notation=_notation,
        decoder=_decoder,
        branches=PowerpcSearch,
        calls_before=powerpc_calls_before,
        replaces_sp=_replaces_sp(order),
        switch=word_table,
        calls_next=_calls_next,
    )


_GENERAL = numbered("r", 0, 31)
_PT_REGS = (*_GENERAL, "pc", "msr", "orig_r3", "ctr", "lr")
_IN_MINIDUMP = ("pc", "msr", *_GENERAL, "cr", "xer", "lr", "ctr")
_SPECIAL = {65: "lr", 108: "lr", 66: "ctr", 109: "ctr", 67: "pc"}  # 67 in the vDSO alone

PPC32 = Arch(
    name="ppc32",
    elf_machine=20,
    word=4,
    order="big",
    isa=_instruction_set("big"),
    abi=Abi(
        stack_pointer="r1",
        link_register="lr",
        callee_saved=numbered("r", 14, 31),
        frame_records=(FrameRecord("r31", 0, None, 0),),
        link_copy="r0",
        back_chain=True,
        return_slot=4,
        dwarf_numbers=dict(enumerate(_GENERAL)) | _SPECIAL,
        # f0 to f31, cr, and v0 to v30 as compilers number them. By the ABI's own numbers, from
        # 1124 on, gdb takes them for the general registers if a target has no vector unit.
        other_dwarf_numbers=(*range(32, 65), *range(77, 108)),
        soft_float=rb"gnu\0\x01....\x04[\x02\x06\x0a\x0e]",  # it does the same with f0 to f31
        renumbered=range(66, 128),
        arguments=numbered("r", 3, 5),
        result="r3",
        start_table=StartTable("r8", "r9"),
        decode_stub=_decode_stub_32,
        stub_alignment=4,
        slot_relocations=SlotRelocations(jump_slot=21, glob_dat=20, irelative=248),
        stubs_in_text=_stub_jump("big"),
        veneer=_THUNK_32,
        entry_prefix=powerpc_entry_prefix,
        helper_length=28,  # _savegpr0_14 and its kin
    ),
    platform=Platform(
        kernels="ppc.*|powerpc.*",
        chain_link="beside",
        system_calls=_system_calls("big"),
        perf_numbers=dict(enumerate(_PT_REGS)),
        core_registers=(*_PT_REGS, "xer", "cr"),
        minidump=MinidumpContext((3,), 4, _IN_MINIDUMP),
        breakpad=BreakpadNames("ppc"),
        aliases={"nip": "pc"},
        perf_masks=(0x1FFFFFFFFFFF, 0xFFFFFFFFFFF, 0x7FFFFFFFFFF),
        perf_event_open=319,
        plain_ioctl=1 << 29,
        trampolines=(
            Trampoline(encoded("big", _SIGRETURN, _SC), 119, 92, indirect=True),
            Trampoline(encoded("big", _RT_SIGRETURN, _SC), 172, 256, indirect=True),
        ),
        signal_context=_PT_REGS,
    ),
)


def _ppc64(name: str, order: ByteOrder, version: int) -> Arch:
    unmarked = 1 if order == "big" else 2  # the ABI of a file whose e_flags name none
    return replace(
        PPC32,
        name=name,
        elf_machine=21,
        word=8,
        order=order,
        isa=_instruction_set(order),
        abi=PPC32.abi._replace(
            return_slot=16,
            decode_stub=_decode_stub_64,
            stubs_in_text=_stub_jump(order),
            got_pointer=((".got", 0x8000),),
            global_pointer="r2",
            veneer=None,
            trailer=_trailer,
            glink_tag=0x70000000,
            saves_below_sp=True,
            descriptors=version == 1,
            descriptor_register="r2" if version == 1 else None,
            entry_address="r12" if version == 2 else None,
            go=GoHabits("r30", injected=32),
        ),
        platform=PPC32.platform._replace(
            kernels="ppc64.*|powerpc.*",
            trampolines=(
                Trampoline(
                    encoded(order, _POP_128, _RT_SIGRETURN, _SC), 172, 352, True, first_pops=128
                ),
                Trampoline(encoded(order, _RT_SIGRETURN, _SC), 172, 368, True),  # qemu-user's
            ),
            system_calls=_system_calls(order),
            minidump=MinidumpContext((0x8002,), 8, _IN_MINIDUMP),
            breakpad=BreakpadNames("ppc64"),
        ),
        elf_abi=lambda flags: (flags & 3 or unmarked) == version,
    )


ARCHES = (
    PPC32,
    _ppc64("ppc64", "big", 1),
    _ppc64("ppc64-elfv2", "big", 2),
    _ppc64("ppc64le", "little", 2),
    _ppc64("ppc64le-elfv1", "little", 1),
)
