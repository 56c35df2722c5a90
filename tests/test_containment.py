"""An input never reaches beyond itself: not by the paths that it names, nor by changing."""

import os
import pwd
import re
import shutil
import sys
from pathlib import Path

import pytest

import unspool as library
from tests.support import DEMO, PerfData, Program, output, require, unspool
from tests.support.chain import chain, in_leaf
from tests.support.placing import NAMES, by_build_id
from unspool.modules.locate import Locator

pytestmark = pytest.mark.usefixtures("no_hang")


@pytest.fixture
def program(tmp_path: Path) -> Program:
    return chain("x86_64", tmp_path, flags="-g")


def _fifo(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    os.mkfifo(path)


def test_mapped_paths_that_are_no_files(tmp_path: Path) -> None:
    _fifo(tmp_path / "fifo"), _fifo(tmp_path / "jit-7.dump")
    paths = [tmp_path / "fifo", tmp_path / "jit-7.dump", tmp_path, "/dev/zero", "/" + "x" * 5000]
    recording = PerfData()
    for n, path in enumerate(paths, 1):
        recording.mmap(str(path), n << 20, 0x1000)
        recording.sample(n << 20)
    assert [stack.functions for stack in recording.unwind()] == [[None]] * len(paths)


def test_fifos_wherever_a_debug_file_may_be(program: Program, home: Path) -> None:
    recording, debug = in_leaf(program), program.file.with_name("linked.debug")
    output("objcopy", "--only-keep-debug", program.file, debug)
    output("objcopy", "--strip-debug", f"--add-gnu-debuglink={debug}", program.file)
    _fifo(debug)
    _fifo(program.sysroot / f"usr/lib/debug/{by_build_id(program)}.debug")
    _fifo(home / f".debug/{by_build_id(program)}/debug")
    (stack,) = recording.unwind("--sysroot", program.sysroot, "--debug-dir", program.sysroot)
    assert stack.functions == NAMES


def test_paths_that_climb_write_nothing(program: Program, tmp_path: Path, home: Path) -> None:
    folder = tmp_path / "a/b/c"
    folder.mkdir(parents=True)
    program.path = f"/../../..{program.path}"
    path = in_leaf(program).write(folder)
    before = set(tmp_path.rglob("*"))
    unspool("report", path, "--sysroot", program.sysroot, "--format", "gmon", "-o", folder / "g")
    unspool("archive", path, "--sysroot", program.sysroot, "-o", folder / "g/a.tar")
    assert "leaf" in unspool("report", folder / "g/a.tar").out
    assert {new.parent for new in set(tmp_path.rglob("*")) - before} == {folder, folder / "g"}
    assert [each.name for each in home.iterdir()] == [".cache"]


_SHRINKING = """
import os, sys, unspool
recording, sysroot, when, *victims = sys.argv[1:]
with unspool.open(recording, sysroot=sysroot) as samples:
    for n, sample in enumerate(samples):
        for victim in victims if n == int(when) else ():
            os.truncate(victim, 100)
print(n + 1)
"""


@pytest.mark.usefixtures("empty_cache")
def test_a_file_that_shrinks_while_it_is_read(tmp_path: Path, home: Path) -> None:
    sysroot = shutil.copytree(DEMO[-1], tmp_path / "sysroot")
    command = sys.executable, "-c", _SHRINKING, DEMO[0], sysroot
    count = output(*command, -1)
    shutil.rmtree(next(home.glob(".cache/unspool/tables-*")))
    assert output(*command, 0, *sysroot.glob("bin/*")) == count != "1\n"


def test_dwarf_of_an_absurd_size_costs_only_its_lines(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path, flags="-g -gz")
    section = next(s for s in program.elf.iter_sections() if s.compressed)
    with program.file.open("r+b") as file:
        file.seek(section["sh_offset"] + 8)
        file.write((1 << 60).to_bytes(8, "little"))  # its size once decompressed
    path = in_leaf(program).write(tmp_path)
    out, err = unspool("script", path, "--sysroot", program.sysroot)
    assert all(name in out for name in NAMES) and "its DWARF cannot be read" in err


def test_a_recording_with_missing_files_opens_no_connection(tmp_path: Path) -> None:
    require("strace")
    log = tmp_path / "log"
    traced = "strace", "--seccomp-bpf", "-fo", log, "-e", "trace=network,execve", sys.executable
    output(*traced, "-m", "unspool", "report", DEMO[0], "-o", tmp_path / "profile.html")
    assert re.findall(r"^\d+ +(\w+)\(", log.read_text(), re.M) == ["execve"]


def test_a_user_with_no_home(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("HOME"), monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    for sysroot, end in (None, "missing-binary"), (DEMO[-1], "outermost"):
        with library.open(DEMO[0], sysroot=sysroot) as samples:
            assert next(samples).end == end


def test_a_file_that_is_deleted_once_open_keeps_its_lines(program: Program) -> None:
    binary = Locator().open(program.file)
    program.file.unlink()
    assert binary.names.sources_at(program.symbols["leaf"])[-1].file.endswith("program.S")
