"""The symbols, the PLT, function starts, and the dynamic tables of a file with no sections."""

import contextlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fuzz.reading import write_tables
from tests.support import build
from tests.support.placing import sstrip
from unspool.binary.elf import ElfFile
from unspool.binary.symbols import dynamic_values
from unspool.errors import FormatError
from unspool.modules.analysed import AnalysedBinary

_SOURCE = """
extern "C" int other(int);
namespace { struct A { int run(const A *a, int (*f)(int)) const { return f(!a) + other(1); } }; }
int shown(int n) { return [&](int m) { return A().run(0, other) + other(m + n); }(3) + 1; }
"""
_FLAGS = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro"


def seeds(folder: Path) -> Iterator[bytes]:
    with_sections = dict.fromkeys(("x86_64", "ppc32", "thumb", "riscv64"), "-g0")
    for row, flags in (with_sections | dict.fromkeys(("i386", "ppc64", "aarch64"), "")).items():
        file = build(row, folder, _SOURCE, f"{_FLAGS} {flags}", name="program.cpp").file
        if not flags:
            sstrip(file)
        yield file.read_bytes()


def run(data: bytes, folder: Path) -> None:
    with contextlib.suppress(FormatError):
        elf = ElfFile.from_bytes("input", data)
        if elf.arch:
            _read(binary := AnalysedBinary(elf, elf.arch))
            if elf.loads and not elf.damage():
                write_tables(binary)


def _read(binary: AnalysedBinary) -> None:
    symbols, starts = binary.symbols, binary.starts
    for name in binary.plt.called_names | dynamic_values(binary.elf).keys():
        symbols.definitions(name)
    symbols.start_of("main")
    binary.relocations.addends()
    for start in islice(symbols.starts, 4):
        for address in range(max(start - 64, 0), min(start + 64, 1 << 64), 8):
            binary.plt.entry_at(address)
            binary.code_address(address)
            symbols.mark_at(address)
            symbols.bounds_at(address)
            list(islice(starts.spans_before(address), 2))
            starts.call_before(address)
            starts.jumps_to(address)
            starts.is_entry(address)
