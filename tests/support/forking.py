"""Runs the command in a fork of a Python that has imported it, which saves most of a short run."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from unittest import mock

COMMANDS = (
    *("agent", "annotate", "archive", "check", "diff", "record", "report", "script"),
    *("selftest", "stack", "symbolize", "sysprof", "trace"),
)
_OF_EACH_TEST = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "PYTEST_CURRENT_TEST")

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([f"{__package__}.warm"])


def _lasting_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _OF_EACH_TEST}


@cache
def start_server() -> dict[str, str]:
    """Gives its environment. With its heap in huge pages, a fork has few page tables to copy."""
    with mock.patch.dict(os.environ, GLIBC_TUNABLES="glibc.malloc.hugetlb=1"):
        forkserver.ensure_running()
    return _lasting_environment()


def can_run(arguments: list[str]) -> bool:
    """A fork has the server's modules.

    A program that it records or traces gets the server's environment, with the session's HOME and
    the server's GLIBC_TUNABLES. So a test that changes the environment gets a real process.
    """
    if not arguments or arguments[0] not in COMMANDS:
        return False
    servers, ours = start_server(), _lasting_environment()
    if arguments[0] in ("record", "trace"):
        return servers == ours
    return servers.get("PYTHONPATH") == ours.get("PYTHONPATH")


def _child(
    arguments: list[str],
    environment: dict[str, str],
    streams: list[Connection],
    limits: dict[int, int],
) -> None:
    os.setpgid(0, 0)  # so that what it starts can be killed with it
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
        try:
            # The outputs end when the command has, and all that it started.
            is_late = bool(wait(outputs, timeout).not_done)
            child.join(0 if is_late else timeout)
            if is_late or (status := child.exitcode) is None:
                raise subprocess.TimeoutExpired(arguments, timeout)
        except BaseException:  # or Ctrl-C, which does not reach another process group
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            raise
    child.close()
    return subprocess.CompletedProcess(arguments, status, *(each.result() for each in outputs))
