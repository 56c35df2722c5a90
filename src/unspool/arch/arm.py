"""32-bit ARM and Thumb: the AAPCS, the EHABI and Linux's arch/arm."""

from collections.abc import Iterator
from dataclasses import replace

from unspool.arch.arm_decoding import GENERAL, INSTRUCTION_SET
from unspool.arch.model import (
    Abi,
    Arch,
    BreakpadNames,
    FrameRecord,
    HelperPage,
    KernelHelper,
    MinidumpContext,
    Platform,
    Push,
    SlotRelocations,
    Stub,
    SystemCalls,
    Trampoline,
    encoded,
    numbered,
)
from unspool.arch.runtimes import GoHabits

_BX_PC = 0x4778
_FAR_JUMP = (
    rb"\x04\xf0\x1f\xe5"  # ldr pc, [pc, #-4]
    rb"|[\x00\x04]\xc0\x9f\xe5(\x0c\xc0\x8f\xe0|\x0f\xc0\x8c\xe0)?"  # ldr ip; add the pc
    rb"(\x1c\xff\x2f\xe1|\x0c\xf0\x8f\xe0|\x0f\xf0\x8c\xe0)"  # bx ip, or add it to the pc
)
_FROM_THUMB = rb"(\x78\x47..|\xfc\x46\x60\x47)"  # bx pc; or mold's mov ip, pc and bx ip
_VENEER = rb"%b(...\xea|%b)|%b" % (_FROM_THUMB, _FAR_JUMP, _FAR_JUMP)


def _immediate(word: int) -> int:
    value, rotation = word & 0xFF, word >> 7 & 30
    return (value >> rotation | value << 32 - rotation) & 0xFFFFFFFF


def _decode_stub(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    words = arch.instruction_words(code)
    at = int(words[0] & 0xFFFF == _BX_PC)  # the entry for callers in Thumb
    slot = address + 4 * at + 8
    if words[at : at + 3] == (0xE59FC004, 0xE08CC00F, 0xE59CF000):  # ldr ip; add ip, pc; ldr pc
        literal = int.from_bytes(code[4 * at + 12 : 4 * at + 16], arch.order)
        return Stub(4 * at + 16, slot + 4 + literal & arch.address_mask)
    if words[at] >> 12 != 0xE28FC:  # add ip, pc, #n
        return None
    slot += _immediate(words[at])
    for count, word in enumerate(words[at + 1 : at + 4], at + 2):
        if word >> 12 == 0xE5BCF:  # ldr pc, [ip, #n]!
            return Stub(4 * count, slot + (word & 0xFFF) & arch.address_mask)
        if word >> 12 != 0xE28CC:  # add ip, ip, #n
            break
        slot += _immediate(word)
    return None


def _trampolines(number: int, context: int) -> Iterator[Trampoline]:
    """`mov r7, #number; svc`, as the C libraries, ARM's kernel and AArch64's spell it."""
    for svc in (0xEF000000, 0xEF900000 | number, 0xEF000000 | number):
        yield Trampoline(encoded("little", 0xE3A07000 | number, svc), number, context)
    short, wide = bytes([number, 0x27]), bytes([0x4F, 0xF0, number, 0x07])
    for mov, operand in ((short, 0), (wide, 0), (short, number)):
        yield Trampoline((mov, bytes([operand, 0xDF])), number, context)


# As in Linux's arch/arm/kernel/entry-armv.S. A program for ARMv5 calls these for each atomic
# operation and each thread-local variable.
_HELPER_PAGE = HelperPage(
    "[vectors]",
    helpers=(
        KernelHelper(
            "__kuser_cmpxchg64",
            0xFFFF_0F60,
            0xFFFF_0FA0,
            pushes=(
                Push(("r4", "r5", "r6", "lr"), popped_at=0xFFFF_0F80),  # before ARMv6K
                Push(("r4", "r5", "r6", "r7"), popped_at=0xFFFF_0F90),
            ),
        ),
        KernelHelper("__kuser_memory_barrier", 0xFFFF_0FA0, 0xFFFF_0FC0),
        KernelHelper("__kuser_cmpxchg", 0xFFFF_0FC0, 0xFFFF_0FE0),
        KernelHelper("__kuser_get_tls", 0xFFFF_0FE0, 0xFFFF_0FF0),
    ),
)

ARM = Arch(
    name="arm",
    elf_machine=40,
    word=4,
    order="little",
    isa=INSTRUCTION_SET,
    abi=Abi(
        stack_pointer="sp",
        link_register="lr",
        callee_saved=numbered("r", 4, 11),
        frame_records=(
            FrameRecord("r11", -4, 0, 4),  # GCC
            FrameRecord("r11", 0, 4, 8),  # clang
            FrameRecord("r7", 0, 4, 8),  # clang, in Thumb; GCC's r7 points below the locals
            FrameRecord("r11", -12, -4, 4),  # APCS
            FrameRecord("r11", 0, None, 4),
        ),
        return_slot=-4,
        dwarf_numbers=dict(enumerate(GENERAL)),
        other_dwarf_numbers=(*range(64, 96), *range(256, 288)),  # s0 to s31, and d0 to d31
        arguments=numbered("r", 0, 2),
        result="r0",
        after_division_raises=rb"\x02\xbd|\x02\x80\xbd\xe8",  # pop {r1, pc}
        decode_stub=_decode_stub,
        stub_alignment=4,
        slot_relocations=SlotRelocations(jump_slot=22, glob_dat=21, irelative=160),
        veneer=_VENEER,
        exception_index=0x70000001,
        go=GoHabits("r10", injected=4),
    ),
    platform=Platform(
        kernels="arm.*|aarch64.*",
        system_calls=SystemCalls(
            instruction=rb"\x00\x00\x00\xef|\x00\xdf",
            number="r7",
            first_argument=("r0",),
            second_argument="r1",
            result="r0",
            clones=(120, 435),
            exits=(1, 248),
        ),
        perf_numbers=dict(enumerate(GENERAL)) | {30: "lr", 31: "sp", 32: "pc"},  # AArch64's too
        core_registers=(*GENERAL, "cpsr"),
        minidump=MinidumpContext((5,), 4, (*GENERAL, "cpsr")),
        breakpad=BreakpadNames("arm"),
        aliases={"ip": "r12", "r13": "sp", "r14": "lr", "r15": "pc"},
        perf_masks=(0xFFFF, 0x1FFFFFFFF),
        perf_event_open=364,
        sysprof_masks=(0xFFFF, 0x1FFF81FFF),
        libc_has_trampolines=True,
        helper_page=_HELPER_PAGE,
        trampolines=(*_trampolines(119, 32), *_trampolines(173, 160)),
        signal_context=(*GENERAL, "cpsr"),
    ),
)

ARCHES = (ARM, replace(ARM, name="armeb", order="big"))
