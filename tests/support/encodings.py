"""Instructions to try a decoder on: a library's, and random ones."""

import random
from pathlib import Path

from unspool.arch import (
    ARCHES,
    Arch,
    aarch64_patterns,
    arm_patterns,
    powerpc_patterns,
    riscv_patterns,
)
from unspool.arch.instruction import Instruction
from unspool.arch.patterns import PatternTable, read_patterns
from unspool.binary.elf import ElfFile

_TABLES = {
    "arm": arm_patterns.ARM,
    "thumb": arm_patterns.THUMB,
    "aarch64": aarch64_patterns.TABLE,
    **{row: powerpc_patterns.table(ARCHES[row]) for row in ("ppc32", "ppc64", "ppc64le")},
    **{row: riscv_patterns.table(ARCHES[row]) for row in ("riscv64", "riscv32")},
}
PATTERN_ROWS = tuple(_TABLES)


def arch_of(row: str) -> Arch:
    return ARCHES["arm" if row == "thumb" else row]


def pointer_to(row: str, address: int) -> int:
    return address | (row == "thumb")


def decoded(row: str, code: bytes, address: int) -> Instruction | None:
    arch = arch_of(row)
    return arch.isa.decoder(arch).instruction(arch, code, pointer_to(row, address))


def distinct_encodings(row: str, file: Path) -> list[bytes]:
    """Of .text, read from its start to its end, so with any data that lies there."""
    text = ElfFile.open(file).section(".text")
    code, found, at = file.read_bytes()[text.offset :][: text.size], {}, 0
    while at < len(code):
        is_long = code[at + 1] >= 0xE8 if row == "thumb" else code[at] & 3 == 3
        size = 4 if is_long else _TABLES[row].unit
        found[code[at : at + size]] = None
        at += size
    return list(found)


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
    return encodings


def _in_memory(arch: Arch, table: PatternTable, bits: int) -> bytes:
    units = divmod(bits, 1 << 8 * table.unit)
    ordered = reversed(units) if table.first_unit_low else units
    return b"".join(unit.to_bytes(table.unit, arch.isa.code_order) for unit in ordered)
