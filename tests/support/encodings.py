"""Instructions to try a decoder on: a library's, and random ones."""

import random
import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.referee.recording.recipes import PROGRAMS
from unspool.arch import (
    ARCHES,
    Arch,
    aarch64_patterns,
    arm_patterns,
    mips16_patterns,
    mips_patterns,
    powerpc_patterns,
    riscv_patterns,
)
from unspool.arch.instruction import Instruction
from unspool.arch.patterns import PatternTable, read_patterns
from unspool.binary.elf import ElfFile

from .programs import library
from .running import SOURCES
from .tools import binutil, output

_TABLES = {
    "arm": arm_patterns.ARM,
    "thumb": arm_patterns.THUMB,
    "aarch64": aarch64_patterns.TABLE,
    **{row: powerpc_patterns.table(ARCHES[row]) for row in ("ppc32", "ppc64", "ppc64le")},
    **{row: riscv_patterns.table(ARCHES[row]) for row in ("riscv64", "riscv32")},
    **{row: mips_patterns.table(ARCHES[row]) for row in ("mips", "mipsel", "mips64el")},
    "mips16": mips16_patterns.MIPS16,
}
_SECOND_MODES = {"thumb": "arm", "mips16": "mips"}
# The bytes of what may have a delay slot: MIPS's branches and jumps by opcode, then jr and jalr.
_BRANCH = rb"[\x04-\x1f\x45\x50-\x5f]"
_DELAYED = {
    "mips": _BRANCH + rb"|[\0-\3]..[\x08\x09]",
    **dict.fromkeys(("mipsel", "mips64el"), b"..." + _BRANCH + rb"|[\x08\x09]..[\0-\3]"),
    "mips16": rb"[\x18-\x1f]|[\xe8-\xef][\0\x20\x40]",
}
PATTERN_ROWS = tuple(_TABLES)


def arch_of(row: str) -> Arch:
    return ARCHES[_SECOND_MODES.get(row, row)]


def pointer_to(row: str, address: int) -> int:
    return address | (row in _SECOND_MODES)


def decoded(row: str, code: bytes, address: int) -> Instruction | None:
    arch = arch_of(row)
    return arch.isa.decoder(arch).instruction(arch, code, pointer_to(row, address))


@cache
def real_encodings(row: str) -> list[bytes]:
    """Those of the C library. That has no MIPS16, for which some programs are compiled."""
    if row != "mips16":
        return distinct_encodings(row, library(row, "libc.so.6"))
    sources = SOURCES / "arithmetic.c", SOURCES / "listed.c", PROGRAMS / "core/shapes.c"
    with TemporaryDirectory() as folder:
        options = "-mips16", "-Os", "-I", PROGRAMS, "-Wl,-z,muldefs,--unresolved-symbols=ignore-all"
        output(binutil(row, "gcc"), *options, *sources, "-o", "all", cwd=folder)
        return distinct_encodings(row, Path(folder, "all"))


def distinct_encodings(row: str, file: Path) -> list[bytes]:
    """Of .text, read from its start to its end, so with any data that lies there.

    A branch comes with its delay slot, which is there on its own too.
    """
    text = ElfFile.open(file).section(".text")
    code, found, at = file.read_bytes()[text.offset :][: text.size], {}, 0
    branches = row in _DELAYED and re.compile(_DELAYED[row], re.S)
    while at < len(code):
        size = 4 if _is_long(row, code[at : at + 2]) else _TABLES[row].unit
        is_branch = branches and branches.match(code, at)
        found[code[at : at + size + (_TABLES[row].unit if is_branch else 0)]] = None
        at += size
    return list(found)


def _is_long(row: str, start: bytes) -> bool:
    if row == "mips16":
        return start[0] >> 3 in (0b00011, 0b11110)  # jal, extend
    return start[1] >= 0xE8 if row == "thumb" else start[0] & 3 == 3


def random_encodings(row: str, count: int) -> list[bytes]:
    """Half are made to fit a pattern, as most patterns are too narrow to be hit by chance."""
    table, chance = _TABLES[row], random.Random(row)
    patterns, encodings = list(read_patterns(table)), []
    for n in range(count):
        bits = chance.getrandbits(16 * table.unit)
        if n % 2:
            pattern = patterns[n // 2 % len(patterns)]
            bits = bits & ~pattern.mask | pattern.value
        encodings.append(_in_memory(arch_of(row), table, bits))
    if row == "mips16":  # for the delay slot of a `jal`
        return [code + chance.randbytes(2) for code in encodings]
    return encodings


def _in_memory(arch: Arch, table: PatternTable, bits: int) -> bytes:
    units = divmod(bits, 1 << 8 * table.unit)
    ordered = reversed(units) if table.first_unit_low else units
    return b"".join(unit.to_bytes(table.unit, arch.isa.code_order) for unit in ordered)
