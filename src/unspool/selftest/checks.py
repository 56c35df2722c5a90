"""Unwinds the known chain in each way that a user can, and compares the names."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import unspool
from unspool.errors import UnspoolError
from unspool.selftest.recording import STACK_BYTES, one_sample
from unspool.selftest.toolchains import Toolchain

CHAIN = (
    *("capture", "variable_frame", "large_frame", "compare"),
    *("bsearch", "search", "saved_registers", "main"),
)  # of assets/chain.c
_ORDERS = {"callee-first": 1, "caller-first": -1}


class Check(NamedTuple):
    name: str
    expected: tuple[str, ...]
    found: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return self.found == self.expected


def _unspool(toolchain: Toolchain, *arguments: str | Path) -> list[str]:
    sysroot = ["--sysroot", toolchain.sysroot] if toolchain.sysroot else []
    command = [sys.executable, "-m", "unspool", *map(str, (*arguments, *sysroot))]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = f"`unspool {arguments[0]}` failed ({''.join(done.stderr.splitlines()[-1:])})"
        raise UnspoolError(toolchain.name, cause, "look at the files that --keep leaves")
    return done.stdout.splitlines()


def _in_both_orders(toolchain: Toolchain, name: str, *arguments: str | Path) -> Iterator[Check]:
    """The C library's frames beyond `main` are not compared."""
    for order, direction in _ORDERS.items():
        (line,) = _unspool(toolchain, *arguments, "--json", "--order", order)
        names = [f["function"] or "?" for f in json.loads(line)["frames"] if f["kind"] != "inline"]
        found = names[: len(CHAIN)] if direction > 0 else names[-len(CHAIN) :]
        yield Check(f"{name}, {order}", CHAIN[::direction], tuple(found))


def _as_recording(toolchain: Toolchain, core: Path) -> bytes:
    with unspool.open(core, sysroot=toolchain.sysroot) as threads:
        snapshot = next(threads).snapshot
    assert snapshot
    arch, registers = toolchain.arch, snapshot.registers
    stack = snapshot.memory(registers[arch.abi.stack_pointer], STACK_BYTES)
    return one_sample(arch, toolchain.machine, registers, stack, snapshot.mappings)


def checks(toolchain: Toolchain, folder: Path) -> Iterator[Check]:
    """Leaves its files in `folder`."""
    program, core, log, recording = (folder / n for n in ("chain", "core", "log", "perf.data"))
    toolchain.build(program)
    for path, data in zip((core, log), toolchain.run(program), strict=True):
        path.write_bytes(data)
    yield from _in_both_orders(toolchain, "core", "stack", core)
    recording.write_bytes(_as_recording(toolchain, core))
    yield from _in_both_orders(toolchain, "perf sample", "script", recording)
    frames = [line.split() for line in _unspool(toolchain, "symbolize", log) if line[:3] == "  #"]
    names = [words[2].partition("+")[0] for words in frames if "[inline]" not in words]
    yield Check("printed backtrace", CHAIN, tuple(names[: len(CHAIN)]))
