"""x86_64 and i386: the System V psABIs and Linux's arch/x86."""

import re
from functools import cache, partial
from typing import TYPE_CHECKING

from unspool.arch.branches import X86Search, x86_calls_before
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
    names,
    numbered,
)
from unspool.arch.runtimes import GoHabits, JitHabits, PythonTrampoline

if TYPE_CHECKING:
    from unspool.arch.notation import Notation
    from unspool.arch.x86_decoder import X86Decoder

# An optional endbr, mold's index load and bnd; a jump through the slot; a lazy entry's push.
_STUB = re.compile(
    rb"(\xf3\x0f\x1e[\xfa\xfb])?(\x41\xbb....|\xb9....)?\xf2?\xff([\x25\xa3])(....)(\x68)?", re.S
)
_PUSHES_INDEX = re.compile(rb"(\xf3\x0f\x1e[\xfa\xfb])?(\x41\x53|\x51)")  # as mold's header does

# endbr; a push of a register; or sub $n from the stack pointer.
_PROLOGUE = re.compile(rb"\xf3\x0f\x1e|\x41?[\x50-\x57]|\x48?[\x81\x83]\xec")
# The first bytes of `movl $0,-0x18(%reg)`, whose last five are those of a call to the next byte.
_STORES_ZERO = re.compile(rb"\xc7([\x40-\x47]|\x44.)\xe8\0{4}\Z", re.S)
# mov to the stack pointer: from memory, or from a register other than the frame pointer.
_LOADS_SP = rb"\x8b", rb"[\x20-\x27\x60-\x67\xa0-\xa7]"
_MOVES_SP = rb"\x89", rb"[\xc4\xcc\xd4\xdc\xf4\xfc]"
_REPLACES_SP: dict[int, tuple[tuple[bytes, ...], ...]] = {  # by word size
    4: (_LOADS_SP, _MOVES_SP),
    8: ((rb"[\x48\x49]", *_LOADS_SP), (rb"[\x48\x4c]", *_MOVES_SP)),  # other prefixes name r12
}
# div or idiv, after any prefixes
_DIVISION = (
    rb"[\x26\x2e\x36\x3e\x40-\x4f\x64-\x67]*[\xf6\xf7][\x30-\x3f\x70-\x7f\xb0-\xbf\xf0-\xff]"
)
_SPECULATION_TRAP = rb"\xf3\x90\x0f\xae\xe8\xeb\xf9"  # pause; lfence; jmp back
# call; that trap, and padding; mov %reg,(%rsp); ret
_RETPOLINE = rb"\xe8.\0\0\0%b.{0,15}?[\x48\x4c]?\x89.\x24\xc3" % _SPECULATION_TRAP


@cache
def decoder(arch: Arch) -> "X86Decoder":
    from unspool.arch.x86_decoder import X86Decoder

    return X86Decoder(arch)


def _displacement(code: bytes) -> int:
    return int.from_bytes(code, "little", signed=True)


def _calls_next(arch: Arch, before: bytes, after: bytes) -> bool:
    return bool(_PROLOGUE.match(after)) and not _STORES_ZERO.search(before)


def _decode_stub(arch: Arch, code: bytes, address: int, got: int | None) -> Stub | None:
    match = _STUB.match(code)
    if not match:
        return None
    endbr, index, modrm, displacement, push = match.groups()
    implied = address + match.end(4) if arch.word == 8 else 0
    base = got if modrm == b"\xa3" else implied
    slot = None if base is None else base + _displacement(displacement) & arch.address_mask
    return Stub(16 if endbr or index or push else 8, slot)


def _zeros(arch: Arch, code: bytes) -> int:
    """Those between two sections. The last, read as an instruction, would take in true code."""
    return len(code) - len(code.lstrip(b"\0")) if code.startswith(b"\0\0") else 0


def _got_shift(header: bytes) -> int:
    """mold's ebx points at .got. Its header finds the second word of .got.plt with a lea."""
    match = _PUSHES_INDEX.match(header)
    lea = header[match.end() :][:6] if match else b""
    return 4 - _displacement(lea[2:]) if lea.startswith(b"\x8d\x8b") else 0


def _notation(arch: Arch, mode: int) -> "Notation":
    from unspool.arch.x86_notation import notation

    return notation(arch, mode)


def _instruction_set(registers: tuple[str, ...], word: int) -> InstructionSet:
    return InstructionSet(
        registers=registers,
        code_order="little",
        alignment=1,
        notation=_notation,
        decoder=decoder,
        branches=X86Search,
        calls_before=x86_calls_before,
        replaces_sp=_REPLACES_SP[word],
        calls_next=_calls_next,
        division=_DIVISION,
        landing=b"\xf3\x0f\x1e" + (b"\xfa" if word == 8 else b"\xfb"),  # endbr
    )


def _binder_pushed(word: int, header: bytes) -> int:
    return 0 if _PUSHES_INDEX.match(header) else word


def _code(*instructions: str) -> tuple[bytes, ...]:
    return tuple(map(bytes.fromhex, instructions))


