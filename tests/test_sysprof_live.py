"""The filter as Sysprof runs it: between FIFOs, under Ctrl-C, on processes that are running."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.referee import chains_in
from tests.support import PID, UNSPOOL, Program, build, script
from tests.support.captures import Capture, filtered
from tests.support.chain import chain, returns
from tests.support.faults import running
from tests.support.running import SOURCES

pytestmark = pytest.mark.usefixtures("no_hang")

_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
_LIBRARY = 'void through(void (*call)(void)) { call(); __asm__ volatile(""); }'


def _built(row: str, folder: Path) -> Program:
    """A 32-bit one is static, as this machine need not have its C library."""
    flags = "-O2 -D_GNU_SOURCE" + " -static" * (row == "i386")
    return build(row, folder, (SOURCES / "own_stack.c").read_text(), flags)


def _sample(capture: Capture, process: subprocess.Popen[bytes], library: object = "") -> int:
    """Returns the true return address of the innermost frame."""
    process.stdin.write(f"{library}\n".encode())
    *values, stack, caller = process.stdout.readline().decode().split()
    registers = dict(zip(("pc", "sp", "bp"), (int(value, 16) for value in values), strict=True))
    capture.add_sample(process.pid, 1, registers, bytes.fromhex(stack))
    return int(caller, 16)


@pytest.mark.parametrize("row", ["x86_64", "i386"])
def test_mappings_and_a_deleted_file_come_from_proc(row: str, tmp_path: Path) -> None:
    program, capture = _built(row, tmp_path), Capture(row, "x86_64")
    with running(program.file) as process:
        caller = _sample(capture, process)
        program.file.unlink()
        result = filtered(capture)
        (stack,) = script("-", stdin=bytes(capture))
    assert stack.functions[:3] == ["snapshot", "outer", "main"] and stack["end"] == "outermost"
    assert result.stacks == [stack.addresses] and stack.addresses[1] == caller
    assert f"\n{process.pid} program -- " in result.err


def test_a_library_that_is_loaded_later(tmp_path: Path) -> None:
    program, capture = _built("x86_64", tmp_path), Capture("x86_64")
    library = build("x86_64", tmp_path, _LIBRARY, "-O2 -shared -fPIC", name="later.c")
    command = [*UNSPOOL, "sysprof", "--debug"]
    with running(program.file) as process, subprocess.Popen(command, bufsize=0, **_PIPES) as job:
        _sample(capture, process)
        job.stdin.write(first := bytes(capture))
        while b"unwound" not in job.stderr.readline():
            pass
        _sample(capture, process, library.file)
        err = job.communicate(bytes(capture)[len(first) :])[1].decode()
    names = [line.split()[-2] for line in err.splitlines()[:4]]
    assert names == ["snapshot", "outer", "through", "main"] and "(outermost)" in err


def _memfd_with(library: Program, closing: contextlib.ExitStack) -> str:
    """The path by which another process can load it."""
    file = closing.enter_context(os.fdopen(os.memfd_create("plugin"), "wb", buffering=0))
    file.write(library.file.read_bytes())
    return f"/proc/{os.getpid()}/fd/{file.fileno()}"


def test_libraries_in_memfds_of_one_name(tmp_path: Path) -> None:
    if not os.access(next(Path("/proc/self/map_files").iterdir()), os.R_OK):
        pytest.skip("needs the privilege to open /proc/PID/map_files")
    program, capture = _built("x86_64", tmp_path), Capture("x86_64")
    source = "static void INNER(void (*call)(void)) { call(); } void through(void *f) { INNER(f); }"
    with running(program.file) as process, contextlib.ExitStack() as closing:
        for name in "first", "second":
            flags = f"-shared -fPIC -DINNER={name}"
            library = build("x86_64", tmp_path, source, flags, name="plugin.c")
            _sample(capture, process, _memfd_with(library, closing))
        stacks = script("-", stdin=bytes(capture))
    assert [(stack.functions[2:5], stack["end"]) for stack in stacks] == [
        (["first", "through", "main"], "outermost"),
        (["second", "through", "main"], "outermost"),
    ]


def test_a_process_that_only_has_the_number_is_not_consulted(tmp_path: Path) -> None:
    program, capture = chain("x86_64", tmp_path), Capture("x86_64")
    capture.add_process(os.getpid(), "recorded")
    capture.map(program, os.getpid())
    capture.in_leaf(program, pid=os.getpid())
    result = filtered(capture, "--sysroot", program.sysroot)
    assert result.stacks == [returns(program, "leaf", "middle", "root")]
    assert f"{os.getpid()} recorded -- " in result.err


def test_as_eu_stacktrace_between_fifos(tmp_path: Path) -> None:
    program, capture = chain("arm", tmp_path), Capture("arm")
    capture.map(program)
    sideband = len(bytes(capture))
    capture.in_leaf(program)
    os.mkfifo(source := tmp_path / "in")
    os.mkfifo(sink := tmp_path / "out")
    command = [Path(sys.executable).with_name("eu-stacktrace"), "--sysroot", program.sysroot]
    with (
        subprocess.Popen([*command, "--input", source, "--output", sink], **_PIPES) as job,
        source.open("wb", buffering=0) as writer,
        sink.open("rb") as reader,
    ):
        for byte in bytes(capture):
            writer.write(bytes([byte]))
        (found,) = chains_in(reader.read(sideband + 32 + 3 * 8))  # with the input still open
        assert (found.pid, found.addresses) == (PID, returns(program, "leaf", "middle", "root"))
        writer.close()
        assert (reader.read(), job.wait()) == (b"", 0)


def _interrupt(job: subprocess.Popen[bytes], frame: bytes) -> None:
    """Signals that come together count once, so a frame's passage shows that it was taken."""
    job.send_signal(signal.SIGINT)
    job.stdin.write(frame)
    assert job.stdout.read(len(frame)) == frame


@pytest.mark.parametrize("third", [False, True])
def test_two_interrupts_are_survived(third: bool) -> None:
    capture = Capture("x86_64")
    capture.add_process(PID, "program")
    header, frame = bytes(capture)[:256], bytes(capture)[256:]
    with subprocess.Popen([*UNSPOOL, "sysprof"], bufsize=0, **_PIPES) as job:
        job.stdin.write(header)
        assert job.stdout.read(256) == header
        _interrupt(job, frame)
        _interrupt(job, frame)
        if third:
            job.send_signal(signal.SIGINT)
            job.wait()
        err = job.communicate()[1].decode()
    assert (job.returncode, "final summary" in err) == (int(third), not third)
    assert err.count("Waiting for input to finish") == 1


def test_a_reader_that_has_gone_is_fatal() -> None:
    with subprocess.Popen([*UNSPOOL, "sysprof"], **_PIPES) as job:
        job.stdout.close()
        job.stdin.write(bytes(Capture("x86_64")))
        job.stdin.close()
        assert job.wait() == 2 and b"cannot be written" in job.stderr.read()
