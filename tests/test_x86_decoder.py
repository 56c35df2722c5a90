"""The x86 decoder against objdump, against SLEIGH, and against what the manuals say."""

import random
import re
from typing import NamedTuple

import pytest

from tests.support import binutil, library, output
from tests.support.effects import differences
from tests.support.lifter import lifted
from unspool.arch import ARCHES
from unspool.arch.instruction import (
    Expression,
    Flow,
    Operation,
    Store,
    constant,
    direct,
    load,
    register,
)

AT = 0x401000
both_modes = pytest.mark.parametrize("row", ["x86_64", "i386"])

_WIDTHS = {"BYTE": 1, "WORD": 2, "DWORD": 4, "QWORD": 8, "TBYTE": 10, "OWORD": 16}
_WIDTHS |= {"XMMWORD": 16, "YMMWORD": 32, "ZMMWORD": 64}
# objdump lists a prefix that has no effect on its own, and fwait with the instruction after it.
_NO_ONE_INSTRUCTION = re.compile(
    r"bad|\.byte|^(\S+ +)*(rex\S*|data16|addr\d+|lock|rep\w*|[c-gs]s)$"
)
# It also lists what the processor refuses: a prefix that an instruction cannot have, or a move to
# cs or to a register that is not there.
_REFUSED = re.compile(
    r"lock|vzero|vrsqrt14p|^(\S+ +)*(rex\S*|data16|rep\w*) +[vk]|mov +cs,|\?|\btr\d"
)
_READS_ITS_FIRST = re.compile(
    r"push|cmp$|test|bt$|call|jmp|i?div|mul|scas|bound|vmwrite|ud[01]|inv|movdir64b"
)


class Listed(NamedTuple):
    address: int
    code: bytes
    text: str


def listing(row, *arguments):
    text = output(binutil(row, "objdump"), "-Mintel,intel64", "--insn-width=16", *arguments)
    lines = re.findall(r"^ *(\w+):\t([0-9a-f ]+)\t(.*?) *(?:#.*)?$", text, re.M)
    return [Listed(int(address, 16), bytes.fromhex(code), text) for address, code, text in lines]


def decoded(row, code):
    arch = ARCHES[row]
    return arch.isa.decoder(arch).instruction(arch, code, AT)


def assembled(row, folder, *lines):
    source, made = folder / "lines.s", folder / "lines.o"
    source.write_text("\n".join(lines) + "\n")
    output(binutil(row, "gcc"), "-c", source, "-o", made)
    return [each.code for each in listing(row, "-dz", made)]


def written(row, instruction):
    return {ARCHES[row].isa.registers[write.slot] for write in instruction.writes}


def faults_by_objdump(row, code, listed):
    """Of the size, the first operand if that is a register, and the width of a store."""
    if _NO_ONE_INSTRUCTION.search(listed.text) or b"\x9b" in listed.code[:3]:
        return
    if not (ours := decoded(row, code)):
        yield from () if _REFUSED.search(listed.text) else ["refused"]
        return
    if ours.size != len(listed.code) and not code.startswith(b"\0\0"):
        yield "size"
    name, first = re.match(r"(\S+) *([^,]*)", listed.text).groups()
    if ours.idle or _READS_ITS_FIRST.match(name) or (name == "imul" and "," not in listed.text):
        return
    if first in ARCHES[row].slots and first not in written(row, ours):
        yield "write"
    width = _WIDTHS.get(first.partition(" PTR")[0])
    if width and ours.stores and ours.stores[0].size != width and name != "vmread":
        yield "store"


def distinct_in_libc(row, end):
    lines = listing(row, "-d", f"--stop-address={end}", library(row, "libc.so.6"))
    whole = (each for each in lines if each.address < end - 15)
    return {(each.code[:4], len(each.code)): each for each in whole}.values()


def expected_differences(listed, ours):
    """Where SLEIGH says less than the manual does, or more than unwinding needs."""
    name = listed.text.removeprefix("lock ").split()[0]
    allowed = {"literals"}  # which it has for some loads, and for what is written too
    if any(direct(store.address) is not None for store in ours.stores):
        allowed |= {"extra store"}
    if ours.flow is Flow.STOP:
        allowed |= {"flow", "idle", "size", "missing store", "unknown value"}
    if name.startswith(("rep", "movs", "stos", "xadd", "mul", "imul", "cdqe", "blsr")):
        allowed |= {"unknown value"}
    if name.startswith(("fcmov", "prefetch", "nop", "cs", "data16")):
        allowed |= {"conditional", "idle"}
    if name in ("syscall", "int", "xbegin", "rdpkru", "fnstenv"):
        allowed |= {"extra write", "extra store", "flow", "conditional"}
    if "{k" in listed.text or (name == "or" and listed.text.endswith(",0x0")):
        allowed |= {"missing store"}
    return allowed


@both_modes
@pytest.mark.parametrize("end", [0x30000, pytest.param(1 << 30, marks=pytest.mark.test_all)])
def test_the_c_library_reads_as_objdump_and_sleigh_have_it(row, end):
    arch, faults, sample = ARCHES[row], {}, distinct_in_libc(row, end)
    for each in sample:
        found = set(faults_by_objdump(row, each.code, each))
        ours, theirs = decoded(row, each.code), lifted(arch, each.code + bytes(16), AT)
        if ours and theirs:
            found |= differences(arch, ours, theirs) - expected_differences(each, ours)
        if found:
            faults[each.text] = found
    assert len(sample) > 2000 and faults == {}


