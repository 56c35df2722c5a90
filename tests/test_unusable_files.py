"""What is said of a binary that is there but cannot serve, and of one that only its name tells."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import UNSPOOL, PerfData, Program, binutil, build, output, require, unspool
from tests.support.chain import chain, in_leaf
from tests.support.placing import NAMES, by_build_id, moved, split_debug


@pytest.fixture
def program(tmp_path: Path) -> Program:
    return chain("x86_64", tmp_path, flags="-g")


def _report(recording: PerfData, *options: object) -> tuple[str, str]:
    return unspool("report", "-", "--format", "folded", *options, stdin=recording.as_file())


def _is_named(out: str) -> bool:
    return ";".join(NAMES[::-1]) in out


def _cut(file: Path, lost: int) -> str:
    size = file.stat().st_size
    os.truncate(file, size - lost)
    return f"{file} is cut short ({size - lost:,} of {size:,} bytes)"


def _assert_called_unreadable(file: Path, program: Program, *options: object) -> None:
    require("setpriv")
    file.chmod(0o111)
    ordinary = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    command = [*ordinary, *UNSPOOL, "report", "-", "--sysroot", program.sysroot, *options]
    done = subprocess.run(command, input=in_leaf(program).as_file(), capture_output=True)
    assert f"{file} cannot be read (Permission denied)" in done.stderr.decode()
    assert b"not found" not in done.stderr


def test_a_file_that_may_not_be_read(program: Program) -> None:
    _assert_called_unreadable(program.file, program)


def test_one_in_a_debug_directory_that_may_not_be_read(program: Program, tmp_path: Path) -> None:
    file = moved(program.file, tmp_path / "tree/out/program")
    _assert_called_unreadable(file, program, "--debug-dir", tmp_path / "tree")


def test_a_debug_file_that_may_not_be_read(program: Program) -> None:
    to = program.sysroot / f"usr/lib/debug/{by_build_id(program)}.debug"
    _assert_called_unreadable(split_debug(program, to), program)


def test_a_file_that_is_not_elf(program: Program) -> None:
    program.file.write_text("version https://git-lfs.github.com/spec/v1\n")
    err = _report(in_leaf(program), "--sysroot", program.sysroot)[1]
    assert f"{program.file} cannot be used (it is not an ELF file)" in err


def test_a_library_that_is_cut_short_keeps_its_exported_names(tmp_path: Path) -> None:
    program = build("x86_64", tmp_path, "int shown(int n) { return n + 1; }", "-g -shared")
    recording = PerfData.of(program)
    recording.sample(program["shown"])
    cause = _cut(program.file, 100)
    out, err = _report(recording, "--sysroot", program.sysroot)
    assert ";shown " in out and err.count(cause) == 1


def test_a_file_that_is_cut_before_its_build_id_is_no_other_build(program: Program) -> None:
    recording = in_leaf(program)
    cause = _cut(program.file, program.file.stat().st_size - 100)
    err = _report(recording, "--sysroot", program.sysroot)[1]
    assert cause in err and "does not match" not in err


def test_a_whole_copy_is_preferred(program: Program, tmp_path: Path) -> None:
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/copy").write_bytes(program.file.read_bytes())
    _cut(program.file, 100)
    options = "--sysroot", program.sysroot, "--debug-dir", tmp_path / "tree"
    out, err = _report(in_leaf(program), *options)
    assert _is_named(out) and "cut short" not in err


def test_a_debug_file_that_is_cut_short(program: Program) -> None:
    debug = split_debug(program, program.sysroot / f"usr/lib/debug/{by_build_id(program)}.debug")
    cause = _cut(debug, 100)
    assert cause in _report(in_leaf(program), "--sysroot", program.sysroot)[1]


def test_with_no_recorded_build_id_a_debug_directory_is_searched_by_name(
    program: Program, tmp_path: Path
) -> None:
    recording, tree = in_leaf(program), tmp_path / "tree"
    recording.build_ids.clear()
    options = "--sysroot", program.sysroot, "--debug-dir", tree
    file = moved(program.file, tree / "a/renamed")
    assert "it needs its own name" in _report(recording, *options)[1]

    file = moved(file, tree / "b/program")
    output(binutil("x86_64", "strip"), file, "-o", tree / "a/program")
    chain("aarch64", tree / "c")
    out, err = _report(recording, *options)
    assert _is_named(out) and f"{file} is taken for it by name" in err

    other = chain("x86_64", tree / "d", "func extra; nop; endfunc extra")
    out, err = _report(recording, *options)
    assert not _is_named(out) and str(other.file) in err and "only the one that ran" in err
