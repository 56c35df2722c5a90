"""`stack --gdb` on gdbserver and qemu-user, and on stubs that misbehave."""

import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pytest

import unspool as api
from tests.support import ROWS, Program, faults, refusal, unspool
from tests.support.command import UNSPOOL
from tests.support.faults import CHAINS, SEGV, chain, parsed, stack
from tests.support.placing import moved
from tests.support.stubs import HOST, answering, gdbserver, packet, qemu_stub, serving


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Program:
    return faults.native(tmp_path_factory.mktemp("native"))


def _at(port: int) -> tuple[str, str]:
    return "--gdb", f"{HOST}:{port}"


@pytest.mark.parametrize("row", ROWS)
def test_qemu_user(row: str, tmp_path: Path) -> None:
    program = faults.emulated(row, tmp_path)
    options = "--sysroot", program.sysroot
    with qemu_stub(program) as port:
        (thread,) = stack(*_at(port), "--continue", *options)
    # On MIPS the store is in the delay slot of the return, whose line is the next.
    line = faults.FAULT_LINE + row.startswith("mips")
    assert chain(thread) == CHAINS[""] and thread["frames"][0]["line"] == line
    assert thread["signal"]["name"] == "SIGSEGV" and thread["pid"] in (None, thread["tid"])

    with qemu_stub(program) as port:
        (thread,) = stack(*_at(port), *options)
    first = program.path if row == "riscv32" else "/ld"
    assert first in thread["frames"][0]["module"] and thread["signal"] is None


def test_threads_under_qemu_user(tmp_path: Path) -> None:
    program = faults.emulated("aarch64", tmp_path)
    with qemu_stub(program, "threads") as port:
        first, *others = stack(*_at(port), "--continue", "--sysroot", program.sysroot)
    assert chain(first) == CHAINS["threads"]
    assert sorted(map(chain, others)) == [["idle"], ["idle"], ["main"]]


def test_a_missing_program_behind_a_stub(tmp_path: Path) -> None:
    program = faults.emulated("ppc32", tmp_path)
    shutil.copytree(program.sysroot, root := tmp_path / "root")
    exe, options = moved(root / "bin/faults", tmp_path / "exe"), ("--continue", "--sysroot", root)
    with qemu_stub(program) as port:
        err = unspool("stack", *_at(port), *options).err
    assert f"(build-id {program.build_id.hex()}) was not found in {root}" in err
    with qemu_stub(program) as port:
        assert chain(stack(*_at(port), *options, "--exe", exe)[0]) == CHAINS[""]


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_gdbserver_runs_to_the_crash_and_stays_there(row: str, tmp_path: Path) -> None:
    program = faults.native(tmp_path, "-O2 -g" + " -static" * (row == "i386"), row)
    with gdbserver(program.file, "threads") as (port, pid):
        assert [thread["signal"] for thread in stack(*_at(port))] == [None]
        first, *others = stack(*_at(port), "--continue")
        assert (chain(first), first["signal"], first["pid"]) == (CHAINS["threads"], SEGV, pid)
        expected = [("faults", ["main"]), ("idler", ["idle"]), ("idler", ["idle"])]
        assert sorted((thread["comm"], chain(thread)) for thread in others) == expected
        assert stack(*_at(port))[0] == first


def test_going_on_delivers_the_signal(program: Program) -> None:
    with gdbserver(program.file, "nested") as (port, _):
        stops = [stack(*_at(port), "--continue")[0] for _ in range(3)]
    assert [stop["signal"]["name"] for stop in stops] == ["SIGUSR1", "SIGUSR2", "SIGSEGV"]
    assert chain(stops[2]) == CHAINS["nested"]


def test_gdbserver_attached_to_a_process(program: Program) -> None:
    faults.require_ptrace()
    with faults.running(program.file, "wait") as process:
        pid, *idlers = map(int, process.stdout.readline().split())
        with gdbserver(pid, attach=True) as (port, _):
            threads = {t["tid"]: t for t in parsed(unspool("stack", "--json", *_at(port)).out)}
            assert [chain(threads[tid]) for tid in idlers] == [["idle"]] * 2
            os.kill(pid, signal.SIGRTMIN)
            first, *_ = api.connect(HOST, port, resume=True)
            assert first.signal.number == signal.SIGRTMIN


def test_a_program_that_ends_or_takes_no_signal(program: Program) -> None:
    with gdbserver(program.file, "exit") as (port, _):
        assert "the program has ended" in refusal("stack", *_at(port), "--continue")
    with gdbserver(program.file, "wait") as (port, _):
        assert "took no signal in 2 s" in refusal("stack", *_at(port), "--continue", "--timeout", 2)