_ENOSYS = -38  # the kernel puts it in place of any system call's number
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
    isa=_instruction_set(_REGISTERS_64, 8),
    abi=Abi(
        stack_pointer="rsp",
        link_register=None,
        callee_saved=names("rbx rbp r12 r13 r14 r15"),
        frame_records=(FrameRecord("rbp", 0, 8, 16),),
        records_mean_pointer=True,
        trailer=_zeros,
        return_slot=-8,
        dwarf_numbers=dict(enumerate(_REGISTERS_64)),
        other_dwarf_numbers=tuple(range(17, 49)),  # xmm0 to xmm15, st0 to st7, and mm0 to mm7
        arguments=names("rdi rsi rdx"),
        result="rax",
        decode_stub=_decode_stub,
        stub_alignment=8,
        slot_relocations=SlotRelocations(jump_slot=7, glob_dat=6, irelative=37),
        tables_are_exact=True,
        go=GoHabits("r14", saved_pointer=-16, from_cfa=True),
        jit=JitHabits(
            # push rbp; mov rbp, rsp
            prologue=rb"(.{0,48}?\x55\x48(?=\x89\xe5|\x8b\xec).)",
            # [mov rsp, rbp;] pop rbp, or leave; then as far as a ret
            epilogue=rb"(?:\x48\x8b\xe5\x5d|\x48\x89\xec\x5d|[\x5d\xc9](?=\xc3))(.{0,16}?[\xc2\xc3])",
            opening=24,
            trampolines={  # sub rsp, 8 or else push rbp; each also after an endbr64
                11: PythonTrampoline(range(4, 10), saves_pointer=False),
                15: PythonTrampoline(range(8, 14), saves_pointer=False),
                8: PythonTrampoline(range(1, 7), saves_pointer=True),
                12: PythonTrampoline(range(5, 11), saves_pointer=True),
            },
        ),
        retpoline=_RETPOLINE,
        speculation_trap=_SPECULATION_TRAP,
        binder_pushed=partial(_binder_pushed, 8),
    ),
    platform=Platform(
        kernels="x86_64|amd64",
        system_calls=SystemCalls(
            instruction=rb"\x0f\x05",
            number="rax",
            first_argument=("rdi",),
            second_argument="rsi",
            result="rax",
            clones=(56, 435),
            exits=(60, 231),
        ),
        perf_numbers=_PERF_64 | dict(enumerate(_HIGH, 16)),
        core_registers=names(
            "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax pc cs eflags rsp ss"
        ),
        minidump=MinidumpContext(
            (9,), 120, (*names("rax rcx rdx rbx rsp rbp rsi rdi"), *_HIGH, "pc")
        ),
        breakpad=BreakpadNames("x86_64", "$", "rip"),
        aliases={"rip": "pc"},
        perf_masks=(0xFF0FFF, 0xFF01FF),
        perf_event_open=298,
        sysprof_masks=(0xFF01FF,),
        libc_has_trampolines=True,
        trampolines=(
            Trampoline(_code("48c7c00f000000", "0f05"), _ENOSYS, 40),
            Trampoline(_code("b80f000000", "0f05"), _ENOSYS, 40),
        ),
        signal_context=(*_HIGH, *names("rdi rsi rbp rbx rdx rax rcx rsp pc")),
    ),
)

I386 = Arch(
    name="i386",
    elf_machine=3,
    word=4,
    order="little",
    isa=_instruction_set(_REGISTERS_32, 4),
    abi=Abi(
        stack_pointer="esp",
        link_register=None,
        callee_saved=names("ebx ebp esi edi"),
        frame_records=(FrameRecord("ebp", 0, 4, 8),),
        records_mean_pointer=True,
        trailer=_zeros,
        return_slot=-4,
        dwarf_numbers=dict(enumerate(_REGISTERS_32)),
        other_dwarf_numbers=(*range(11, 19), *range(21, 37)),  # st0 to st7; xmm0 to mm7
        arguments=(),
        result="eax",
        decode_stub=_decode_stub,
        stub_alignment=8,
        slot_relocations=SlotRelocations(jump_slot=7, glob_dat=6, irelative=42),
        got_pointer=((".got.plt", 0), (".got", 0)),
        got_shift=_got_shift,
        jit=JitHabits(
            prologue=rb"(.{0,48}?\x55(?=\x89\xe5|\x8b\xec).)",
            epilogue=rb"(?:\x8b\xe5\x5d|\x89\xec\x5d|[\x5d\xc9](?=\xc3))(.{0,16}?[\xc2\xc3])",
            opening=16,
        ),
        retpoline=_RETPOLINE,
        speculation_trap=_SPECULATION_TRAP,
        binder_pushed=partial(_binder_pushed, 4),
        helper_length=2,  # the thunks that read the pc
        callees_pop=True,
        widest_alignment=4,
    ),
    platform=Platform(
        kernels="i.86|x86.*|amd64",
        system_calls=SystemCalls(
            instruction=rb"\xcd\x80",
            number="eax",
            first_argument=("ebx",),
            second_argument="ecx",
            result="eax",
            clones=(120, 435),
            exits=(1, 252),
        ),
        perf_numbers=_PERF_32,
        core_registers=names(
            "ebx ecx edx esi edi ebp eax ds es fs gs orig_eax pc cs eflags esp ss"
        ),
        minidump=MinidumpContext((0,), 156, names("edi esi ebx edx ecx eax ebp pc cs eflags esp")),
        breakpad=BreakpadNames("x86", "$", "eip"),
        aliases={"eip": "pc"},
        perf_masks=(0xFFFF, 0xFF0FFF, 0x1FF),
        perf_event_open=336,
        sysprof_masks=(0x1FF, 0xFF01FF),
        libc_has_trampolines=True,
        trampolines=(
            Trampoline(_code("58", "b877000000", "cd80"), _ENOSYS, 4, first_pops=4),
            Trampoline(_code("b8ad000000", "cd80"), _ENOSYS, 160),
        ),
        signal_context=names("gs fs es ds edi esi ebp esp ebx edx ecx eax trapno err pc"),
    ),
)

ARCHES = (X86_64, I386)
