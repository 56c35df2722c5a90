"""Instructions whose effects SLEIGH does not tell, against the manuals; and the notation itself."""

from pathlib import Path

import pytest

from tests.support import binutil, output
from tests.support.encodings import arch_of, decoded
from unspool.arch import Arch
from unspool.arch.instruction import Expression, Flow, Instruction, Operation
from unspool.arch.patterns import PatternTable, Register
from unspool.arch.semantics import matcher_for

_ADDRESS = 0x1000
_ASSEMBLER_OPTIONS = {
    "arm": "-march=armv8-a -mfpu=neon-fp-armv8",
    "thumb": "-march=armv8-a -mfpu=neon-fp-armv8 -mthumb",
    "aarch64": "-march=armv8.8-a+sve",
    "ppc64le": "-mpower10 -mregnames",
    "riscv64": "-march=rv64gcv_zba_zbb_zbs",
    "mips": "-mips32r5 -mdspr2 -mmsa -mfp64",
    "mips16": "-mips32r2 -mips16",
    "mips64el": "-march=octeon2",
}
# Each is at 0x1000. `[address]:size` is a store, and `?` a value that is not followed.
_CASES = {
    "arm": {
        "bl . + 0x100": "call 0x1100; lr = 0x1004",
        "blxne r3": "call r3; lr = 0x1004; if 1",
        ".inst 0xfb000002": "call 0x1013; lr = 0x1004",  # blx, to an odd halfword
        "mov lr, pc": "lr = 0x1008",
        "vpush {d8-d10}": "sp = sp-24; [new sp]:24 = ?",
        "vpopeq {d8}": "sp = sp+8; if 0",
        "vstr s0, [r11, #-8]": "[r11-8]:4 = ?",
        "vldr d0, [pc, #-16]": "literal 0xff8:8",
        "vmov r4, r5, d0": "r4 = ?; r5 = ?",
        "vmrs APSR_nzcv, fpscr": "",
        "vst1.8 {d0-d1}, [r4]!": "r4 = r4+16; [r4]:16 = ?",
        "vld3.16 {d0[1], d1[1], d2[1]}, [r4]!": "r4 = r4+6",
        "svc #0": "r0 = ?; system call",
        "udf #0": "stop",
        "nop": "idle",
        ".word 0": "stop; idle; if 0",
        ".word 0xffffff80": None,
    },
    "thumb": {
        "bl . - 0x100": "call 0xf01; lr = 0x1005",
        ".inst.w 0xf000e880": "call 0x1104; lr = 0x1005",  # blx
        "bx pc": "jump 0x1004",
        "mov lr, pc": "lr = 0x1005",
        ".inst.n 0xbf1c": "it 0x1c",  # itt ne
        "tbb [pc, r3]": "jump ?",
        "vstmia r0!, {d8-d15}": "r0 = r0+64; [r0]:64 = ?",
        "vldr s0, [pc, #8]": "literal 0x100c:4",
        "stmia sp!, {r4, r8}": "sp = sp+8; [sp]:4 = r4; [sp+4]:4 = r8",
        "svc #0": "r0 = ?; system call",
        "udf.w #0": "stop",
        "mov r8, r8": "idle",
        ".short 0": "idle",
        ".short 0xb700": None,
    },
    "aarch64": {
        "paciasp": "",
        "retaa": "return x30",
        "addvl sp, sp, #-2": "sp = ?",
        "cntd x19": "x19 = ?",
        "str z8, [sp]": "[sp]:16 = ?",
        "cpyfp [x0]!, [x1]!, x2!": "x0 = ?; x1 = ?; x2 = ?; [x0]:1 = ?",
        "stlrh w0, [x1]": "[x1]:2 = ?",
        "cmp sp, x12": "compares sp with x12",
        "svc #0": "x0 = ?; system call",
        "brk #1000": "stop",
        "nop": "idle",
        ".word 0": "stop; idle",
    },
    "ppc64le": {
        "bcl 20, 31, . + 4": "jump 0x1004; lr = 0x1004",
        "bl . + 4": "lr = 0x1004",
        "pld r12, 0x20000(0), 1": "r12 = [0x21000]; literal 0x21000:8",
        "paddi r1, r1, -70000, 0": "r1 = r1-70000",
        "pstd r31, 70000(r1), 0": "[r1+70000]:8 = r31",
        "stxv vs63, -16(r1)": "[r1-16]:16 = ?",
        "stvx v20, 0, r12": "[r12]:16 = ?",
        "hashst r0, -8(r1)": "[r1-8]:8 = ?",
        "vextublx r14, r3, v2": "r14 = ?",
        "sc": "r3 = ?; system call",
        "scv 0": "r3 = ?; lr = ?; ctr = ?; system call",
        "trap": "stop",
        "ori r2, r2, 0": "idle",
        ".long 0; .byte 0, 0, 0, 1, 128, 2, 0, 0": "stop; idle; 12 bytes",  # a traceback table
        ".long 0, 0; mflr r0": "stop; idle; 4 bytes",
    },
    "riscv64": {
        "c.jalr ra": "call ra; ra = 0x1002",
        "bseti t0, zero, 11": "t0 = 0x800",
        "andn s1, a0, a1": "s1 = ?",
        "fmv.x.d s1, fa0": "s1 = ?",
        "vsetvli s2, a0, e8, m1, ta, ma": "s2 = ?",
        "vs2r.v v2, (sp)": "[sp]:32 = ?",
        ".insn 2, 0x6081": "",  # c.sspush ra, where c.lui would have no immediate
        ".insn 2, 0x88c4": "[s1+1]:1 = ?",  # c.sb s1, 1(s1)
        "ecall": "a0 = ?; system call",
        "ebreak": "stop",
        "unimp": "stop; idle",
        "nop": "idle",
    },
    "mips": {
        ".word 0x74000500; move $4, $16": "call 0x1401; ra = 0x1008; a0 = s0; slot",  # jalx
        "beql $4, $5, . + 16; addiu $sp, 8": "jump 0x1010; sp = sp+8; annulled slot",
        "bc1tl . + 16; nop": "jump 0x1010; annulled slot",
        "bnz.v $w1, . + 16; nop": "jump 0x1010; slot",
        "bal . + 8; nop": "ra = 0x1008; slot",
        "jr $31; jr $31": None,
        "copy_s.w $16, $w1[2]": "s0 = ?",
        "st.d $w1, -16($sp)": "[sp-16]:16 = ?",
        "addv.w $w16, $w1, $w2": "",
        "extr.w $16, $ac1, 3": "s0 = ?",
        "mthi $4, $ac2": "",
        "lwx $16, $0($4)": "s0 = [a0]",
        "syscall": "v0 = ?; v1 = ?; a3 = ?; system call",
        "break": "stop",
        "teq $0, $0": "stop",
        "teq $4, $0, 7": "",
        "nop": "idle",
    },
    "mips16": {
        ".short 0x1c00, 0x0500; move $4, $16": "call 0x1400; ra = 0x1007; a0 = s0; slot",  # jalx
        "jrc $31": "return ra",
        "save $4, 0, $16": "[sp]:4 = a0; [sp-4]:4 = s0",
        "restore 128, $31": "ra = [sp+124]; sp = sp+128",
        "break": "stop",
    },
    "mips64el": {
        "bbit1 $4, 40, . + 16; daddiu $sp, 16": "jump 0x1010; sp = sp+16; slot",
        "seqi $16, $4, 3": "s0 = ?",
        "baddu $16, $4, $5": "s0 = ?",
        "laad $16, ($4), $5": "s0 = ?; [a0]:8 = ?",
        "saa $16, ($4)": "[a0]:4 = ?",
    },
}


