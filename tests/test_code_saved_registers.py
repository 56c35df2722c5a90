"""A table from the code says where each callee-saved register is, at every instruction."""

from bisect import bisect_right
from collections import Counter
from pathlib import Path

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from tests.support import assemble, library
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import CFA, Location, Place

_ARGS_SIZE = 0x2E  # changes no row, and pyelftools refuses it
_EVERY = 9  # function


def _opened(path: Path) -> AnalysedBinary:
    elf = ElfFile.open(path)
    return AnalysedBinary(elf, elf.arch)


def _stated_rows(path: Path):
    with path.open("rb") as file:
        entries = ELFFile(file).get_dwarf_info(follow_links=False).EH_CFI_entries()
    for fde in [each for each in entries if isinstance(each, FDE)][::_EVERY]:
        fde.instructions = [i for i in fde.instructions if i.opcode != _ARGS_SIZE]
        yield fde["initial_location"], fde.get_decoded().table


@pytest.mark.parametrize(
    "row", ["x86_64", "i386", "aarch64", "ppc32", "ppc64le", "riscv64", "mips64el"]
)
@pytest.mark.rows_take_turns(2)
def test_they_are_where_the_compiler_says_at_each_call(row: str) -> None:
    binary, counts = _opened(library(row, "libc.so.6")), Counter()
    arch = binary.arch
    columns = {slot: n for n, slot in arch.dwarf_slots.items() if slot in arch.preserved}
    for start, rows in _stated_rows(binary.elf.path):
        found, pcs = binary.analysis.find(Place(start, interrupted=True)), [r["pc"] for r in rows]
        for resume, ours in found.calls() if found and rows else ():
            stated = rows[bisect_right(pcs, resume - 1) - 1]
            saved = dict(ours.rules[0].saved) if ours.rules else {}
            for slot, column in columns.items():
                if column in stated and stated[column].type == "OFFSET":
                    counts[saved.get(slot) == Location(CFA, stated[column].arg, load=True)] += 1
    assert counts[True] > 1000
    assert counts[False] <= counts[True] // 200


# Each saves a register, makes some store, and then changes the register.
_X86 = "sub $32,%rsp; mov %rbx,16(%rsp); {}; xor %ebx,%ebx; here: add $32,%rsp; ret", "rbx"
_ARM = "sub sp,#32; str r4,[sp,#16]; {}; mov r4,#0; here: add sp,#32; bx lr", "r4"
_A64 = "sub sp,sp,32; str x19,[sp,16]; {}; mov x19,0; here: add sp,sp,32; ret", "x19"
_PPC = "addi 1,1,-32; stw 30,16(1); {}; li 30,0; here: addi 1,1,32; blr", "r30"
_RISCV = "addi sp,sp,-32; sd s1,16(sp); {}; li s1,0; here: addi sp,sp,32; ret", "s1"
_MIPS = "addiu $sp,-32; sw $s1,16($sp); {}; li $s1,0; here: addiu $sp,32; jr $ra", "s1"
# One store overwrites a part of the slot, and the other only what is just beside it.
_STORES = [
    ("x86_64", *_X86, "movb $0,23(%rsp)", "movb $0,24(%rsp)"),
    ("x86_64", *_X86, "movups %xmm0,1(%rsp)", "movups %xmm0,(%rsp)"),
    ("arm", *_ARM, "strh r0,[sp,#18]", "strh r0,[sp,#14]"),
    ("thumb", *_ARM, "vstr d0,[sp,#12]", "vstr d0,[sp,#8]"),
    ("aarch64", *_A64, "stp q0,q1,[sp]", "str q0,[sp]"),
    ("aarch64", *_A64, "strb w0,[sp,17]", "str w0,[sp,24]"),
    ("ppc32", *_PPC, "stfd 1,12(1)", "stfd 1,8(1)"),
    ("riscv64", *_RISCV, "sw a0,20(sp)", "fsd fa0,8(sp)"),
    ("mips", *_MIPS, "sb $a0,19($sp)", "sdc1 $f0,8($sp)"),
]


