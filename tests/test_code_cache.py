"""The stacks depend neither on the cache nor on the order of the samples."""

import gc
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks import referee
from benchmarks.referee.inputs.samples import replay
from tests.support import PerfData, Stack, script
from tests.support.chain import chain, frames
from tests.support.executed import Unwound, assert_exact, stepped
from tests.support.tools import output
from unspool.table.store import Store

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory: pytest.TempPathFactory) -> referee.Inputs:
    case = stepped("frames.c", "thumb", clang=True)
    return referee.write_inputs([case], tmp_path_factory.mktemp("cache"), "bare")


def _run(inputs: referee.Inputs) -> list[Stack]:
    return script(inputs.perf_data, "--sysroot", inputs.sysroot)


def _stores(home: Path) -> dict[Path, bytes]:
    gc.collect()  # which saves them
    return {path: path.read_bytes() for path in home.glob(".cache/unspool/tables-*/*/*")}


@pytest.fixture
def cold(inputs: referee.Inputs, home: Path) -> list[Stack]:
    stacks = _run(inputs)
    assert_exact(list(map(Unwound, inputs.samples, stacks)))
    assert _stores(home)
    return stacks


def test_a_warm_cache_is_only_read(inputs: referee.Inputs, cold: list[Stack], home: Path) -> None:
    before = _stores(home)
    assert _run(inputs) == cold
    assert _stores(home) == before


def test_a_copied_sysroot_is_warm(
    inputs: referee.Inputs, cold: list[Stack], home: Path, tmp_path: Path
) -> None:
    before = _stores(home)
    copy = shutil.copytree(inputs.sysroot, tmp_path / "copy", copy_function=shutil.copyfile)
    assert _run(inputs._replace(sysroot=copy)) == cold
    assert _stores(home) == before


def test_tables_read_back_give_the_same_stacks(
    inputs: referee.Inputs, cold: list[Stack], monkeypatch: pytest.MonkeyPatch
) -> None:
    """What is noted of each site would stand in for the tables."""
    monkeypatch.setattr(Store, "notes", lambda *_, **__: {})
    assert _run(inputs) == cold


@pytest.mark.parametrize("damage", ["cut", "flipped", "replaced"])
def test_damaged_records_are_made_again(
    inputs: referee.Inputs, cold: list[Stack], home: Path, damage: str
) -> None:
    for path, data in _stores(home).items():
        half = len(data) // 2
        flipped = data[:half] + bytes(byte ^ 0x10 for byte in data[half:])
        path.write_bytes({"cut": data[:half], "flipped": flipped, "replaced": b"[]"}[damage])
    assert _run(inputs) == cold
    mended = _stores(home)
    assert _run(inputs) == cold
    assert _stores(home) == mended


def test_a_command_saves_as_it_exits(inputs: referee.Inputs, home: Path) -> None:
    command = [sys.executable, "-m", "unspool", "script", "--json", inputs.perf_data, "--sysroot"]
    cold, saved = output(*command, inputs.sysroot), _stores(home)
    assert saved and output(*command, inputs.sysroot) == cold
    assert _stores(home) == saved


def test_a_cache_that_cannot_be_written(
    inputs: referee.Inputs, cold: list[Stack], home: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (home / "file").touch()  # unlike a folder's mode, this stops root too
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "file"))
    assert _run(inputs) == cold


def test_what_follows_from_a_files_path_is_not_kept_with_its_contents(tmp_path: Path) -> None:
    """A scan passes over the stale frames of the loader, which it knows by its name."""
    program, missing_code = chain("x86_64", tmp_path, "framed indirect, *%rax"), 0x7000_0000

    def scanned_as(path: str) -> list[str | None]:
        program.file.rename(program.sysroot / path[1:])
        program.path = path
        recording = PerfData.of(program)
        recording.mmap("/lib/missing.so", missing_code, 4096)
        recording.sample(missing_code + 16, frames(program, "indirect"))
        (stack,) = recording.unwind("--sysroot", program.sysroot, "--methods", "scan")
        return stack.functions

    assert scanned_as("/bin/renamed") == [None, "indirect"]
    assert scanned_as("/bin/ld-linux.so.2") == [None]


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