def _value(arch: Arch, value: Expression | None) -> str:
    if value is None:
        return "?"
    if value.operation is Operation.CONSTANT:
        return hex(value.addend)
    if value.operation is Operation.LOAD:
        return f"[{_value(arch, value.left)}]"
    if value.operation is Operation.NEW_SP:
        return "new sp"
    assert value.operation is Operation.REGISTER
    return arch.isa.registers[value.slot] + f"{value.addend:+}" * bool(value.addend)


def _described(arch: Arch, it: Instruction, with_size: bool = False) -> str:
    names = arch.isa.registers
    parts = [
        it.flow is Flow.STOP and "stop",
        it.flow not in (Flow.NEXT, Flow.STOP)
        and f"{it.flow.name.lower()} {_value(arch, it.target)}",
        *(f"{names[write.slot]} = {_value(arch, write.value)}" for write in it.writes),
        *(f"[{_value(arch, s.address)}]:{s.size} = {_value(arch, s.value)}" for s in it.stores),
        *(f"literal {literal.address:#x}:{literal.size}" for literal in it.literals),
        it.compares_sp is not None and f"compares sp with {names[it.compares_sp]}",
        it.system_call and "system call",
        it.idle and "idle",
        it.predicate is not None and f"if {it.predicate}",
        it.predicates and f"it {it.predicates:#x}",
        it.delay_slot and "annulled " * it.annuls + "slot",
        with_size and f"{it.size} bytes",
    ]
    return "; ".join(filter(None, parts))


@pytest.mark.parametrize("row", _CASES)
def test_instructions_do_what_the_manual_says(row: str, tmp_path: Path) -> None:
    lines = (f".org {16 * n}; {line}\n" for n, line in enumerate(_CASES[row]))
    syntax = ".syntax unified\n" * (row in ("arm", "thumb"))
    syntax += ".set noreorder\n" * row.startswith("mips")
    (tmp_path / "code.s").write_text(syntax + "".join(lines))
    options = _ASSEMBLER_OPTIONS[row].split()
    output(binutil(row, "as"), *options, "code.s", "-o", "code.o", cwd=tmp_path)
    output(binutil(row, "objcopy"), "-Obinary", "-j.text", "code.o", "code", cwd=tmp_path)
    code, found = (tmp_path / "code").read_bytes(), {}
    for n, (line, expected) in enumerate(_CASES[row].items()):
        it = decoded(row, code[16 * n :][:16], _ADDRESS)
        found[line] = it and _described(arch_of(row), it, "bytes" in (expected or ""))
    assert found == _CASES[row]


def _toy(patterns: str, word: int) -> str | None:
    arch = arch_of("aarch64")
    table = PatternTable(patterns, "", {"rt": Register(5), "rs": Register(5, zero=0)}, 4, 24)
    found = matcher_for(arch, table).instruction(arch, word.to_bytes(4, "little"), _ADDRESS)
    return found and _described(arch, found)


def test_a_new_instruction_set_is_only_a_table() -> None:
    mips = """
addiu   9:6 rs rt imm:16     rt = rs + signed(imm)
sw sd   43,63:6 rs rt imm:16
    Mem[rs + signed(imm), 8] = rt
"""
    assert _toy(mips, 0x27BDFFE0) == "x29 = x29-32"
    assert _toy(mips, 0x24020FA1) == "x2 = 0xfa1"
    assert _toy(mips, 0xFFB00018) == "[x29+24]:8 = x16"
    assert _toy(mips, 0) is None


def test_an_encoding_of_the_wrong_width_is_refused() -> None:
    with pytest.raises(ValueError, match="addiu has 31 bits"):
        _toy("addiu  9:6 rs rt imm:15  rt = rs", 0)
