"""Symbols, relocations and the search for branches, against pyelftools and the source."""

import random
from collections import defaultdict
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support import LIBC_ROWS, assemble, binutil, library, output
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary


def _open(path: Path) -> AnalysedBinary:
    elf = ElfFile.open(path)
    return AnalysedBinary(elf, elf.arch)


@pytest.mark.parametrize("row", [row for row in LIBC_ROWS if row != "ppc64"])  # has descriptors
def test_the_c_library_s_functions_are_found_by_address_and_by_name(row: str) -> None:
    path = library(row, "libc.so.6")
    binary, names, starts = _open(path), defaultdict(set), defaultdict(set)
    with path.open("rb") as file:
        for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols():
            kind, start = symbol["st_info"]["type"], symbol["st_value"] & binary.arch.code_mask
            if kind in ("STT_FUNC", "STT_LOOS") and symbol["st_shndx"] != "SHN_UNDEF":
                starts[symbol.name].add(start if kind == "STT_FUNC" else None)
                names[start].add(symbol.name)
    assert len(names) > 1000
    assert {name: binary.symbols.definitions(name) for name in starts} == starts
    assert all(binary.symbols.at(start).name in aliases for start, aliases in names.items())
    assert binary.symbols.at(*starts["malloc"]).name == "malloc"  # not __libc_malloc
    assert binary.symbols.definitions("mallo") == set()


@pytest.mark.parametrize("row", LIBC_ROWS)
def test_relocations_have_their_symbols_and_addends(row: str) -> None:
    path = library(row, "libm.so.6")
    relocations, theirs, ours = _open(path).relocations, {}, {}
    with path.open("rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".dynsym")
        for table in (*elf.iter_sections("SHT_RELA"), *elf.iter_sections("SHT_REL")):
            for entry in table.iter_relocations():
                at, name = entry["r_offset"], symbols.get_symbol(entry["r_info_sym"]).name
                theirs[at] = entry["r_info_type"], name, entry.entry.get("r_addend")
                found = relocations.at(at)
                ours[at] = found.type, found.symbol, found.addend
    assert ours == theirs and ours


def test_labels_name_only_what_no_function_holds(tmp_path: Path) -> None:
    source = """
        func first; .skip 8; inside: .skip 8; endfunc first; .skip 8
        outside: .skip 8
        func second; .skip 8; endfunc second; .skip 8
    """
    program = assemble("x86_64", tmp_path, source)
    symbols, start = _open(program.file).symbols, program["first"]
    for n, name in enumerate(["first", "first", None, "outside", "second"]):
        stretch = range(start + 8 * n, start + 8 * n + 8)
        assert {symbol and symbol.name for symbol in map(symbols.at, stretch)} == {name}
        assert set(map(symbols.bounds_at, stretch)) == {stretch}


def test_a_number_that_is_no_address_finds_nothing() -> None:
    binary = _open(library("x86_64", "libc.so.6"))
    for number in (-1, (1 << 64) - 1, 1 << 64):
        assert binary.symbols.at(number) is None and binary.relocations.at(number) is None
        assert binary.read(number, 8) == b"" and binary.read_before(number, 8) == bytes(8)
        assert not binary.starts.is_called(number) and not binary.starts.jumps_to(number)


_DIALECTS = [
    ("x86_64", "call", "{disp32} jmp"),
    ("i386", "call", "{disp32} jmp"),
    ("arm", "bl", "b"),
    ("thumb", "bl", "b.w"),
    ("aarch64", "bl", "b"),
    ("ppc32", "bl", "b"),
    ("ppc64le", "bl", "b"),
    ("riscv32", "jal", "tail"),  # the near calls are compressed
    ("riscv64", "call", "tail"),
]


@pytest.mark.parametrize(("row", "call", "jump"), _DIALECTS)
def test_branches_are_found_wherever_they_lie(
    row: str, call: str, jump: str, tmp_path: Path
) -> None:
    """At every place in a group of 64 bytes, backward and forward, and across a chunk's border."""
    order = random.Random(1).sample(range(128), 128)
    lines = ["func _start", f".skip {(1 << 20) - 2048}", "endfunc _start"]
    for n, other in enumerate(order):
        padding = ["nop"] * (4 + n % 7)
        lines += [f"func f{n}", *padding, f"{call} f{other}", f"after{n}:", *padding]
        lines += [f"jump{n}: {jump} part{other}", *padding, f"part{n}:", *padding, f"endfunc f{n}"]
    program = assemble(row, tmp_path, "\n".join(lines) + "\n", "-Wl,--no-relax")
    at = {name: address | (row == "thumb") for name, address in program.symbols.items()}
    output(binutil(row, "strip"), program.file)
    starts = _open(program.file).starts
    for n, other in enumerate(order):
        assert starts.is_called(at[f"f{n}"]) and not starts.is_called(at[f"part{n}"])
        assert starts.call_before(at[f"after{n}"]).target == at[f"f{other}"]
        (source,) = starts.jumps_to(at[f"part{other}"])
        assert source - at[f"jump{n}"] == (4 if jump == "tail" else 0)  # an auipc comes first
