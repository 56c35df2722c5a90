"""A Breakpad symbol file."""

from collections.abc import Iterator
from pathlib import Path

from unspool.walk.compiled import CompiledRule

from unspool.arch import ARCHES
from unspool.binary.breakpad import SymbolFile, header_of
from unspool.symbolize.demangle import function_name
from unspool.table.breakpad import BreakpadTables
from unspool.table.serial import rule_from_bytes, rule_to_bytes

_SEED = b"""MODULE Linux arm 000102030405060708090A0B0C0D0E0F0 program
INFO CODE_ID 03020100050407060809
FILE 0 a.c
INLINE_ORIGIN 0 inner(int)
FUNC m 10 20 0 outer
INLINE 0 7 0 0 14 4 1c 2
INLINE 1 8 0 0 14 2
10 4 6 0
14 c 2 0
PUBLIC 40 0 _start
STACK CFI INIT 10 20 .cfa: sp 0 + .ra: lr
STACK CFI 12 .cfa: sp 8 + .ra: .cfa -4 + ^ r4: .cfa 8 - ^
STACK CFI 18 .cfa: r7 4 + ^ 8 + r4: r4 r5: .undef
STACK CFI INIT 40 8 .cfa: sp .ra: 0
"""


def seeds(folder: Path) -> Iterator[bytes]:
    yield from (_SEED, _SEED.replace(b"\n", b"\r\n"))


def run(data: bytes, folder: Path) -> None:
    header_of(data)
    symbols = SymbolFile("input", data)
    tables = BreakpadTables(ARCHES["arm"], symbols)
    symbols.shift_for(0, 4096)
    for address in (*range(0, 0x50, 2), -1, 2**64 - 1):
        if function := symbols.function_at(address):
            function_name(function.name)
        symbols.lines_at(address)
        if rule := tables.rule(address):
            CompiledRule(rule_from_bytes(rule_to_bytes(rule)))
