"""programs/faults.c: building it, running it, and the stacks that its source guarantees."""

import contextlib
import json
import os
import platform
import re
import resource
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from benchmarks.referee.recording import toolchain
from benchmarks.referee.recording.recipes import Recipe

from .command import Stack, unspool
from .programs import Program, build
from .tools import LIBC_ROWS, output, require, require_row

SOURCE = Path(__file__).resolve().parents[1] / "programs/faults.c"
FAULT_LINE = SOURCE.read_text().partition("/* the fault */")[0].count("\n") + 1
SEGV = {"number": 11, "name": "SIGSEGV", "address": "0x18"}
EIGHT = [f"level_{n}" for n in range(8, 0, -1)]
CHAINS = {  # of the crashing thread, by the program's argument
    "": [*EIGHT, "main"],
    "threads": [*EIGHT, "worker"],
    "null": ["calls_null", "main"],
    "nested": [
        *("level_8", "on_second", "<signal>", "raises_second"),
        *("on_first", "<signal>", "raises_first", "main"),
    ],
    "stack-below": ["level_8", "on_second", "<signal>", "raises_second", "on_other_stack", "main"],
    "stack-above": ["level_8", "on_second", "<signal>", "raises_second", "on_other_stack"],
}
QEMU_CORE_ROWS = tuple(row for row in LIBC_ROWS if row != "riscv64")
OWN = set(re.findall(r"(?:CALLS\(|WANDER\(|APART \w+ \*?|int (?=main))(\w+)", SOURCE.read_text()))


class Crash(NamedTuple):
    core: Path
    tids: list[int]  # the process's and its two idlers', if it has them


def stack(*arguments: object, stdin: bytes = b"") -> list[Stack]:
    return parsed(unspool("stack", "--json", *arguments, stdin=stdin).out)


def parsed(lines: str) -> list[Stack]:
    return [Stack(json.loads(line)) for line in lines.splitlines()]


def chain(thread: Stack) -> list[str]:
    """The program's own functions and the signal frames, of a stack that must be whole."""
    assert thread["end"] == "outermost", thread.functions
    names = ("<signal>" if f["kind"] == "signal" else f["function"] for f in thread["frames"])
    return [name for name in names if name in OWN or name == "<signal>"]


def require_native() -> None:
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86_64 machine")


def require_ptrace() -> None:
    """Of a process that is not the tracer's child."""
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if os.geteuid() and scope.exists() and scope.read_text().strip() != "0":
        pytest.skip("needs root, or kernel.yama.ptrace_scope=0")


def native(folder: Path, flags: str = "-O2 -g", row: str = "x86_64") -> Program:
    require_native()
    return build(row, folder, SOURCE.read_text(), flags, name=SOURCE.name)


def emulated(row: str, folder: Path, flags: str = "-O2", link: str = "") -> Program:
    """With its libraries in its sysroot."""
    require_row(row)
    path = toolchain.build(Recipe(SOURCE, "faults", flags, link=link), row, folder / "sysroot")
    return Program(row, folder / "sysroot", path)


def qemu_command(program: Program, mode: str, *options: object) -> list[str]:
    """To be run in the sysroot."""
    target = toolchain.TARGETS[program.row]
    settings = ["-s", "512K", "-L", program.sysroot, "-E", "LD_LIBRARY_PATH=/lib", *options]
    cpu = ["-cpu", target.cpu] if target.cpu else []
    return [target.qemu, *cpu, *map(str, settings), f".{program.path}", mode]


def dumping(kernel: bool) -> Callable[[], None]:
    if resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY:
        pytest.skip("needs no limit on the size of cores")

    def prepare() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (resource.RLIM_INFINITY,) * 2)
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 19,) * 2)
        if not kernel:  # qemu's own core, if it leaves one, is then small
            Path("/proc/self/coredump_filter").write_text("0")

    return prepare


class Ran(NamedTuple):
    core: Path
    done: subprocess.CompletedProcess[bytes]


def ran_to_core(command: list[str], folder: Path, timeout: float = 60) -> Ran:
    """Runs a command that crashes, in a folder that has no core yet. It may start with qemu."""
    if is_native := not command[0].startswith("qemu"):
        require_kernel_cores()
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": timeout}
    done = subprocess.run(command, cwd=folder, preexec_fn=dumping(kernel=is_native), **options)
    cores = list(folder.glob("core*" if is_native else "qemu_*.core"))
    assert len(cores) == 1, done.stderr
    return Ran(cores[0], done)


def require_kernel_cores() -> None:
    if not re.fullmatch(r"core[^/]*", Path("/proc/sys/kernel/core_pattern").read_text()):
        pytest.skip("needs a kernel.core_pattern that writes core files in place")


def core_of(command: list[str], folder: Path, to: Path) -> Crash:
    core, done = ran_to_core(command, folder)
    assert done.returncode < 0, done.stderr
    return Crash(core.rename(to), [int(tid) for tid in done.stdout.split()])


def kernel_core(program: Program, mode: str, to: Path) -> Crash:
    return core_of([str(program.file), mode], program.sysroot, to)


def qemu_core(program: Program, mode: str, to: Path) -> Crash:
    return core_of(qemu_command(program, mode), program.sysroot, to)


def gdb(*arguments: object, commands: list[str]) -> str:
    require("gdb-multiarch")
    steps = [word for command in commands for word in ("-ex", command)]
    return output("gdb-multiarch", "-nx", "-batch", *steps, *arguments)


def gdb_core(program: Program, mode: str, to: Path) -> Path:
    """Written by gdb's gcore, at the crash."""
    settings = ["set disable-randomization off", "handle SIGUSR1 SIGUSR2 nostop"]
    gdb("--args", program.file, mode, commands=[*settings, "run", f"gcore {to}"])
    return to


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def running(*command: object, **options: object) -> Iterator[subprocess.Popen[bytes]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()
