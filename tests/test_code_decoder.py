"""The tables of patterns against two independent accounts of each instruction: SLEIGH and objdump.

test_code_patterns.py has what neither tells.
"""

import random
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import LIBC_ROWS, binutil, output
from tests.support.effects import differences
from tests.support.encodings import (
    PATTERN_ROWS,
    arch_of,
    decoded,
    pointer_to,
    random_encodings,
    real_encodings,
)
from tests.support.lifter import address_to_try, lifted, sleigh_text
from unspool.arch.instruction import Flow, Instruction, direct

_ADDRESS = 0x12345670
_AMOUNTS = (2000, pytest.param(200_000, marks=pytest.mark.test_all))
_ANYTHING = "any difference"

# By a pattern for the start of SLEIGH's disassembly: how its p-code may differ from our account.
_EXCUSES = {
    "aarch64": {
        # It has no p-code for these, or only for a part of what they do.
        r"svc|brk|hlt|udf": "flow, idle, extra write",
        r"cpy|set|dc ZVA|ldgm? |stz2?g": "extra store, extra write, unknown value",
        r"st(nt)?[1-4][bhwd] |str [zp]|stlxp": "extra store",
        r"hint|yield|bti|pac|aut|xpac|stgm|irg|addg|subg": "idle, unknown value, extra write",
        # It is wrong about these.
        r"(ld|st)64b|stlr[bh]|crc32|bc?\.(al|nv)": _ANYTHING,
        # No compiler finds a frame by way of these.
        r"ld(ar|add|clr|eor|set|[su]m)|swp|adds.*XTX|.*zr": "unknown value",
    },
    "ppc": {
        # It has no p-code for these, or only for a part of what they do.
        r"sc|t[wd]i? |trap|attn": "flow, extra write, idle",
        r"st[vx]|stq|stfdp|dcbz|ecowx|(lw|ld|stw|std)at|lqarx": "extra store, unknown value",
        r"bpermd|addg6s|c\w+d |slb|lswx": "extra write",
        r"isel|eqv|[ls]\w*swi": "unknown value, extra write, idle, missing store",
        r".*(\(0\)|,0,)": "literals",
        # It is wrong about these, or takes them for the instructions of an embedded processor.
        r"\w+cix|l[bh]arx|l[vwd]epx|rldcr|eratilx|wchkall|tlb|\w+dx [rf]": _ANYTHING,
        # A conditional call to the next instruction only reads the pc; bcl 20,31 is no call.
        r"b\w*l |bcctr": "flow, conditional, unknown value, extra write",
        # Invalid forms: an update of r0 or of the register loaded, and an odd pair.
        r"\w+u \w+,\S*\(r0\)|\w+ux \w+,r?0,": _ANYTHING,
        r"l\w+ux? (r\d+),(\S*\(\1\)|\1,)|lq(arx)? r\d*[13579],": _ANYTHING,
    },
    "riscv": {
        # It has no p-code for these, or only for a part of what they do.
        r"ecall|(c\.)?ebreak|(c\.)?unimp|(c\.)?nop": "flow, extra write, idle",
        r"v": "extra store, extra write",
        r"fcvt|fclass|fmv\.x": "extra write, unknown value, literals",
        r".*\(zero\)|hlv\S* \w+,zero": "literals",
        r"sub zero,": "compares_sp",  # any subtraction there may be a comparison
        # It is wrong about these, or knows them from a draft.
        r"csr|fs(flags|csr|rm)|custom|add64|\S+ zero,": "missing write, idle, flow",
        r"c\.fsw": "missing store",
        r"c\.jalr ra|jalr \w+,zero": "wrong value",
        # No compiler finds a frame by way of these.
        r"amo|sc\.|hlv|c\.(xor|or|and) ": "unknown value, extra write, idle",
    },
    "mips": {
        # It has no p-code for these, or only for a part of what they do.
        r"syscall|break|sdbbp|teq (\w+), \1$": "flow, conditional, extra write",
        r"precr_sra": "extra write",
        r"\S+ zero(,|$)": "idle, compares_sp",
        r"b(eql zero,|gez\w*) zero,": "conditional",
        r".*\(zero\)": "literals",
        r"t(eq|ne) ": "compares_sp",
        # It has Octeon's instructions for the user's own, or for a second coprocessor's.
        r"SPECIAL2|[ls][wd]c2": _ANYTHING,
        # It is wrong about these. By the manual, a move to an accumulator writes no general
        # register, an extended `save` can have a frame of 0, a load aligns the pc and not the sum,
        # and `addu` extends the sign even if it adds zero.
        r"mt(hi|lo) \w+, (hi|lo)[123]": "missing write, idle",
        r"(save|restore) (.*,)?0x80\b": "missing write, wrong value",
        r"lw \w+, -?0x\w*[^048c]\(pc\)": "literals, wrong value",
        r"move ": "wrong value",
        # No compiler finds a frame by way of these.
        r"scd? |cmp (\w+), \1|(d?ext|d?sllv|d?rotr) .*zero": "unknown value",
        r"\w*al.*; .*\bra\b|jalr\S* sp,": _ANYTHING,
        r"jalr\S* (\w+), \w+; .*\(\1\)": "literals",
        # Its two fields for the result must be the same. We take both for written.
        r"d?cl[oz] ": "extra write",
    },
    "arm": {
        # It has no p-code for these, or only for a part of what they do.
        r"svc|swi|udf|andeq r0,r0,r0$": "flow, idle, extra write, missing write",
        r"swp|strex|stl|ld[ra]exd|orn": "extra store, unknown value",
        r"ldrs?[bh]|ldrex|lda": "literals",
        r"(ldr|str)\w* .*(sr #32|rrx|ror #)": "extra write, missing store, flow",
        # It is wrong about these, or takes them for the instructions of another profile.
        r"v(ld|st)[1-4]|vtb[lx]|usada?8|strht|srs|rfe|cps|pli|tt|leavex|enterx": _ANYTHING,
        r"push\.w|(ldrd|strh)\w* .*\[0x": _ANYTHING,  # `stmia sp!`; and below the pc
        r"stmia (r\d),.*\1": "extra write",  # Thumb's always writes back
        r"\w+ pc,": "wrong value, compares_sp",  # it changes the low bits of the target
        r"(ldr|str).*(-sp|sp,-)": "compares_sp",
        # ARMv8 has given some coprocessors' encodings to vector instructions.
        r"(ld|st)c|mr?rc2": "extra store, missing write, literals, idle",
        # Unpredictable: the pc as an operand, or a base that is also transferred and written back.
        r".*pc": "unknown value, extra store",
        r"ldrt\w* pc": "flow, idle",
        r"(ldm|stm)\S* (\w+)!?,.*\b\2\b": "wrong value",
        r"(ldrd|str)\w* (\w+,)?(\w+),(\w+,)?\[\3\b": "wrong value",
    },
}


