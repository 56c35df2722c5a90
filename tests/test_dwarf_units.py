"""Only the units that are asked for are read, and each stands by itself."""

from pathlib import Path

import pytest

from tests.support import output, require
from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.symbolize.lines import NOWHERE, lines_of

_UNIT = """\
static inline __attribute__((always_inline)) int load(volatile int *p) { return *p; }
int NAME(int *p) { return load(p) + 1; }
"""
_FLAGS = "-O2", "-g", "-fcf-protection=none", "-ffunction-sections"


def _object(folder: Path, name: str, more: str = "", compiler: str = "gcc", *flags: str) -> Path:
    (source := folder / f"{name}.c").write_text(_UNIT.replace("NAME", name) + more)
    output(compiler, *_FLAGS, *flags, "-c", source, "-o", folder / f"{name}.o")
    return folder / f"{name}.o"


def _linked(folder: Path, *arguments: object) -> Path:
    output("gcc", "-nostdlib", "-static", "-Wl,-e,first", *arguments, "-o", folder / "program")
    return folder / "program"


def _at(elf: ElfFile, *functions: str) -> list[list[tuple]]:
    """The frames at the first instruction of each."""
    binary = Binary(elf, elf.arch)
    lines = lines_of(binary)
    found = (lines.at(binary.symbols.start_of(name)) for name in functions)
    return [[(s.function, s.file and Path(s.file).name, s.line) for s in each] for each in found]


def _expected(*functions: str) -> list[list[tuple]]:
    return [[("load", f"{name}.c", 1), (None, f"{name}.c", 2)] for name in functions]


def _bulk(count: int) -> str:
    """A type with a long description that compresses badly."""
    members = ",".join(f"E{n} = {n * n * 2654435761 % 2**62}" for n in range(count))
    return f"enum {{ {members} }} bulk;"


@pytest.mark.parametrize("version", [4, 5])
def test_units_with_and_without_aranges(version: int, tmp_path: Path) -> None:
    require("clang")
    other = "int other(void) { return 1; }"  # so that the unit has a list of ranges
    clangs = _object(tmp_path, "second", other, "clang", f"-gdwarf-{version}")
    elf = ElfFile.open(_linked(tmp_path, _object(tmp_path, "first"), clangs))
    assert _at(elf, "first", "second") == _expected("first", "second")


def test_a_unit_that_is_not_asked_for_is_not_read(tmp_path: Path) -> None:
    large = _object(tmp_path, "second", _bulk(40_000))
    data, sizes = _linked(tmp_path, _object(tmp_path, "first"), large).read_bytes(), []

    def read(offset: int, size: int) -> bytes:
        sizes.append(size)
        return data[offset : offset + size]

    assert _at(ElfFile("program", len(data), read), "first") == _expected("first")
    assert sum(sizes) < len(data) / 10


@pytest.mark.parametrize("kind", ["zlib", "zstd"])
def test_a_compressed_section_of_many_pieces_in_any_order(
    kind: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("unspool.symbolize.compressed._STEP", 1000)
    monkeypatch.setattr("unspool.symbolize.compressed._PIECES_KEPT", 2)
    units = [_object(tmp_path, "first"), _object(tmp_path, "second", _bulk(2000))]
    units += [_object(tmp_path, "third"), f"-Wl,--compress-debug-sections={kind}"]
    elf, order = ElfFile.open(_linked(tmp_path, *units)), ("third", "first", "second")
    assert elf.compression(elf.section(".debug_info")) and _at(elf, *order) == _expected(*order)


@pytest.mark.parametrize("start", [0, 0x40])
@pytest.mark.parametrize("version", [4, 5])
def test_a_discarded_function_takes_no_lines_from_code_near_0(
    start: int, version: int, tmp_path: Path
) -> None:
    unused = "void discarded(int *p) {\n" + "p[1] = load(p);\n" * 100 + "}"
    units = [
        _object(tmp_path, "first"),
        _object(tmp_path, "second", unused, "gcc", f"-gdwarf-{version}"),
    ]
    options = f"-Wl,--gc-sections,--undefined=second,-Ttext={start:x},--build-id=none"
    elf = ElfFile.open(_linked(tmp_path, *units, options))
    assert _at(elf, "first", "second") == _expected("first", "second")
    if start:
        assert lines_of(Binary(elf, elf.arch)).at(start - 8) == NOWHERE


@pytest.mark.parametrize("section", [".debug_info", ".debug_abbrev", ".debug_line"])
def test_a_damaged_unit_costs_only_its_own_lines(
    section: str, tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    path = _linked(tmp_path, _object(tmp_path, "first"), _object(tmp_path, "second"))
    data, at = bytearray(path.read_bytes()), ElfFile.open(path).section(section).offset
    data[at + 4 : at + 40] = bytes(36)
    found = _at(ElfFile.from_bytes("program", bytes(data)), "first", "second")
    assert found == [[(None, None, None)], *_expected("second")]
    assert caplog.text.count("its DWARF cannot be read") == 1
