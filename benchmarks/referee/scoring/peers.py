"""Runs existing unwinders on the inputs."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ..errors import RefereeError
from ..inputs.samples import Sample
from .bench import Cores, Unwinder
from .verdict import Answer, Frame

# Each peer's executable and the Debian package that holds it.
PEERS = {
    "gdb": ("gdb-multiarch", "gdb-multiarch"),
    "lldb": ("lldb", "lldb"),
    "eu-stack": ("eu-stack", "elfutils"),
    "perf": ("perf", "linux-perf"),
}
_DRIVERS = Path(__file__).resolve().parent / "drivers"
_DEPTH = 64


def _output(command: list[str], timeout: float, **variables: str) -> str:
    environment = {**os.environ, "DEBUGINFOD_URLS": "", "PYTHONDONTWRITEBYTECODE": "1", **variables}
    try:
        output = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=timeout, env=environment
        ).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    return output.decode(errors="replace")


def _answer(sample: Sample, sysroot: Path, addresses: list[int], files: list[str]) -> Answer:
    """Warns when a miss would be unfair: the peer did not load a file that the stack runs in."""
    mappings = (sample.case.mapping_at(address) for address in sample.truth.frames)
    needed = {f"{sysroot}{mapping.path}" for mapping in mappings if mapping and mapping.path}
    if addresses and (lacking := needed - {os.path.normpath(file) for file in files}):
        print(f"not loaded for {sample.label}: {' '.join(sorted(lacking))}", file=sys.stderr)
    return [Frame(address & sample.case.arch.code_mask) for address in addresses]


def _debugger(command: list[str]) -> Unwinder:
    def unwind(sysroot: Path, cores: Cores) -> Iterator[Answer]:
        while cores:
            pairs = [(f"{sysroot}{sample.case.program}", str(path)) for sample, path in cores]
            job = json.dumps({"sysroot": str(sysroot), "depth": _DEPTH, "cores": pairs})
            output = _output(command, 20 + len(cores), REFEREE_JOB=job)
            lines = re.findall(r"^REFEREE (.*)$", output, re.MULTILINE)
            for (sample, _), line in zip(cores, lines, strict=False):
                yield _answer(sample, sysroot, *json.loads(line))
            if not lines:  # it died or hung on the first core; start again after that one
                yield None
            cores = cores[len(lines) or 1 :]

    return Unwinder(core=unwind)


def _eu_stack(program: str) -> Unwinder:
    def unwind(sysroot: Path, cores: Cores) -> Iterator[Answer]:
        for sample, path in cores:
            command = [program, "-q", "-l", f"-n{_DEPTH}", f"--core={path}", f"--sysroot={sysroot}"]
            output = _output([*command, f"--executable={sysroot}{sample.case.program}"], 20)
            addresses = re.findall(r"^#\d+ +(0x\w+|0+)\b", output, re.MULTILINE)
            # It lists the libraries that it found under the sysroot by their guest paths.
            listed = re.findall(r"^  \[\w+\]\n  (/\S+)$", output, re.MULTILINE)
            files = [*listed, *(f"{sysroot}{file}" for file in listed)]
            yield _answer(sample, sysroot, [int(address, 16) for address in addresses], files)

    return Unwinder(core=unwind)


def _perf_frames(sample: Sample, lines: list[str]) -> Iterator[Frame]:
    """perf prints file offsets, and takes 1 off most callers; either form is accepted."""
    for position, line in enumerate(lines):
        text, file = line.split(maxsplit=1)
        address = int(text, 16)
        for start, end, _, path, offset in sample.case.mappings:
            if file == f"({path})" and offset <= address < offset + end - start:
                address += start - offset
                break
        exact = position == 0 or address in sample.truth.frames[position : position + 2]
        yield Frame(address if exact else address + 1)


def _perf(program: str) -> Unwinder:
    def unwind(sysroot: Path, path: Path, samples: list[Sample]) -> Iterator[Answer]:
        command = [program, "script", f"--input={path}", f"--symfs={sysroot}", "--no-inline"]
        output = _output([*command, "--ns", "--fields=time,ip,dso"], 1800)
        blocks = re.findall(r"^ *(\d+)\.(\d{9}):.*\n((?:\t.*\n)*)", output, re.MULTILINE)
        stacks = {int(seconds + fraction): text.splitlines() for seconds, fraction, text in blocks}
        for sample in samples:
            yield list(_perf_frames(sample, stacks.get(sample.time_ns, [])))

    return Unwinder(perf=unwind)


def peer(name: str, program: str | None = None) -> Unwinder:
    """program is the peer's executable, if it is not the usual one."""
    usual, package = PEERS[name]
    program = program or usual
    if not shutil.which(program):
        raise RefereeError(f"cannot run {program}: install Debian's {package}")
    unwinders = {
        "gdb": _debugger([program, "-nx", "-batch", "-x", str(_DRIVERS / "in_gdb.py")]),
        "lldb": _debugger(
            [program, "-x", "-b", "-o", f"command script import {_DRIVERS}/in_lldb.py"]
        ),
        "eu-stack": _eu_stack(program),
        "perf": _perf(program),
    }
    return unwinders[name]


def with_tables(unwinder: Unwinder, command: list[str]) -> Unwinder:
    """The same peer, on the copies of the binaries that `unspool tables` writes."""

    @cache
    def copied(sysroot: Path) -> Path:
        copy = sysroot.with_name("with-tables")
        done = subprocess.run([*command, "tables", sysroot, "-o", copy], capture_output=True)
        if done.returncode:
            raise RefereeError(done.stderr.decode(errors="replace").strip())
        return copy

    core, perf = unwinder.core, unwinder.perf
    return Unwinder(
        core=core and (lambda sysroot, cores: core(copied(sysroot), cores)),
        perf=perf and (lambda sysroot, path, samples: perf(copied(sysroot), path, samples)),
    )
