"""AArch64: the AAPCS64 and Linux's arch/arm64."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from unspool.arch.branches import Aarch64Search, aarch64_calls_before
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
    numbered,
    signed,
)
from unspool.arch.runtimes import GoHabits, JitHabits, PythonTrampoline

if TYPE_CHECKING:
    from unspool.arch.effects import InstructionDecoder
    from unspool.arch.notation import Notation
_BTI_C, _BR_X17, _SVC = 0xD503245F, 0xD61F0220, 0xD4000001
# mov sp, xN, other than x29; add sp, sp, xN
_REPLACES_SP = (
    (rb"[\x1f\x3f\x5f\x7f\x9f\xdf\xff]", rb"[\0-\3]", rb"\0", rb"\x91"),
    (rb"\xbf", rb"[\0-\2]", rb"\0", rb"\x91"),
    (rb"\xff", rb"\x63", rb"[\x20-\x3f]", rb"\x8b"),
)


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


def _notation(arch: Arch, mode: int) -> "Notation":
    from unspool.arch.aarch64_notation import notation

    return notation(arch, mode)


@cache
def _decoder(arch: Arch) -> "InstructionDecoder":
    from unspool.arch.aarch64_patterns import decoder

    return decoder(arch)


_REGISTERS = (*numbered("x", 0, 30), "sp", "pc")

AARCH64 = Arch(
    name="aarch64",
    elf_machine=183,
    word=8,
    order="little",
    isa=InstructionSet(
        registers=_REGISTERS,
        code_order="little",
        alignment=4,
        notation=_notation,
        decoder=_decoder,
        branches=Aarch64Search,
        calls_before=aarch64_calls_before,
        replaces_sp=_REPLACES_SP,
    ),
    abi=Abi(
        stack_pointer="sp",
        link_register="x30",
        callee_saved=numbered("x", 19, 29),
        frame_records=(FrameRecord("x29", 0, 8, 16),),
        return_slot=None,
        dwarf_numbers=dict(enumerate(_REGISTERS)),
        other_dwarf_numbers=tuple(range(64, 96)),  # v0 to v31
        arguments=numbered("x", 0, 2),
        result="x0",
        decode_stub=_decode_stub,
        stub_alignment=4,
        slot_relocations=SlotRelocations(jump_slot=1026, glob_dat=1025, irelative=1032),
        veneer=rb"...[\x90\xb0\xd0\xf0]\x10..\x91\x00\x02\x1f\xd6",  # adrp x16; add x16; br x16
        # paciasp, pacibsp, autiasp and autibsp; retaa and retab
        signing=rb"[\x3f\x7f\xbf\xff]\x23\x03\xd5|\xff[\x0b\x0f]\x5f\xd6",
        go=GoHabits("x28", injected=16, saved_pointer=-8),
        jit=JitHabits(
            # mov x29, sp
            prologue=rb"((?:....){0,16}?\xfd)\x03\x00\x91",
            # ldp x29, x30, [sp], #n; then as far as a ret
            epilogue=rb"\xfd[\x7b\xfb][\xc0-\xdf]\xa8((?:....){0,12}?\xc0)\x03\x5f\xd6",
            trampolines={  # plain, after a bti, and between paciasp and autiasp
                20: PythonTrampoline(range(4, 16), saves_pointer=True),
                24: PythonTrampoline(range(8, 20), saves_pointer=True),
                28: PythonTrampoline(range(8, 20), saves_pointer=True),
            },
        ),
    ),
    platform=Platform(
        kernels="aarch64.*|arm64|armv8.*",
        system_calls=SystemCalls(
            instruction=rb"\x01\x00\x00\xd4",
            number="x8",
            first_argument=("x0",),
            second_argument="x1",
            result="x0",
            clones=(220, 435),
            exits=(93, 94),
        ),
        perf_numbers=dict(enumerate(_REGISTERS)),
        core_registers=(*_REGISTERS, "pstate"),
        minidump=MinidumpContext((12, 0x8003), 8, _REGISTERS),
        breakpad=BreakpadNames("arm64"),
        aliases={},
        perf_masks=(0x1FFFFFFFF, 0x4001FFFFFFFF),
        perf_event_open=241,
        sysprof_masks=(0x1FFF81FFF,),
        trampolines=(Trampoline(encoded("little", 0xD2801168, _SVC), 139, 312),),
        signal_context=_REGISTERS,
    ),
)

ARCHES = (AARCH64, replace(AARCH64, name="aarch64_be", order="big"))
