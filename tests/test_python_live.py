"""Python frames in a process that runs on: by --pid, the library, the agent and a gdb stub."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

import unspool
from tests.support.faults import gdb, require_native, require_ptrace, running, stack, until
from tests.support.pythons import RELEASES, STACKS, Call, calls_in, listed_threads, shown_threads
from tests.support.stubs import HOST, gdbserver
from tests.support.tools import PYTHONS, require, require_python

pytestmark = pytest.mark.usefixtures("shared_cache")

_AGENT = "--via", "sh -c"
# Each chain has one letter. A torn one mixes them, or has them under the wrong native function.
_BUSY = """
import os
def a0(): return max([1, 2], key=a1)
def a1(_): return a2()
def a2(): return 1
def b0(): return sorted([1, 2], key=b1)
def b1(_): return b2()
def b2(): return 1
os.write(1, b"\\n")
while True: a0(), b0()
"""


@contextlib.contextmanager
def _waiting(version: str, folder: Path, *before: str) -> Iterator[tuple[int, list[list[Call]]]]:
    """The pid of what was started, and what faulthandler says of Python's threads."""
    require_native()
    require_ptrace()
    with (folder / "listed").open("w") as listed:
        command = *before, require_python(version), "-I", "-S", STACKS, "wait"
        with running(*command, stderr=listed) as process:
            assert process.stdout.readline() == b"\n"
            yield process.pid, listed_threads((folder / "listed").read_text())


@contextlib.contextmanager
def _busy(version: str) -> Iterator[int]:
    require_ptrace()
    with running(require_python(version), "-I", "-S", "-c", _BUSY) as process:
        process.stdout.readline()
        yield process.pid


def _until_still(pid: int) -> None:
    tasks = list(Path(f"/proc/{pid}/task").glob("*/stat"))
    until(lambda: all(") S " in task.read_text() for task in tasks))


def _assert_untorn(names: list[str], native: list[str | None]) -> None:
    chains = [[f"{letter}{n}" for n in (2, 1, 0)] + ["<module>"] for letter in "ab"]
    assert any(names == chain[-len(names) :] for chain in chains), names
    if "list_sort_impl" in native:
        assert names[-2] == "b0"
    if "min_max" in native:
        assert names[-2] == "a0"


@pytest.mark.parametrize("version", RELEASES)
def test_waiting_threads(version: str, tmp_path: Path) -> None:
    with _waiting(version, tmp_path) as (pid, listed):
        threads = stack("--pid", pid, "--no-inline")
    assert len(listed) == 10 and shown_threads(threads) == listed
    assert not any("python_end" in thread for thread in threads)


def test_in_a_pid_namespace(tmp_path: Path) -> None:
    require("unshare")
    container = "unshare", "--map-root-user", "--pid", "--kill-child"
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    with _waiting(PYTHONS[-1], tmp_path, *container) as (outer, listed):
        pid = int(Path(f"/proc/{outer}/task/{outer}/children").read_text())
        assert shown_threads(stack("--pid", pid, "--no-inline")) == listed


@pytest.mark.parametrize("version", RELEASES)
def test_a_busy_thread_is_seen_at_one_moment(version: str) -> None:
    seen = set()
    with _busy(version) as pid:
        for _ in range(6):
            (thread,) = unspool.attach(pid)
            names = [frame.function for frame in thread.frames if frame.kind == "python"]
            _assert_untorn(names, [frame.function for frame in thread.frames])
            seen.add((tuple(frame.address for frame in thread.frames), thread.python_end))
    assert len(seen) > 1 and {end for _, end in seen} == {None}


def test_through_the_agent(tmp_path: Path) -> None:
    """It cannot hold a thread while the heap is read, so a busy one may have to go without."""
    with _waiting(PYTHONS[-1], tmp_path) as (pid, listed):
        _until_still(pid)
        assert shown_threads(stack(*_AGENT, "--pid", pid, "--no-inline")) == listed
    with _busy(PYTHONS[-1]) as pid:
        (thread,) = stack(*_AGENT, "--pid", pid, "--no-inline")
    if names := [call.function for call in calls_in(thread)]:
        _assert_untorn(names, thread.functions)
    else:
        assert thread["python_end"] == "ran-on"


@pytest.mark.test_all
def test_in_gcores_core(tmp_path: Path) -> None:
    """It leaves out the constant that tells the release, and does not say that this is data."""
    with _waiting(PYTHONS[0], tmp_path) as (pid, listed):
        gdb("--readnever", "-p", pid, commands=[f"gcore {tmp_path / 'core'}"])
    assert shown_threads(stack(tmp_path / "core", "--no-inline")) == listed


@pytest.mark.test_all
def test_behind_gdbserver(tmp_path: Path) -> None:
    with _waiting(PYTHONS[0], tmp_path) as (pid, listed), gdbserver(pid, attach=True) as (port, _):
        assert shown_threads(stack("--gdb", f"{HOST}:{port}", "--no-inline")) == listed
