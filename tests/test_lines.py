"""Source lines and inline frames, wherever the DWARF is kept."""

import json
import os
import shutil
from pathlib import Path

import pytest

from benchmarks import lines
from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import PROGRAMS, Recipe
from tests.support import (
    ROWS,
    PerfData,
    Program,
    build,
    output,
    require,
    require_row,
    script,
    unspool,
)
from tests.support.placing import by_build_id, moved, split_debug

_HEADER = """\
struct node { int a, b, c, d; struct node *next; long more[4]; };
static inline __attribute__((always_inline)) int inner(volatile struct node *n) { return n->a; }
static inline __attribute__((always_inline)) int middle(struct node *n) { return inner(n) * 3; }
"""
_SOURCE = """\
#include "inlined.h"
__attribute__((noipa)) int outer(struct node *n) { return middle(n) + 1; }
int main(void) { struct node n = {1}; return outer(&n); }
"""
# At the first instruction of outer, which loads n->a.
INLINED = [("inner", "inlined.h", 2), ("middle", "inlined.h", 3), ("outer", "program.c", 2)]
_SHARED = "/usr/lib/debug/.dwz/shared.debug"


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.rows_take_turns(4)
def test_they_equal_llvm_symbolizers(row: str, tmp_path: Path) -> None:
    require_row(row)
    require("llvm-symbolizer")
    path = toolchain.build(Recipe(PROGRAMS / "unseen/store.c", "store", "-O3"), row, tmp_path)
    answers = lines.compare(row, tmp_path, path)
    unequal = [answer for answer in answers if answer.ours != answer.theirs]
    assert sum(len(answer.theirs) > 1 for answer in answers) > 50
    assert len(unequal) <= (1 - lines.TARGET) * len(answers), unequal[:5]


def _build(folder: Path, flags: str = "", name: str = "program.c") -> Program:
    (folder / "inlined.h").write_text(_HEADER)
    return build("x86_64", folder, _SOURCE, f"-O2 -g -fcf-protection=none {flags}", name=name)


def _at_outer(program: Program, *options: str) -> tuple[list[tuple], str]:
    """The frames at its first instruction, and the warnings."""
    recording = PerfData.of(program)
    recording.sample(program["outer"])
    arguments = "script", "--json", "-", "--sysroot", program.sysroot, *options
    out, err = unspool(*arguments, stdin=recording.as_file())
    frames = json.loads(out)["frames"]
    assert [frame["kind"] for frame in frames] == ["inline"] * (len(frames) - 1) + ["call"]
    found = [(f["function"], f["file"] and Path(f["file"]).name, f["line"]) for f in frames]
    return found, "\n".join(line for line in err.splitlines() if "warning" in line)


@pytest.mark.parametrize(
    "flags", ["-gdwarf-2", "-gdwarf-4", "-gdwarf-5", "-gz", "-gz=zlib-gnu", "-flto", "-no-pie"]
)
def test_inline_frames_are_on_by_default(flags: str, tmp_path: Path) -> None:
    assert _at_outer(_build(tmp_path, flags)) == (INLINED, "")


def test_no_inline_leaves_them_out(tmp_path: Path) -> None:
    assert _at_outer(_build(tmp_path), "--no-inline") == ([("outer", None, None)], "")


@pytest.mark.pitfall("return address past the call")
def test_a_return_address_has_the_line_of_its_call(tmp_path: Path) -> None:
    source = "void stop(void) { for (;;); }\nint main(void) {\nstop();\nreturn 0;\n}"
    program = build("x86_64", tmp_path, source, "-O0 -g")
    listing = output("objdump", "--disassemble=main", program.file)
    after = program.bias + int(listing.partition("<stop>\n")[2].partition(":")[0], 16)
    recording = PerfData.of(program)
    recording.sample(program["stop"], [after])
    recording.sample(after)
    called, interrupted = recording.unwind("--sysroot", program.sysroot)
    assert (called.column("line")[1], interrupted.column("line")[0]) == (3, 4)


