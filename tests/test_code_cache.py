"""The stacks depend neither on the cache nor on the order of the samples."""

import gc
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.samples import replay
from tests.support import Stack, script
from tests.support.chain import chain
from tests.support.executed import Unwound, assert_exact, stepped
from tests.support.tools import output
from unspool.modules.locate import Locator
from unspool.table.answers import Answers
from unspool.table.store import Store

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory: pytest.TempPathFactory) -> referee.Inputs:
    case = stepped("frames.c", "thumb", clang=True)
    return referee.write_inputs([case], tmp_path_factory.mktemp("cache"), "bare")


def _run(inputs: referee.Inputs) -> list[Stack]:
    return script(inputs.perf_data, "--sysroot", inputs.sysroot)


def _entries(home: Path) -> dict[Path, tuple[int, bytes]]:
    """A file that is written again has another inode."""
    paths = sorted(home.glob(".cache/unspool/code-*/*/*"))
    return {path: (path.stat().st_ino, path.read_bytes()) for path in paths}


@pytest.fixture
def cold(inputs: referee.Inputs, home: Path) -> list[Stack]:
    stacks = _run(inputs)
    assert_exact(list(map(Unwound, inputs.samples, stacks)))
    assert _entries(home)
    gc.collect()  # which writes the answers for single places; they would stand in for the entries
    for folder in home.glob(".cache/unspool/places-*"):
        shutil.rmtree(folder)
    return stacks


def test_a_warm_cache_is_only_read(inputs: referee.Inputs, cold: list[Stack], home: Path) -> None:
    before = _entries(home)
    assert _run(inputs) == cold
    assert _entries(home) == before


def test_damaged_entries_are_made_again(
    inputs: referee.Inputs, cold: list[Stack], home: Path
) -> None:
    before = {path: data for path, (_, data) in _entries(home).items()}
    for n, (path, data) in enumerate(before.items()):
        half = len(data) // 2
        flipped = data[:half] + bytes([data[half] ^ 0x10]) + data[half + 1 :]
        path.write_bytes((b"", data[:half], flipped, b"[]")[n % 4])
    assert _run(inputs) == cold
    assert {path: data for path, (_, data) in _entries(home).items()} == before


def test_the_answers_for_single_places(inputs: referee.Inputs, home: Path) -> None:
    """They are written at exit, so this takes whole processes."""
    command = [sys.executable, "-m", "unspool", "script", "--json", inputs.perf_data, "--sysroot"]
    cold = output(*command, inputs.sysroot)
    inodes = {path: path.stat().st_ino for path in home.glob(".cache/unspool/places-*/*")}
    assert inodes and output(*command, inputs.sysroot) == cold
    assert all(path.stat().st_ino == inode for path, inode in inodes.items())
    for path in inodes:
        path.write_bytes(path.read_bytes()[:-1])
    assert output(*command, inputs.sysroot) == cold
    assert all(path.stat().st_ino != inode for path, inode in inodes.items())


def test_a_cache_that_cannot_be_written(
    inputs: referee.Inputs, cold: list[Stack], home: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (home / "file").touch()  # unlike a folder's mode, this stops root too
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "file"))
    assert _run(inputs) == cold


def test_samples_in_reverse_order(
    inputs: referee.Inputs, cold: list[Stack], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    case, pid = inputs.samples[0].case, inputs.samples[0].pid
    states = [
        (dict(s.registers), s.memory[case.stack][s.registers[case.arch.sp] - case.stack :])
        for _, s in replay(inputs.samples)
    ]
    with (tmp_path / "perf.data").open("wb") as file:
        writer = referee.PerfWriter(file, case.arch)
        writer.add_process(pid, 1, case.name, case.mappings, case.stack)
        for time, state in enumerate(reversed(states), 2):
            writer.add_sample(pid, time, *state)
        writer.finish()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    backward = _run(inputs._replace(perf_data=tmp_path / "perf.data"))
    assert [(s["frames"], s["end"]) for s in reversed(backward)] == [
        (s["frames"], s["end"]) for s in cold
    ]


def test_nothing_is_kept_of_a_file_that_is_rewritten_meanwhile(tmp_path: Path, home: Path) -> None:
    program = chain("aarch64", tmp_path)
    binary = Locator([program.sysroot]).open(program.file)
    answers, store = Answers(binary), Store(binary)
    answers["table"][1] = store.get("before", lambda: 1)
    program.file.write_bytes(b"")
    assert store.get("after", lambda: 2) == 2
    del answers
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["before"]
