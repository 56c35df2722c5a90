"""What is left of a recording that was not allowed to end."""

import os
from pathlib import Path

import pytest

from tests.support import unspool
from tests.support.command import completed
from tests.support.recording import (
    recording_server,
    require_sampling,
    script,
    stop,
    wait_until,
    with_chain,
    workload,
)

pytestmark = pytest.mark.usefixtures("no_hang")


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return workload("x86_64", tmp_path_factory.mktemp("killed"))


def _kill_a_recording(program: Path, path: Path, *options: str) -> None:
    """Once the file shows the thread that starts last, and between two writes."""
    with recording_server(program, path, *options) as job:
        wait_until(lambda: b"thread_spin" in completed(["script", "--no-inline", path]).stdout)
        stop(job.pid)
        job.kill()


@pytest.mark.parametrize("options", [(), ("--raw",)])
def test_sigkill_leaves_what_was_recorded(options, program: Path, tmp_path: Path) -> None:
    _kill_a_recording(program, path := tmp_path / "out.data", "-e", "task-clock:u", *options)
    stacks = with_chain(script(path), "main_spin main_work main")
    assert {stack["event"] for stack in stacks} == {"task-clock:u"}
    assert "did not finish" in unspool("report", path, "--no-inline").err
    assert list(tmp_path.iterdir()) == [path]


def test_waits_keep_their_lengths(program: Path, tmp_path: Path) -> None:
    require_sampling(paranoid=1)
    (late := tmp_path / "late").write_text(f'#!/bin/sh\nsleep 0.2; exec {program} "$@"')
    late.chmod(0o700)
    _kill_a_recording(late, path := tmp_path / "out.data", "--raw", "--off-cpu")
    waits = [s["period"] for s in script(path) if (s["event"], s["comm"]) == ("off-cpu", "sleep")]
    assert max(waits) > 0.19e9


def test_the_earlier_output_outlives_a_killed_run(program: Path, tmp_path: Path) -> None:
    (path := tmp_path / "out.data").write_text("earlier")
    (tmp_path / "out.data.old").write_text("perf's")
    _kill_a_recording(program, path)
    unspool("record", "-o", path, program, "deep")
    others = {file.name: file.read_text() for file in tmp_path.iterdir() if file != path}
    assert others == {"out.data.old": "perf's", "out.data.old1": "earlier"}
    assert "did not finish" not in unspool("report", path, "--no-inline").err


def test_a_power_cut_may_leave_zeros_at_the_end(program: Path, tmp_path: Path) -> None:
    _kill_a_recording(program, path := tmp_path / "out.data")
    before, size = script(path), path.stat().st_size
    os.truncate(path, size + 4096)
    assert script(path) == before
