"""Running `unspool record` on tests/programs/workload.c, and reading its output with perf."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from . import command
from .command import UNSPOOL, Stack
from .faults import running
from .programs import build, library
from .running import SOURCES
from .tools import output, require

PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
_SAMPLE = re.compile(r"^ *(\d+) +(\d+)\.(\d{9}): +(\S+): *\n((?:\t.*\n)*)", re.M)


def require_sampling(paranoid: int = 2) -> None:
    """2 allows our own processes, 1 the kernel too, and 0 the whole system."""
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1]
    is_admin = int(capabilities, 16) >> 21 & 1
    if not PARANOID.exists() or (int(PARANOID.read_text()) > paranoid and not is_admin):
        pytest.skip(f"needs root, or sysctl kernel.perf_event_paranoid={paranoid}")


def without_privileges() -> list[str]:
    """What to put before a command."""
    require("setpriv")
    return ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def workload(row: str, folder: Path, flags: str = "") -> Path:
    """The program, with `plugin` beside it. This machine need not have a 32-bit C library."""
    require_sampling()
    source = (SOURCES / "workload.c").read_text()
    build(row, folder, source, "-O2 -g -shared -fPIC -DPLUGIN", name="plugin.c")
    if row == "i386":
        loader = library(row, "ld-linux.so.2").resolve()
        flags += f" -Wl,--dynamic-linker={loader},-rpath={loader.parent}"
    return build(row, folder, source, f"-O2 -g -pthread {flags}", name="workload.c").file


@contextlib.contextmanager
def serving(*words: object, **options: object) -> Iterator[subprocess.Popen[bytes]]:
    """A command that ends in the workload, once that has a busy thread and a blocked one."""
    with running(*words, "serve", **options) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def recording_server(program: Path, path: Path, *options: object, **others: object):
    words = *UNSPOOL, "record", "-o", path, *options, "--", program
    return serving(*words, stderr=subprocess.PIPE, **others)


def children(pid: int) -> list[int]:
    """Of `record`: the command, then the process that reads the kernel's rings."""
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.01)


def let_run(pid: int, seconds: float) -> None:
    end = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) >= end)


def stop(pid: int) -> None:
    """Returns once it has stopped, and so has finished any write that it was in."""
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T")


def script(path: object, *arguments: object) -> list[Stack]:
    """With no lines, which would index the C library's for each test."""
    return command.script(path, "--no-inline", *arguments)


def with_chain(stacks: list[Stack], chain: str) -> list[Stack]:
    """Those in the chain's first function. There must be some, all whole and with its callers."""
    names = chain.split()
    found = [stack for stack in stacks if names[0] in stack.functions]
    assert found, f"no sample is in {names[0]}"
    for stack in found:
        at = stack.functions.index(names[0])
        assert (stack.functions[at : at + len(names)], stack["end"]) == (names, "outermost")
    return found


def perfs_stacks(path: Path, *options: object) -> dict[tuple[int, int, str], list[tuple[int, str]]]:
    """By thread, time and event: each frame's address, which is an offset in a file, and name."""
    require("perf")
    fields = "-F", "tid,time,event,ip,sym", "--ns", "--no-inline", "--max-stack", 10_000
    return {
        (int(tid), int(seconds + nanoseconds), event): [
            (int(address, 16), name)
            for address, name in re.findall(r"^\s+(\w+) (.*)", frames, re.M)
        ]
        for tid, seconds, nanoseconds, event, frames in _SAMPLE.findall(
            output("perf", "script", "-i", path, *fields, *options)
        )
    }
