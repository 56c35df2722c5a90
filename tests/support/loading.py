"""programs/loading.c: building it, and seeing one run of it through each kind of source."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import faults
from .command import Stack, unspool
from .programs import build
from .recording import require_sampling
from .running import SOURCES
from .tools import output, require

SOURCE = (SOURCES / "loading.c").read_text()
CHAIN = ["leaf", "middle", "outer", "main"]
PERF = "perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", "500", "--call-graph", "dwarf"


def program(folder: Path, flags: str = "", name: str = "loading") -> Path:
    faults.require_native()
    return build("x86_64", folder, SOURCE, f"-O2 -g -w {flags}", name=f"{name}.c").file


def library(folder: Path, flags: str = "", name: str = "plugin") -> Path:
    alone = "-DLIBRARY -shared -fPIC -nostdlib -fno-stack-protector -Wl,-e,find_outer"
    return program(folder, f"{alone} {flags}", name)


@contextlib.contextmanager
def ready(*command: object) -> Iterator[subprocess.Popen[bytes]]:
    with faults.running(*command) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def capture(source: str, folder: Path, program: Path, way: str, *rest: object) -> Path:
    """A dump or a recording of one run."""
    to = folder / f"of-{source}.data"

    def command(action: str) -> list[str]:
        return list(map(str, (program, way, action, *rest)))

    if source == "core":
        return faults.core_of(command("crash"), folder, to).core
    if source == "gcore":
        faults.gdb("--args", *command("crash"), commands=["run", f"gcore {to}"])
        return to
    require_sampling()
    if source.startswith("perf"):
        require("perf")
    if source == "perf":
        output(*PERF, "--buildid-mmap", "-o", to, *command("spin"))
    elif source in ("record", "record --raw"):
        unspool(*source.split(), "-e", "cpu-clock:u", "-o", to, "--", *command("spin"))
    else:
        with ready(*command("late")) as process:
            if source == "perf -p":
                output(*PERF, "-o", to, "-p", process.pid, "sleep", "0.3")
            else:
                unspool("record", "-o", to, "--pid", process.pid, "--duration", "0.3")
    return to


def shown(source: str, path: Path, *options: object) -> tuple[list[Stack], str]:
    """The stacks, and the warnings."""
    command = "stack" if source.endswith("core") else "script"
    out, err = unspool(command, path, "--json", "--no-inline", *options)
    return faults.parsed(out), err


def has_chain(stacks: Sequence[Stack]) -> bool:
    """Whether most are in the leaf, and those are whole."""
    found = [stack for stack in stacks if "leaf" in stack.functions]
    for stack in found:
        at = stack.functions.index("leaf")
        assert (stack.functions[at : at + 4], stack["end"]) == (CHAIN, "outermost")
    return 2 * len(found) > len(stacks)
