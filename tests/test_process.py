"""`stack --pid` on processes that the tests start, which must be left as they were found."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import unspool as api
from tests.support import Program, build, faults, refusal, require, stubs, unspool
from tests.support.faults import chain, running, stack, until
from unspool.sources import process as reading
from unspool.sources.process import open_process

Process = subprocess.Popen[bytes]
_ATTACHING = """
import sys, unspool
unspool.attach(int(sys.argv[1]))
print(flush=True)
from unspool.sources.process import open_process
while True:
    open_process(int(sys.argv[1]))
"""
_EXECS = """
#include <pthread.h>
#include <unistd.h>
void *idle(void *unused) { for (;;) pause(); }
void *again(void *words) { usleep(3000); execv(*(char **)words, words); return NULL; }
int main(int count, char **words) {
    pthread_t thread;
    for (int n = 0; n < 20; n++) pthread_create(&thread, NULL, idle, NULL);
    pthread_create(&thread, NULL, again, words);
    idle(NULL);
}
"""
_SLEEPS = """
#include <linux/sched.h>
#include <sys/syscall.h>
#include <unistd.h>
char byte;
__attribute__((noipa)) int stuck(void) { return !syscall(SYS_clone, CLONE_VFORK, 0, 0, 0, 0); }
int main(void) { return stuck() && read(0, &byte, 1); }
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    faults.require_ptrace()
    return faults.native(tmp_path_factory.mktemp("native"))


def _field(name: str, pid: int) -> set[str]:
    """Its values among the threads."""
    statuses = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return {re.search(rf"{name}:\s+(\S+)", status)[1] for status in statuses}


def _answers(process: Process) -> bool:
    process.stdin.write(b"?")
    return process.stdout.read(1) == b"?"


@contextlib.contextmanager
def _waiting(*command: object) -> Iterator[tuple[Process, list[int]]]:
    """The process and its idlers, once its first thread is in `echo`."""
    with running(*command) as process:
        _, *idlers = map(int, process.stdout.readline().split())
        assert _answers(process)
        yield process, idlers


def _assert_whole(process: Process, idlers: list[int], *options: object) -> None:
    threads = stack("--pid", process.pid, *options)
    expected = {process.pid: ("faults", ["echo", "main"])}
    expected |= {tid: ("idler", ["idle"]) for tid in idlers}
    assert {thread["tid"]: (thread["comm"], chain(thread)) for thread in threads} == expected
    assert {(thread["pid"], thread["signal"]) for thread in threads} == {(process.pid, None)}


def test_every_thread_and_it_runs_on(program: Program) -> None:
    with _waiting(program.file, "wait") as (process, idlers):
        _assert_whole(process, idlers)
        assert _field("TracerPid", process.pid) == {"0"} and _answers(process)
        assert {t["pid"] for t in stack("--pid", idlers[0])} == {process.pid}


def test_a_32_bit_process(program: Program, tmp_path: Path) -> None:
    program = faults.native(tmp_path, "-O2 -static", "i386")
    try:
        subprocess.run([program.file, "exit"], check=True)
    except OSError:
        pytest.skip("needs a kernel that runs i386 programs")
    with _waiting(program.file, "wait") as (process, idlers):
        _assert_whole(process, idlers)


def test_a_program_that_was_deleted_and_replaced(program: Program, tmp_path: Path) -> None:
    program = faults.native(tmp_path)
    with _waiting(program.file, "wait") as (process, idlers):
        program.file.unlink()
        faults.native(tmp_path, "-O0")
        _assert_whole(process, idlers)


@pytest.mark.pitfall("containers")
def test_another_mount_namespace(program: Program, tmp_path: Path) -> None:
    """Outside it, another build has the program's path. Neither has a build-id."""
    require("unshare")
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    inner = faults.native(tmp_path / "inner", "-O2 -Wl,--build-id=none").file
    outer = faults.native(tmp_path / "outer", "-O0 -Wl,--build-id=none").file
    script = f"mount --bind {inner.parent} {outer.parent} && exec {outer} wait"
    with _waiting("unshare", "-Urm", "sh", "-c", script) as (process, idlers):
        _assert_whole(process, idlers)