def _status(pid: int) -> str:
    """Empty once the process has been reaped."""
    try:
        return Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _runs_free(process: subprocess.Popen[bytes]) -> bool:
    faults.until(lambda: "TracerPid:\t0\n" in _status(process.pid))
    process.stdin.write(b"?")
    return process.stdout.read(1) == b"?"


@pytest.fixture
def held(program: Program) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    """A process that echoes its input, and the port of the gdbserver that has stopped it."""
    faults.require_ptrace()
    with faults.running(program.file, "wait", start_new_session=True) as process:
        process.stdout.readline()
        with gdbserver(process.pid, attach=True) as (port, _):
            yield process, port


def test_detaching_gives_the_same_stacks_and_lets_the_program_run(held: tuple) -> None:
    process, port = held
    stopped = stack(*_at(port), "--disassemble")
    assert "tracing stop" in _status(process.pid)
    out, err = unspool("stack", "--json", *_at(port), "--disassemble", "--detach")
    assert parsed(out) == stopped and "runs on" not in err and _runs_free(process)


def test_detaching_after_an_error(held: tuple, tmp_path: Path) -> None:
    process, port = held
    refusal("stack", *_at(port), "--detach", "-o", tmp_path / "no/such/folder")
    assert _runs_free(process)


def test_detaching_when_no_signal_comes(held: tuple) -> None:
    process, port = held
    with pytest.raises(api.UnspoolError, match="took no signal"):
        api.connect(HOST, port, resume=True, timeout=0.5, detach=True)
    assert _runs_free(process)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_detaching_when_unspool_is_interrupted(held: tuple, number: int) -> None:
    process, port = held
    command = *UNSPOOL, "stack", *_at(port), "--continue", "--detach"
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with faults.running(*command, preexec_fn=heeding) as waiting:
        faults.until(lambda: "tracing stop" not in _status(process.pid))
        waiting.send_signal(number)
        assert waiting.wait(30)
    assert _runs_free(process)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGINT])
def test_detaching_delivers_the_signal(held: tuple, number: int) -> None:
    process, port = held
    process.send_signal(number)
    first, *_ = api.connect(HOST, port, resume=True, detach=True)
    assert first.signal.number == number == -process.wait(30)


def test_a_signal_that_detaching_withholds_is_named(held: tuple) -> None:
    process, port = held
    process.send_signal(signal.SIGINT)
    stack(*_at(port), "--continue")
    assert "runs on without its SIGINT" in unspool("stack", *_at(port), "--detach").err
    assert _runs_free(process)


@pytest.mark.parametrize("options", [(), ("--continue",)])
def test_detaching_from_a_program_that_gdbserver_started(program: Program, options: tuple) -> None:
    with gdbserver(program.file) as (port, pid):
        assert "warning" not in unspool("stack", *_at(port), "--detach", *options).err
        faults.until(lambda: not _status(pid))


def test_detaching_from_qemu_user_delivers_the_signal(tmp_path: Path) -> None:
    """Only by the handlers of two signals does the program come to its crash."""
    program, started = faults.emulated("aarch64", tmp_path), []
    with qemu_stub(program, "nested", started=started) as port:
        (thread,) = stack(*_at(port), "--continue", "--detach", "--sysroot", program.sysroot)
        assert (thread["signal"]["name"], chain(thread)) == ("SIGUSR1", ["raises_first", "main"])
        assert started[0].wait(30) == -signal.SIGSEGV


def _chatter(client: socket.socket) -> None:
    while True:
        client.sendall(packet(b"O41"))
        client.recv(64)


def _garbling(client: socket.socket) -> None:
    while client.recv(64):
        client.sendall(b"+$OK#00")


@pytest.mark.parametrize(
    ("talk", "cause"),
    [
        (answering(lambda request: b""), "no answer in 1 seconds"),
        (_chatter, "no answer in 1 seconds"),
        (lambda client: client.recv(999), "closed the connection"),
        (answering(lambda request: b"SSH-2.0\r\n"), "does not speak"),
        (_garbling, "damaged"),
        (answering(lambda request: b"-"), "damaged"),
        (answering(lambda request: packet(b"")), "no stopped program"),
        (answering(lambda r: packet(b"S05" if r == b"?" else b"")), "no auxiliary vector"),
        (answering(lambda r: packet(b"S05" if r == b"?" else b"m1")), "no architecture"),
    ],
)
def test_a_stub_that_misbehaves(talk: object, cause: str) -> None:
    with serving(talk) as port:
        error = refusal("stack", *_at(port), "--timeout", 1 if "answer" in cause else 30)
    assert error.startswith(f"unspool: {HOST}:{port}: ") and cause in error


def test_a_port_that_nothing_listens_on() -> None:
    with socket.socket() as held:
        held.bind((HOST, 0))
        assert "refused; start `gdbserver" in refusal("stack", *_at(held.getsockname()[1]))
