"""What a run says on standard error: progress while it lasts, and advice at its end."""

import contextlib
import os
import pty
import select
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import UNSPOOL, Event, PerfData, unspool
from tests.support import perfdata as perf
from tests.support.chain import chain, frames, in_leaf, returns


def _summary(recording: PerfData, *options: object) -> str:
    return unspool("report", "-", *options, stdin=recording.as_file()).err


@pytest.mark.parametrize(
    ("size", "advice"),
    [(512, "dwarf,8192"), (8192, "dwarf,32768"), (32768, "dwarf,65528"), (65528, "perf can copy")],
)
def test_which_stack_size_to_record_with(size: int, advice: str, tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording = in_leaf(program)
    recording.events = (Event(stack_size=size),)
    for stack in (frames(program, "middle"), frames(program, "middle"), b""):
        recording.sample(program["leaf_return"], stack, cut=True)
    options = "--sysroot", program.sysroot, "--methods=cfi,code"  # the first would mend the others
    counts, what_to_do = _summary(recording, *options).splitlines()
    assert counts.startswith("4 samples, 1 with a whole stack (25.0%)")
    assert counts.endswith("stack-truncated (2), no-stack (1)")
    assert what_to_do.endswith(advice)


def test_the_missing_file_that_ends_most_stacks_comes_first() -> None:
    recording = PerfData()
    recording.build_ids["/lib/4.so"] = b"\xab" * 20
    for n in (1, 2, 3, 4, 4, 5):
        recording.mmap(f"/lib/{n}.so", n << 12, 0x1000)
        recording.sample(n << 12, bytes(8))
    _, first, *_, last = _summary(recording).splitlines()
    assert first.startswith(f"/lib/4.so (build-id {'ab' * 20}) was not found")
    assert "--sysroot" in first and last.startswith("2 more files")


def _add_guessed(recording: PerfData, addresses: list[int], methods: list[str]) -> None:
    """A stack that ended as `guessed`, as docs/record.md says that it is stored."""
    codes, guessed = {"context": 0, "cfi": 1, "frame-pointer": 5, "scan": 7}, 10
    notes = b"UNSP\1" + bytes([guessed, 2, 0]) + b"".join(bytes([codes[m], 0]) for m in methods)
    notes = notes.ljust(20, b"\0")
    parts = {perf.RAW: recording.pack("I", len(notes)) + notes}
    recording.sample(addresses[0], chain=[perf.IN_USER, *addresses], parts=parts)


def test_a_guessed_stack_is_not_whole_and_its_cause_is_named(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording = PerfData.of(program, Event(fields=perf.BASIC | perf.CALLCHAIN | perf.RAW))
    stack, sysroot = returns(program, "leaf", "middle", "root"), ("--sysroot", program.sysroot)
    _add_guessed(recording, stack, ["context", "frame-pointer", "cfi"])
    for _ in range(2):
        _add_guessed(recording, stack, ["context", "cfi", "scan"])
    counts, *_, advice = _summary(recording, *sysroot).splitlines()
    assert counts == "3 samples, 0 with a whole stack (0.0%); the others end in guessed (3)"
    assert advice.startswith("guessed: frames may be missing; most guesses began in middle (/bin/")

    for n in (1, 2, 2, 2):
        recording.mmap(f"/lib/{n}.so", n << 12, 0x1000)
        _add_guessed(recording, [(n << 12) + 8, *stack[1:]], ["context", "scan", "cfi"])
    *_, advice, first, second = _summary(recording, *sysroot).splitlines()
    assert advice.startswith("guessed: frames may be missing") and "middle" not in advice
    assert first.startswith("/lib/2.so was not found") and second.startswith("/lib/1.so")


@pytest.mark.parametrize("fields", [perf.BASIC, perf.BASIC | perf.CALLCHAIN])
def test_a_recording_without_stack_copies(fields: int) -> None:
    recording = PerfData("x86_64", Event(fields=fields))
    recording.sample(0x1000, chain=[perf.IN_USER, 0x1000])
    assert "record with --call-graph dwarf" in _summary(recording)


@pytest.mark.parametrize(("read_format", "lost"), [(0, 14), (16, 7)])
def test_lost_samples_are_counted_once(read_format: int, lost: int) -> None:
    """With PERF_FORMAT_LOST, perf ends by repeating the ring's losses as LOST_SAMPLES."""
    recording = PerfData("x86_64", Event(read_format=read_format))
    recording.sample(0x1000)
    for count in (3, 4):
        recording.record(2, recording.pack("QQ", 1, count))
    recording.record(13, recording.pack("Q", 7))
    assert f"\n{lost} samples were lost" in _summary(recording)


def _during_a_long_run(screen: int, stderr: int, seconds: float) -> bytes:
    """Feeds samples until something is shown, or for so many seconds."""
    recording = PerfData()
    start = recording.as_pipe()
    for _ in range(20):
        recording.sample(0x1000, bytes(60_000))
    recording.round()
    command, shown = [*UNSPOOL, "report", "-", "-o", os.devnull, "--format=top"], b""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=stderr) as run:
        os.close(stderr)
        run.stdin.write(start)
        deadline = time.monotonic() + seconds
        (watch := select.poll()).register(screen, select.POLLIN)
        while time.monotonic() < deadline and not watch.poll(100):
            run.stdin.write(b"".join(recording.records))
        run.stdin.close()
        with contextlib.suppress(OSError):  # how a terminal tells that its other end is closed
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert run.returncode == 0
    return shown


def test_a_long_run_shows_progress_on_a_terminal(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TERM", "xterm")
    bar, _, summary = _during_a_long_run(*pty.openpty(), seconds=30).rpartition(b"\x1b[2K")
    assert b"Unwinding" in bar and b"with a whole stack" in summary


def test_there_is_no_progress_in_a_log() -> None:
    shown = _during_a_long_run(*os.pipe(), seconds=2)
    assert b"with a whole stack" in shown and b"Unwinding" not in shown


def test_no_option_is_advised_that_was_given(tmp_path: Path) -> None:
    program = chain("x86_64", tmp_path)
    recording = in_leaf(program)
    recording.sample(program["leaf_return"], b"", cut=True)
    advice = _summary(recording, "--sysroot", program.sysroot).splitlines()[1]
    assert advice.startswith("no-stack: ") and "--call-graph" not in advice
