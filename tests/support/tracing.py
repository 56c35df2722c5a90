"""Programs that count their own calls, and reading a trace of them."""

import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.referee.recording.recipes import PROGRAMS
from benchmarks.referee.recording.toolchain import PICOLIBC_LIBRARIES, TARGETS

from .command import unspool
from .programs import Program
from .tools import binutil, output, require_row

SOURCES = Path(__file__).parents[1] / "programs"
_COUNTED = SOURCES / "counted"
_FILES = ("calls", "libcounted.so", "libmodule.so")

Stacks = Counter[tuple[str, ...]]  # outermost first


def link(row: str, program: Path, *arguments: object) -> Path:
    """For RV32, with just enough of Linux under its C library."""
    require_row(row)
    if row == "riscv32":
        runtime = PROGRAMS / "riscv32.c", "-nostdlib", f"-L{PICOLIBC_LIBRARIES}", "-lc", "-lgcc"
        arguments = *arguments, *runtime
    output(binutil(row, "gcc"), *TARGETS[row].flags.split(), "-O2", "-g", *arguments, "-o", program)
    return program


def build_counted(row: str, folder: Path, flags: str = "") -> Path:
    """The program, beside its libraries."""
    require_row(row, cxx=row != "riscv32")
    flags += " -g0"
    own, library = [*flags.split(), _COUNTED / "calls.c"], _COUNTED / "library.c"
    if row == "riscv32":
        return link(row, folder / "calls", *own, library)
    own += [_COUNTED / "throw.cpp", "-lstdc++"]
    if "-static" in flags:
        return link(row, folder / "calls", "-DSTATIC", library, *own)
    lazily = f"-L{folder}", "-Wl,-rpath,$ORIGIN,-z,lazy"
    shared = *(f for f in flags.split() if "pie" not in f), "-shared", "-fPIC", *lazily, library
    link(row, folder / "libcounted.so", *shared)
    link(row, folder / "libmodule.so", *shared, "-DMODULE", "-lcounted")
    return link(row, folder / "calls", *own, *lazily, "-lcounted")


def strip_counted(row: str, program: Path) -> tuple[Path, dict[str, str]]:
    """A stripped copy, and the names of its functions by what unspool must call them."""
    folder, names = program.with_name("stripped"), {}
    folder.mkdir()
    for file in filter(Path.exists, map(program.with_name, _FILES)):
        output(binutil(row, "strip"), shutil.copy(file, folder))
        for name, address in Program(row, file.parent, f"/{file.name}").symbols.items():
            if name in own_functions():
                names[f"{file.name}+{address:#x}"] = name
    return folder / program.name, names


def own_functions() -> set[str]:
    words = (_COUNTED / "counted.h").read_text().split()
    return {word[2:-1] for word in words if word.startswith("F(")}


def folded(text: str, names: dict[str, str] | None = None) -> Stacks:
    """With no command."""
    stacks = Stacks()
    for line in text.splitlines():
        path, _, count = line.rpartition(" ")
        stacks[tuple((names or {}).get(name, name) for name in path.split(";")[1:])] += int(count)
    return stacks


class Traced(NamedTuple):
    stacks: Stacks
    out: str
    err: str


def trace(
    folder: Path, *arguments: object, names: dict[str, str] | None = None, status: int = 0
) -> Traced:
    """The real frames only."""
    file = folder / "trace.folded"
    out, err = unspool("trace", "-o", file, "--no-inline", *arguments, status=status)
    return Traced(folded(file.read_text(), names), out, err)


def counted_arcs(printed: str) -> Counter[tuple[str, str]]:
    return Counter({(a, b): int(n) for a, b, n in map(str.split, printed.splitlines())})


def traced_arcs(calls: Stacks) -> Counter[tuple[str, str]]:
    """In the program's own terms."""
    arcs, own = Counter[tuple[str, str]](), own_functions()
    for (*callers, callee), count in calls.items():
        if callee in own:
            caller = callers[-1] if callers[-1] in own else "outside"
            arcs["anywhere" if callee == "on_tick" else caller, callee] += count
    return arcs


def without_plugins(row: str, folder: Path) -> Path:
    """The row's QEMU, answering as a static build does."""
    script = folder / "qemu"
    refusal = """[ "$1" = -plugin ] && { echo "qemu: unknown option 'plugin'" >&2; exit 1; }"""
    script.write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which(TARGETS[row].qemu)} "$@"\n')
    script.chmod(0o755)
    return script