def test_code_that_is_linked_at_address_0(tmp_path: Path) -> None:
    assert _at_outer(_build(tmp_path, "-nostdlib -static -Wl,-Ttext=0,-e,main")) == (INLINED, "")


def _with_dwz(folder: Path, *options: str) -> Program:
    """As a distribution ships it: stripped, and with a debug file that shares part of its DWARF."""
    require("dwz")
    program, twin = _build(folder), _build(folder, name="twin.c")
    output("dwz", "-m", folder / "shared", *options, program.file, twin.file)
    moved(folder / "shared", program.sysroot / _SHARED[1:])
    split_debug(program, program.sysroot / f"usr/lib/debug/{by_build_id(program)}.debug")
    return program


@pytest.mark.parametrize("link", [_SHARED, "../../.dwz/shared.debug"])
def test_dwarf_that_dwz_has_shared(link: str, tmp_path: Path) -> None:
    program = _with_dwz(tmp_path, "-M", link)
    assert _at_outer(program) == (INLINED, "")
    (program.sysroot / _SHARED[1:]).unlink()
    frames, warnings = _at_outer(program)
    assert frames == INLINED[-1:] and f"{link}, which dwz made, was not found" in warnings


def test_dwz_in_the_form_of_dwarf_5(tmp_path: Path) -> None:
    program = _with_dwz(tmp_path, "-5", "-M", _SHARED)
    assert _at_outer(program) == (INLINED, "")
    (program.sysroot / _SHARED[1:]).unlink()
    frames, warnings = _at_outer(program)
    assert frames == INLINED[-1:] and "which dwz made, was not found" in warnings


@pytest.mark.parametrize(
    ("form", "place"),
    [
        ("-4", "tree/deep/shared.debug"),
        ("-4", "tree/renamed"),
        ("-4", "sysroot/usr/lib/debug/.dwz/shared.debug"),
        ("-5", "tree/shared.debug"),
        ("-5", "tree/deep/shared.debug"),
    ],
)
def test_dwzs_file_when_the_debug_file_is_elsewhere(form: str, place: str, tmp_path: Path) -> None:
    program = _with_dwz(tmp_path, *["-5"] * (form == "-5"), "-M", _SHARED)
    moved(next(program.sysroot.rglob(".build-id/*/*")), tmp_path / "tree/program.debug")
    moved(program.sysroot / _SHARED[1:], tmp_path / place)
    assert _at_outer(program, "--debug-dir", tmp_path / "tree") == (INLINED, "")


@pytest.mark.parametrize("version", [4, 5])
def test_split_dwarf(version: int, tmp_path: Path) -> None:
    program = _build(tmp_path, f"-gsplit-dwarf -gdwarf-{version}")
    assert _at_outer(program) == (INLINED, "")
    (unit,) = tmp_path.rglob("*.dwo")
    unit.unlink()
    frames, warnings = _at_outer(program)
    assert [name for name, _, _ in frames] == ["outer"] and unit.name in warnings
    os.mkfifo(unit)
    frames, warnings = _at_outer(program)
    assert [name for name, _, _ in frames] == ["outer"] and unit.name in warnings


def test_split_dwarf_in_a_package(tmp_path: Path) -> None:
    require("llvm-symbolizer")  # llvm-dwp comes with it
    program = _build(tmp_path, "-gsplit-dwarf -gdwarf-4")
    (unit,) = tmp_path.rglob("*.dwo")
    output("llvm-dwp", unit, "-o", f"{program.file}.dwp")
    unit.unlink()
    assert _at_outer(program) == (INLINED, "")