class Objdump(NamedTuple):
    options: str
    reads_first: str  # the mnemonics that may leave a register in the first operand as it is


_ARM_READS = r"cm[pn]|t(st|eq)|(v|f)?(ld|st)m|st[rl](?!ex)|srs|rfe|crc32"
_AARCH64_READS = (
    r"c?cm[pn]|tst|st(?!l?x)|ld(add|clr|eor|set|[su]m)|swp|pac|aut|xpac|rmif|setf|cterm|wf[ei]t"
)
_POWERPC_READS = r"cmp|p?st|mt|t[wd]|[di]cb|dst|hash|tlb|slb|msg|ecowx|copy|paste|t[a-z]+\.|p?lq"
_MIPS_READS = (
    r"s[bhwd][lr]?$|saa|t(eq|ne|ge|lt)|d?m(t|ult|add|sub)|d?div|ctc|cmp[ui]?\b|wrdsp|qmac|synci|udi"
)
_MIPS16_READS = _MIPS_READS + "|slt|save|restore"
_OBJDUMPS = {
    "mips": Objdump("-m mips:isa32r5 -EB -M gpr-names=32,msa", _MIPS_READS),
    "mips16": Objdump("-m mips:16 -EB -M gpr-names=32", _MIPS16_READS),
    "mips64el": Objdump("-m mips:octeon3 -EL -M gpr-names=64", _MIPS_READS),
    "arm": Objdump("-m arm -M reg-names-std", _ARM_READS),
    "thumb": Objdump("-m arm -M reg-names-std,force-thumb", _ARM_READS),
    "aarch64": Objdump("-m aarch64", _AARCH64_READS),
    "ppc32": Objdump("-m powerpc -EB -M power7", _POWERPC_READS),
    "ppc64": Objdump("-m powerpc:common64 -EB -M power10", _POWERPC_READS),
    "riscv64": Objdump("-m riscv:rv64", r"s[bhwd]$|s(fence|inval)|h(sv|fence|inval)"),
    "riscv32": Objdump("-m riscv:rv32", r"s[bhwd]$|s(fence|inval)|h(sv|fence|inval)"),
}
_LINE = re.compile(r"^ *(?P<at>\w+):\t[\w ]+\t(?P<mnemonic>\w\S*)[ \t]?(?P<operands>.*)", re.M)
_DOUBTFUL = re.compile(r"undefined|unpredictable|illegal|invalid|\?\?|\bpc\b|r15|sp,sp,0$", re.I)
_WRITES_BACK = re.compile(r"\[(\w+)(,[^]]*\]!|\], [^{])")
_STAYS = re.compile(r"#-?0\b|\tpl[di]|\t(ld|st)c2|\bza\d")  # though it looks as if it wrote back


