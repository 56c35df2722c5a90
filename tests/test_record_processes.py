"""`record -p 1,2`: here, and through the agent by perf events and by ptrace."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import UNSPOOL, refusal, unspool
from tests.support.agents import without_perf
from tests.support.faults import require_native, require_ptrace, running, until
from tests.support.recording import (
    cpu_seconds,
    let_run,
    require_sampling,
    script,
    serving,
    with_chain,
    workload,
)

pytestmark = pytest.mark.usefixtures("shared_cache", "no_hang")

_BUSY = "thread_spin thread_work thread_main"


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    require_native()
    return workload("x86_64", tmp_path_factory.mktemp("processes"))


@pytest.fixture(params=["here", "events", "ptrace"])
def where(request: pytest.FixtureRequest, tmp_path: Path) -> list[str]:
    if request.param == "ptrace":
        require_ptrace()
        return ["--via", f"{without_perf('x86_64', tmp_path)} sh -c"]
    return ["--via", "sh -c"] if request.param == "events" else []


def test_each_is_sampled_once_until_the_last_ends(
    where: list[str], program: Path, tmp_path: Path
) -> None:
    path = tmp_path / "out.data"
    with serving(program) as first, serving(program) as second:
        tids = {int(task.name) for task in Path(f"/proc/{second.pid}/task").iterdir()}
        (thread,) = tids - {second.pid}
        pids = "-p", f"{first.pid},{second.pid}", "-p", thread, "--pid", second.pid
        words = *UNSPOOL, "record", *where, *pids, "-F", 99, "--no-inline", "-o", path
        before = cpu_seconds(second.pid)
        with running(*words, stderr=subprocess.DEVNULL) as job:
            until(lambda: path.exists() or job.poll() is not None)
            let_run(first.pid, 0.1)
            first.stdin.close(), first.wait()
            let_run(second.pid, 0.3)
            assert job.poll() is None
            second.stdin.close()
            os.waitid(os.P_PID, second.pid, os.WEXITED | os.WNOWAIT)
            used = cpu_seconds(second.pid) - before
            assert job.wait() == 0
    stacks = with_chain(script(path), _BUSY)
    assert {stack["pid"] for stack in stacks} == {first.pid, second.pid}
    assert stacks[-1]["pid"] == second.pid
    # Two events on one thread would give two samples for each 99th of a second that it has run.
    assert sum(stack["pid"] == second.pid for stack in stacks) < 1.1 * 99 * used + 3


def test_the_blocked_threads_of_each(where: list[str], program: Path, tmp_path: Path) -> None:
    require_sampling(1)
    path = tmp_path / "out.data"
    with serving(program) as first, serving(program) as second:
        pids = f"{first.pid},{second.pid}"
        unspool("record", *where, "--off-cpu", "-p", pids, "-d", 0.1, "-o", path)
    waits = with_chain(script(path), "wait_for_input main")
    assert {stack["pid"] for stack in waits} == {first.pid, second.pid}


def test_the_one_that_does_not_exist_is_named(
    where: list[str], program: Path, tmp_path: Path
) -> None:
    path = tmp_path / "out.data"
    with serving(program) as server:
        said = refusal("record", *where, "-p", f"4194304,{server.pid}", "-o", path)
    named = "no such process as 4194304;" if where else "process 4194304: there is no such process"
    assert named in said and not path.exists()


@pytest.mark.parametrize("words", ["-p 1,", "-p 1,x", "-p 1,0", "-p 1,2 --all", "-p 1,2 true"])
def test_wrong_usage(words: str) -> None:
    assert "Usage:" in unspool("record", *words.split(), status=2).err