def test_a_stopped_process_stays_stopped(program: Program) -> None:
    with _waiting(program.file, "wait") as (process, idlers):
        process.send_signal(signal.SIGSTOP)
        until(lambda: _field("State", process.pid) == {"T"})
        _assert_whole(process, idlers)
        until(lambda: _field("State", process.pid) == {"T"})
        process.send_signal(signal.SIGCONT)
        assert _answers(process)


def test_a_process_whose_first_thread_has_ended(program: Program) -> None:
    with running(program.file, "leave") as process:
        _, *idlers = map(int, process.stdout.readline().split())
        until(lambda: "Z" in _field("State", process.pid))
        threads = stack("--pid", process.pid)
        assert {t["tid"]: chain(t) for t in threads} == {tid: ["idle"] for tid in idlers}


@pytest.mark.parametrize("mode", ["pester", "churn"])
def test_amid_signals_and_threads_that_come_and_go(mode: str, program: Program, caplog) -> None:
    """The program exits if it loses a signal."""
    with _waiting(program.file, mode) as (process, idlers):
        for _ in range(40):
            assert {thread.tid for thread in api.attach(process.pid)} > {process.pid, *idlers}
        assert _answers(process) and "ended as it was read" not in caplog.text


def test_a_process_that_execs_as_it_is_read(tmp_path: Path, no_hang: None) -> None:
    """An exec waits for the threads that it kills, and holds up any attach until then."""
    faults.require_ptrace()
    with running(build("x86_64", tmp_path, _EXECS).file) as process:
        read = 0
        for _ in range(150):
            with contextlib.suppress(api.UnspoolError):
                read += bool(open_process(process.pid).threads)
        assert read and process.poll() is None


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_process_that_ends_as_it_is_read(
    ending: signal.Signals, program: Program, monkeypatch: pytest.MonkeyPatch, caplog
) -> None:
    copy_thread = reading._copy_thread

    def then_ends(*arguments):
        copy = copy_thread(*arguments)
        process.send_signal(ending)
        until(lambda: len(list(Path(f"/proc/{process.pid}/task").iterdir())) == 1)
        return copy

    monkeypatch.setattr(reading, "_copy_thread", then_ends)
    with _waiting(program.file, "wait") as (process, idlers):
        first = min(process.pid, *idlers)  # the ids can wrap around
        assert [thread.tid for thread in open_process(process.pid).threads] == [first]
    assert "ended as it was read; showing 1 of its 3 threads" in caplog.text


def test_a_thread_in_uninterruptible_sleep(tmp_path: Path) -> None:
    faults.require_ptrace()
    with running(build("x86_64", tmp_path, _SLEEPS).file) as process:
        until(lambda: _field("State", process.pid) == {"D"})
        out, err = unspool("stack", "--json", "--no-inline", "--pid", process.pid)
        (thread,) = faults.parsed(out)
        assert (thread.functions[:3], thread["end"]) == (["syscall", "stuck", "main"], "outermost")
        assert "uninterruptible sleep" in err
        process.stdin.close()
        assert process.wait(60) == 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_runs_on_if_unspool_is_ended(ending: signal.Signals, program: Program) -> None:
    with _waiting(program.file, "pester") as (process, _):
        command = sys.executable, "-c", _ATTACHING, process.pid
        with running(*command, stderr=subprocess.DEVNULL) as tracer:
            tracer.stdout.readline()
            while _field("TracerPid", process.pid) == {"0"}:
                assert tracer.poll() is None
            tracer.send_signal(ending)
            tracer.wait(60)
        assert _field("TracerPid", process.pid) == {"0"}
        assert _answers(process) and not _field("State", process.pid) & {"T", "t"}


def test_a_process_that_is_traced_already(program: Program) -> None:
    with _waiting(program.file, "wait") as (process, _), stubs.gdbserver(process.pid, attach=True):
        (tracer,) = _field("TracerPid", process.pid)
        error = refusal("stack", "--pid", process.pid)
    assert f"process {tracer} is tracing it already; detach that" in error


def test_a_process_that_has_ended(program: Program) -> None:
    with running(program.file, "exit") as process:
        until(lambda: _field("State", process.pid) == {"Z"})
        assert "it has ended" in refusal("stack", "--pid", process.pid)
    assert "no such process" in refusal("stack", "--pid", 1 << 23)  # above any pid_max
    with pytest.raises(api.UnspoolError, match="backtrace"):
        api.attach(os.getpid())
