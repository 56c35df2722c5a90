"""Lines and inline frames: units, entries, ranges and line tables, plain or compressed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tests.support import build, output, require
from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.errors import FormatError
from unspool.symbolize.lines import lines_of

_SOURCE = """
extern "C" int other(int);
namespace { struct A { int run(const A *a, int (*f)(int)) const { return f(!a) + other(1); } }; }
int shown(int n) { return [&](int m) { return A().run(0, other) + other(m + n); }(3) + 1; }
"""
_FLAGS = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro"
_FORMS = (
    ("x86_64", "-gdwarf-5"),
    ("x86_64", "-gdwarf-5 -gdwarf64 -flto"),
    ("x86_64", "-gdwarf-5 -Wl,--compress-debug-sections=zlib"),
    ("x86_64", "-gdwarf-5 -Wl,--compress-debug-sections=zstd"),
    ("x86_64", "-gdwarf-5 -gsplit-dwarf"),
    ("ppc32", "-gdwarf-4"),
    ("i386", "-gdwarf-2"),
)


def seeds(folder: Path) -> Iterator[bytes]:
    for row, flags in _FORMS:
        yield build(row, folder, _SOURCE, f"{_FLAGS} {flags}", name="program.cpp").file.read_bytes()
    # Only clang has tables of strings and addresses in the linked file, and no .debug_aranges.
    (source := folder / "clang.cpp").write_text(_SOURCE)
    require("clang")
    file = folder / "clang.so"
    output("clang++", *_FLAGS.split(), "-gdwarf-5", "-ffunction-sections", source, "-o", file)
    yield file.read_bytes()


def run(data: bytes, folder: Path) -> None:
    with contextlib.suppress(FormatError):
        elf = ElfFile.from_bytes("input", data)
        if elf.arch and (code := elf.section(".text")):
            lines = lines_of(Binary(elf, elf.arch))
            for address in range(code.address, code.address + min(code.size, 256), 4):
                assert lines.at(address % 2**64)[-1].function is None
