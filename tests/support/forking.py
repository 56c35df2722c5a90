"""Runs the command in a fork of a Python that has imported it, which saves most of a short run."""

import multiprocessing
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

COMMANDS = ("archive", "check", "diff", "report", "script", "selftest", "stack", "symbolize")
_SLOW_IMPORTS = (
    "unspool.code.lift",
    "unspool.code.sweep",
    "unspool.sources.perf.recording",
    "symbolic",
    "platformdirs",
    *(f"unspool.cli.{command}" for command in COMMANDS),
)

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, *_SLOW_IMPORTS])


def _child(
    arguments: list[str],
    environment: dict[str, str],
    streams: list[Connection],
    limits: dict[int, int],
) -> None:
    for kind, most in limits.items():
        resource.setrlimit(kind, (most, most))
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin, sys.argv = os.fdopen(0), ["unspool", *arguments]

    from unspool.__main__ import run

    run()


def _read(stream: Connection) -> bytes:
    with stream, os.fdopen(stream.fileno(), "rb", closefd=False) as file:
        return file.read()


def _write(stream: Connection, data: bytes) -> None:
    with stream, os.fdopen(stream.fileno(), "wb", closefd=False) as file:
        file.write(data)


def run(
    arguments: list[str], stdin: bytes, timeout: float, limits: dict[int, int] | None = None
) -> subprocess.CompletedProcess[bytes]:
    (given, giving), (out, to_out), (err, to_err) = (_context.Pipe(duplex=False) for _ in range(3))
    streams = [given, to_out, to_err]
    child = _context.Process(
        target=_child, args=(arguments, dict(os.environ), streams, limits or {})
    )
    child.start()
    for stream in streams:
        stream.close()
    with ThreadPoolExecutor(3) as threads:
        threads.submit(_write, giving, stdin)  # it need not read all
        outputs = [threads.submit(_read, stream) for stream in (out, err)]
        child.join(timeout)
        if (status := child.exitcode) is None:
            child.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
    child.close()
    return subprocess.CompletedProcess(arguments, status, *(each.result() for each in outputs))
