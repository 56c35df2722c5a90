"""A program in assembly whose stack can be written down: root calls middle, which calls leaf.

Each function that `framed NAME, CALLEE` makes has a frame of FRAME bytes, with the return address
in its last word, and the label NAME_return after its call. `bare` has no frame. `marks` is an
outermost function of calls, MARK bytes apart, so that a return address tells where it was read.
"""

from pathlib import Path
from typing import NamedTuple

from benchmarks.referee import ARCHES

from .command import Stack
from .perfdata import PerfData
from .programs import Program, assemble

FRAME, MARK, MARKS = 32, 16, 200
JUNK = 0x5A5A5A58  # an address at which nothing is mapped


class Dialect(NamedTuple):
    sp: int  # DWARF's numbers
    return_column: int
    call: str
    prologue: str
    trap: str


_ARM = Dialect(13, 14, "bl", "sub sp, #32; str lr, [sp, #28]", "udf #0")
_PPC64 = Dialect(1, 65, "bl", "mflr 0; addi 1, 1, -32; std 0, 24(1)", "trap")
_O32 = Dialect(29, 31, "bal", "addiu $sp, -32; sw $ra, 28($sp)", "break")
DIALECTS = {
    "x86_64": Dialect(7, 16, "call", "sub $24, %rsp", "ud2"),
    "i386": Dialect(4, 8, "call", "sub $28, %esp", "ud2"),
    "arm": _ARM,
    "thumb": _ARM,
    "aarch64": Dialect(31, 30, "bl", "sub sp, sp, #32; str x30, [sp, #24]", "brk #0"),
    "ppc32": Dialect(1, 65, "bl", "mflr 0; addi 1, 1, -32; stw 0, 28(1)", "trap"),
    "ppc64": _PPC64,
    "ppc64le": _PPC64,
    "riscv64": Dialect(2, 1, "jal", "addi sp, sp, -32; sd ra, 24(sp)", "ebreak"),
    "riscv32": Dialect(2, 1, "jal", "addi sp, sp, -32; sw ra, 28(sp)", "ebreak"),
    # The assembler puts a nop in each delay slot.
    "mips": _O32,
    "mipsel": _O32,
    "mips16": Dialect(29, 31, "jal", "save 32, $ra", "break"),
    "mips64el": Dialect(29, 31, "bal", "daddiu $sp, -32; sd $ra, 24($sp)", "break"),
}
JUMPS = {"x86": "jmp", "arm": "b", "aarch64": "b", "ppc": "b", "riscv": "j", "mips": "b"}
RETURNS = dict.fromkeys(JUMPS, "ret") | {"arm": "bx lr", "ppc": "blr", "mips": "jr $ra"}


def chain(row: str, folder: Path, more: str = "", flags: str = "", *, first: str = "") -> Program:
    """`first` and `more` are assembly to put before and after the usual functions."""
    sp, return_column, call, prologue, trap = DIALECTS[row]
    source = f"""
        {".option norelax" if row.startswith("riscv") else ""}
        {first}
        .macro framed name, callee
            .hidden \\name; func \\name; .cfi_startproc
            {prologue}; .cfi_def_cfa {sp}, {FRAME}; .cfi_offset {return_column}, -{ARCHES[row].word}
            {call} \\callee
            \\name\\()_return: nop; {trap}
            .cfi_endproc; endfunc \\name
        .endm
        func root; .cfi_startproc; .cfi_undefined {return_column}
            {call} middle
            root_return: nop; {trap}
        .cfi_endproc; endfunc root
        framed middle, leaf
        framed leaf, bare
        .hidden bare; func bare; .cfi_startproc; nop; {trap}; .cfi_endproc; endfunc bare
        .balign {MARK}
        func marks; .cfi_startproc; .cfi_undefined {return_column}
            {call} bare
            mark: .rept {MARKS}; .balign {MARK}; {call} bare; .endr; {trap}
        .cfi_endproc; endfunc marks
        {more}
    """
    return assemble(row, folder, source, flags)


def frames(program: Program, *callers: str) -> bytes:
    """The frames of `framed` functions that return to these, innermost first."""
    words = ARCHES[program.row].words
    padding = [JUNK] * (FRAME // ARCHES[program.row].word - 1)
    return b"".join(words(*padding, program.pointer(f"{name}_return")) for name in callers)


def just_called(program: Program, caller: str) -> tuple[bytes, dict[str, int]]:
    """What a call from `caller` leaves on the stack and in the registers."""
    arch, address = ARCHES[program.row], program.pointer(f"{caller}_return")
    return (b"", {"link": address}) if arch.link else (arch.words(address), {})


def marks(program: Program, count: int = MARKS) -> list[int]:
    """Distinct return addresses, each of an outermost frame."""
    return [program.pointer("mark") + MARK * n for n in range(count)]


def returns(program: Program, *names: str) -> list[int]:
    return [program[f"{name}_return"] for name in names]


def in_leaf(program: Program) -> PerfData:
    """A recording of one sample, whose stack is leaf, middle, root."""
    recording = PerfData.of(program)
    recording.sample(program["leaf_return"], frames(program, "middle", "root"))
    return recording


def is_whole(program: Program, stack: Stack) -> bool:
    """Whether it is the stack of `in_leaf`."""
    expected = returns(program, "leaf", "middle", "root")
    return (stack.addresses, stack["end"]) == (expected, "outermost")