@pytest.mark.parametrize(
    ("version", "place"),
    [
        (4, "tree/program.dwp"),
        (4, "sysroot/bin/program.dwp"),
        (4, "tree/program.dwo"),
        (5, "tree/objects/program.dwo"),
        (5, "sysroot/bin/program.dwo"),
    ],
)
def test_split_dwarf_of_a_separate_debug_file(version: int, place: str, tmp_path: Path) -> None:
    require("llvm-symbolizer")  # llvm-dwp comes with it
    flags, options = f"-gsplit-dwarf -gdwarf-{version}", ("--debug-dir", tmp_path / "tree")
    program = _build(tmp_path, flags)
    split_debug(program, tmp_path / "tree/program.debug")
    unit = moved(next(tmp_path.rglob("*.dwo")), tmp_path / "unit")
    if place.endswith(".dwp"):
        output("llvm-dwp", unit, "-o", unit := tmp_path / "package")
    if place.startswith("sysroot") and place.endswith(".dwo"):  # that is where it was built
        program.sysroot = moved(program.sysroot, tmp_path / "moved")
        place = place.replace("sysroot", "moved")
    moved(unit, tmp_path / place)
    assert _at_outer(program, *options) == (INLINED, "")


def test_the_dwo_file_of_another_build_is_not_read(tmp_path: Path) -> None:
    program = _build(tmp_path, "-gsplit-dwarf")
    (tmp_path / "other").mkdir()
    _build(tmp_path / "other", "-gsplit-dwarf -Dinner=wrong")
    (unit,) = program.sysroot.rglob("*.dwo")
    moved(next((tmp_path / "other").rglob("*.dwo")), unit)
    frames, warnings = _at_outer(program)
    assert [name for name, _, _ in frames] == ["outer"] and unit.name in warnings


def test_an_archive_takes_the_package_and_dwzs_file(tmp_path: Path) -> None:
    require("llvm-symbolizer")  # llvm-dwp comes with it
    for folder in "split", "dwz":
        (tmp_path / folder).mkdir()
    split = _build(tmp_path / "split", "-gsplit-dwarf -gdwarf-4")
    split_debug(split, split.sysroot / f"usr/lib/debug/{by_build_id(split)}.debug")
    (unit,) = split.sysroot.rglob("*.dwo")
    output("llvm-dwp", unit, "-o", f"{split.file}.dwp")
    for program in split, _with_dwz(tmp_path / "dwz", "-5", "-M", _SHARED):
        recording = PerfData.of(program)
        recording.sample(program["outer"])
        (path := tmp_path / "perf.data").write_bytes(recording.as_file())
        unspool("archive", path, "--sysroot", program.sysroot, "-o", tmp_path / "all.tar")
        shutil.rmtree(program.sysroot)
        assert script(tmp_path / "all.tar")[0].functions == ["inner", "middle", "outer"]


@pytest.mark.parametrize("link", [True, False])
def test_a_debug_file_beside_the_program_that_was_named(link: bool, tmp_path: Path) -> None:
    program = _build(tmp_path)
    debug = split_debug(program, program.file.with_name("symbols" if link else "program.debug"))
    if link:
        output("objcopy", f"--add-gnu-debuglink={debug}", program.file)
    log = f"#0 0x1000 (/usr/bin/program+{program.symbols['outer']:#x})"
    assert "inlined.h:2" in unspool("symbolize", "--exe", program.file, stdin=log.encode()).out


@pytest.mark.parametrize(
    ("built_in", "name", "path"),
    [
        ("./nptl", "program.c", "nptl/program.c"),
        ("./a/b", "program.c", "a/b/program.c"),
        (".", "twice/twice/program.c", "twice/twice/program.c"),
    ],
)
def test_a_relative_folder_of_compilation_counts_once(
    built_in: str, name: str, path: str, tmp_path: Path
) -> None:
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    flags = f"-g -gdwarf-5 -fdebug-prefix-map={tmp_path}={built_in}"
    program = build("x86_64", tmp_path, "int main(void) { return 0; }", flags, name=name)
    recording = PerfData.of(program)
    recording.sample(program["main"])
    assert recording.unwind("--sysroot", program.sysroot)[0].column("file") == [path]