def _family(row: str) -> str:
    return re.match(r"aarch64|arm|ppc|riscv|mips", arch_of(row).name)[0]


def _comparable(theirs: Instruction, ours: Instruction, address: int) -> Instruction:
    """SLEIGH's p-code has branches of its own, and any subtraction there may be a comparison."""
    if theirs.flow is Flow.NEXT and theirs.conditional:
        jumps_to_next = (direct(ours.target) or 0) & ~1 == address + ours.size
        flow = Flow.JUMP if jumps_to_next else Flow.NEXT
        theirs = theirs._replace(flow=flow, conditional=jumps_to_next)
    return theirs._replace(compares_sp=ours.compares_sp) if theirs.writes else theirs


def _texts(row: str, code: bytes, it: Instruction) -> list[str]:
    """SLEIGH's: of the instruction with any delay slot, and of that alone."""
    parts = [code, code[it.size - it.delay_slot : it.size]] if it.delay_slot else [code]
    texts = [sleigh_text(arch_of(row), one, pointer_to(row, address_to_try(row))) for one in parts]
    return ["; ".join(texts), *texts[1:]]


def _assert_as_sleigh(row: str, encodings: list[bytes]) -> None:
    arch, faults, compared = arch_of(row), [], 0
    for code in encodings:
        address = address_to_try(row)
        ours, theirs = decoded(row, code, address), lifted(arch, code, pointer_to(row, address))
        if not ours or not theirs:
            continue
        compared += 1
        if found := differences(arch, ours, _comparable(theirs, ours, address)):
            texts = _texts(row, code, theirs)
            for pattern, excused in _EXCUSES[_family(row)].items():
                if any(re.match(pattern, text) for text in texts):
                    found -= found if excused is _ANYTHING else set(excused.split(", "))
            faults += [f"{code.hex()} {texts[0]}: {', '.join(found)}"] * bool(found)
    assert not faults, "\n".join(faults[:40])
    assert compared > len(encodings) // 3


@pytest.mark.parametrize("amount", _AMOUNTS)
@pytest.mark.parametrize("row", [row for row in PATTERN_ROWS if row in LIBC_ROWS])
def test_the_c_library_decodes_as_sleigh_lifts_it(row: str, amount: int) -> None:
    encodings = real_encodings(row)
    _assert_as_sleigh(row, random.Random(0).sample(encodings, min(amount, len(encodings))))


@pytest.mark.parametrize("amount", _AMOUNTS)
@pytest.mark.parametrize("row", PATTERN_ROWS)
def test_random_encodings_decode_as_sleigh_lifts_them(row: str, amount: int) -> None:
    _assert_as_sleigh(row, random_encodings(row, min(amount, 50_000)))


@pytest.mark.parametrize("amount", _AMOUNTS)
@pytest.mark.parametrize("row", _OBJDUMPS)
def test_random_encodings_write_what_objdump_shows(row: str, amount: int, tmp_path: Path) -> None:
    """It knows more extensions than SLEIGH. As a rule the first operand is the destination."""
    arch, objdump, faults = arch_of(row), _OBJDUMPS[row], []
    # What follows each encoding is long enough for objdump to find its step again, and ends an IT.
    filler = b"\x60\0\0\0" * 4 if row.startswith("ppc") else b"\x01\x00" * 10
    encodings = random_encodings(row, min(amount, 50_000))
    (file := tmp_path / "code").write_bytes(b"".join(code + filler for code in encodings))
    listing = output(binutil(row, "objdump"), "-Dz", "-bbinary", *objdump.options.split(), file)
    compared = 0
    for line in _LINE.finditer(listing):
        index, rest = divmod(int(line["at"], 16), len(encodings[0] + filler))
        if rest or _DOUBTFUL.search(line[0]):
            continue
        ours = decoded(row, encodings[index], _ADDRESS)
        if not ours or ours.flow is not Flow.NEXT or ours.idle:
            continue
        compared += 1
        names = [] if re.match(objdump.reads_first, line["mnemonic"]) else [line["operands"]]
        if (base := _WRITES_BACK.search(line["operands"])) and not _STAYS.search(line[0]):
            names.append(base[1])
        slots = {arch.slots.get(re.sub(r"^w(?=\d)", "x", re.match(r"\w*", n)[0])) for n in names}
        if slots - {write.slot for write in ours.writes} - {None, arch.slots.get("zero")}:
            faults.append(f"{encodings[index].hex()} {line['mnemonic']} {line['operands']}")
    assert not faults, "\n".join(faults[:40])
    assert compared > len(encodings) // 4