@both_modes
def test_random_bytes_read_as_objdump_has_them(row, tmp_path):
    chance, file = random.Random(1), tmp_path / "code"
    openings = [b"", b"\x66", b"\x67", b"\x48", b"\x0f", b"\x66\x0f", b"\x66\x0f\x38"]
    openings += [b"\x66\x0f\x3a", b"\xc5\xf9", b"\xc4\xe2\x79", b"\xc4\xe3\x7d", b"\x8f\xe9\x78"]
    openings += [b"\x62\xf1\xfe\x48", b"\x62\xf2\x7d\x48", b"\x62\xf2\x7e\x28", b"\x62\xf3\x7d\x48"]
    cases = [(opening + chance.randbytes(15))[:15] for opening in openings * 600]
    file.write_bytes(b"".join(case + b"\x90" * 17 for case in cases))
    machine = "i386:x86-64" if row == "x86_64" else "i386"
    firsts = [
        x for x in listing(row, "-Dz", "-bbinary", "-m", machine, file) if x.address % 32 == 0
    ]
    faults = {
        each.code.hex(): (each.text, fault)
        for each in firsts
        for fault in faults_by_objdump(row, cases[each.address // 32], each)
    }
    assert len(firsts) == len(cases) and faults == {}


@pytest.mark.parametrize(
    ("row", "code"),
    [
        ("x86_64", "06"),  # push %es
        ("x86_64", "60"),  # pusha
        ("x86_64", "8dc0"),  # lea of a register
        ("x86_64", "fff8"),
        ("x86_64", "0f04"),
        ("x86_64", "f001c0"),  # lock with no memory
        ("x86_64", "66c5f877"),  # a prefix before VEX
        ("x86_64", "c4e07877"),  # its map 0
        ("x86_64", "62f1784810c0"),  # EVEX without its fixed bit
        ("x86_64", "66" * 15 + "90"),  # too long
        ("i386", "d9d1"),
        ("i386", "0f38ff00"),
    ],
)
def test_what_the_processor_refuses_is_no_instruction(row, code):
    assert decoded(row, bytes.fromhex(code)) is None


def test_the_call_that_gnu_ld_makes_of_a_local_tls_get_addr():
    call = decoded("x86_64", bytes.fromhex("664867e810000000"))
    assert (call.size, direct(call.target)) == (8, AT + 8 + 0x10)
    assert [store.size for store in call.stores] == [8]


@both_modes
def test_the_padding_that_the_assembler_writes_is_idle(row, tmp_path):
    codes = assembled(row, tmp_path, *(f".nops {size}" for size in range(1, 12)))
    if row == "i386":
        codes += assembled(row, tmp_path, "mov %esi,%esi", "{disp32} lea 0(%edi),%edi")
    assert len(codes) >= 11 and all(decoded(row, code).idle for code in codes)


def test_a_store_has_its_width_unless_it_may_leave_the_stack_as_it_is(tmp_path):
    sp = ARCHES["x86_64"].sp
    sizes = {
        "movb $1,64(%rsp)": 1,
        "setne 64(%rsp)": 1,
        "fstpt 64(%rsp)": 10,
        "movss %xmm0,64(%rsp)": 4,
        "movhps %xmm0,64(%rsp)": 8,
        "vmovups %ymm0,64(%rsp)": 32,
        "vmovdqu64 %zmm0,64(%rsp)": 64,  # with a displacement of one byte, scaled
        "vpmovqb %zmm0,64(%rsp)": 8,
        "vmovdqu8 %zmm0,64(%rsp){%k1}": None,
        "lock orl $0,64(%rsp)": None,
        "mov %rax,%fs:64(%rsp)": None,
    }
    for size, code in zip(sizes.values(), assembled("x86_64", tmp_path, *sizes), strict=True):
        expected = (Store(register(sp, 64), None, size),) if size else ()
        assert decoded("x86_64", code).stores == expected, code.hex()


def test_registers_that_no_operand_names_are_written_too(tmp_path):
    expected = {
        "cpuid": "rax rbx rcx rdx",
        "syscall": "rax rcx r11",
        "rdtscp": "rax rcx rdx",
        "rep movsb": "rcx rsi rdi",
        "cmpxchg16b (%r8)": "rax rdx",
        "vpcmpistri $0,%xmm0,%xmm1": "rcx",
        "mulx %rax,%rbx,%r12": "rbx r12",
        "mov $1,%ch": "rcx",
        "mov $1,%bpl": "rbp",
        "pextrb $0,%xmm0,%ebp": "rbp",
    }
    for names, code in zip(
        expected.values(), assembled("x86_64", tmp_path, *expected), strict=True
    ):
        assert written("x86_64", decoded("x86_64", code)) == set(names.split()), code.hex()


@both_modes
def test_frames_are_built_and_dropped(row, tmp_path):
    arch = ARCHES[row]
    sp, word, (bp,) = arch.sp, arch.word, arch.frame_pointers
    codes = assembled(row, tmp_path, "enter $32,$0", "leave", "ret $8", "call 1f; 1:")
    enter, leave, ret, reads_pc = (decoded(row, code) for code in codes)
    assert dict(enter.writes) == {sp: register(sp, -word - 32), bp: register(sp, -word)}
    assert enter.stores == (Store(register(sp, -word), register(bp), word),)
    assert dict(leave.writes) == {sp: register(bp, word), bp: load(register(bp))}
    assert (ret.flow, ret.target) == (Flow.RETURN, load(register(sp)))
    assert dict(ret.writes) == {sp: register(sp, word + 8)}
    assert reads_pc.flow is Flow.NEXT
    assert reads_pc.stores == (Store(Expression(Operation.NEW_SP), constant(AT + 5), word),)
