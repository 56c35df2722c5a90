"""The symbols, the PLT, and the dynamic tables of a file with no section headers."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tests.support import build
from tests.support.placing import sstrip
from unspool.binary.elf import ElfFile
from unspool.errors import FormatError
from unspool.modules.analysed import AnalysedBinary

_SOURCE = """
extern "C" int other(int);
namespace { struct A { int run(const A *a, int (*f)(int)) const { return f(!a) + other(1); } }; }
int shown(int n) { return [&](int m) { return A().run(0, other) + other(m + n); }(3) + 1; }
"""
_FLAGS = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro"


def seeds(folder: Path) -> Iterator[bytes]:
    for row, flags in ("x86_64", "-g0"), ("ppc32", "-g0"), ("i386", ""), ("ppc64", ""):
        file = build(row, folder, _SOURCE, f"{_FLAGS} {flags}", name="program.cpp").file
        if not flags:
            sstrip(file)
        yield file.read_bytes()


def run(data: bytes, folder: Path) -> None:
    with contextlib.suppress(FormatError):
        elf = ElfFile.from_bytes("input", data)
        if elf.arch:
            _read(AnalysedBinary(elf, elf.arch))


def _read(binary: AnalysedBinary) -> None:
    for start in binary.symbols.starts[:4]:
        for address in range(max(start - 64, 0), start + 64, 8):
            binary.plt.entry_at(address)