@pytest.mark.parametrize(("row", "frame", "register", "over", "beside"), _STORES)
def test_a_store_of_any_width_destroys_a_slot(row, frame, register, over, beside, tmp_path) -> None:
    found = {}
    for name, store in ("over", over), ("beside", beside):
        source = f"func f; {frame.format(store)}; endfunc f"
        program = assemble(row, tmp_path, source, name=f"{name}.S")
        binary = _opened(program.file)
        found[name] = next(binary.analysis.rules(Place(program["here"], interrupted=True)))
    slot = binary.arch.slots[register]
    assert found["over"].lost == 1 << slot
    below_cfa = 16 + (0 if binary.arch.links else binary.arch.word)
    assert dict(found["beside"].saved)[slot] == Location(CFA, -below_cfa, load=True)


_PARTS = {
    "a landing pad has all that its function ever saves": (
        "aarch64",
        """func f; stp x29, x30, [sp, -32]!; bl g; bl g; cbz x0, 1f; ldp x29, x30, [sp], 32; ret
        1:  str x19, [sp, 16]; mov x19, x0; bl g; ldr x19, [sp, 16]; ldp x29, x30, [sp], 32; ret
            mov x19, x0; here: bl abort; endfunc f; func g; ret; endfunc g
        func abort; b abort; endfunc abort""",
        ("x19", -16),
    ),
    "a landing pad saves what was not saved yet": (
        "aarch64",
        """func f; stp x29, x30, [sp, -32]!; str x19, [sp, 16]; bl g; ldr x19, [sp, 16]
            ldp x29, x30, [sp], 32; ret
            str x19, [sp, 16]; mov x19, x0; here: bl abort; endfunc f; func g; ret; endfunc g
        func abort; b abort; endfunc abort""",
        ("x19", -16),
    ),
    "a path falls out of a call that never returns": (
        "aarch64",
        """func f; stp x29, x30, [sp, -32]!; cbz x0, 1f
            str x19, [sp, 16]; mov x19, x0; bl fails; mov x0, 1
        1:  here: ldp x29, x30, [sp], 32; ret; endfunc f
        func fails; brk 0; endfunc fails""",
        ("x19", None),
    ),
    "a case leaves for a function that nothing calls": (
        "x86_64",
        """f: push %rbx; push %r12; jmp *%rax
        here: pop %r12; pop %rbx; jmp g
        g:  push %r12; pop %r12; ret""",
        ("r12", -24),
    ),
    "a later copy is not where it was saved": (
        "aarch64",
        """func f; stp x29, x30, [sp, -48]!; str x19, [sp, 16]; str x19, [sp, 32]; mov x19, x0
        here: bl f; ldr x19, [sp, 16]; ldp x29, x30, [sp], 48; ret; endfunc f""",
        ("x19", -32),
    ),
    "zeros between sections are no code": (
        "x86_64",
        "f: ret; .zero 7; push %rbx; xor %ebx, %ebx; here: pop %rbx; ret",
        ("rbx", -16),
    ),
    "a traceback table is no code": (
        "ppc64le",
        """f: blr; .long 0; .byte 0, 12, 0x20, 0x40, 0, 0, 0, 0; .long 4; .short 6; .ascii "aa__mm"
        here: blr""",
        ("r31", None),
    ),
}


@pytest.mark.parametrize("name", _PARTS)
def test_in_code_that_misleads(name: str, tmp_path: Path) -> None:
    row, source, (register, offset) = _PARTS[name]
    program = assemble(row, tmp_path, source)
    binary = _opened(program.file)
    rule = binary.analysis.find(Place(program["here"], interrupted=True)).row.rules[0]
    expected = offset and Location(CFA, offset, load=True)
    assert (dict(rule.saved).get(binary.arch.slots[register]), rule.lost) == (expected, 0)
