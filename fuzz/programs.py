"""The small programs that seeds refer to, and their state in `leaf`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.referee import ARCHES
from benchmarks.referee.corpus import PAGE, Case, Corpus, Mapping, Module, Snapshot, Truth
from tests.support import STACK, Program
from tests.support.chain import chain, frames

ROWS = ("x86_64", "i386", "thumb", "aarch64", "ppc32", "ppc64le", "riscv64", "mips16", "mips64el")


def chains(folder: Path) -> Iterator[Program]:
    """As folder/sysroot/bin/ROW."""
    for row in ROWS:
        if not (file := folder / "sysroot/bin" / row).exists():  # targets can share a folder
            chain(row, folder).file.rename(file)
        yield Program(row, folder / "sysroot", f"/bin/{row}")


def stopped(program: Program) -> tuple[Case, Snapshot]:
    """As the referee would have recorded it, for the writers of cores and minidumps."""
    arch = ARCHES[program.row]
    mappings = [
        Mapping(start, start + size, 4 | runs, program.path, offset)
        for start, size, offset, runs in program.mappings()
    ]
    mappings.append(Mapping(STACK, STACK + PAGE, 6, "", 0))
    auxv = [3, mappings[0].start + 64, 16, 0, 31, STACK + 64, 33, mappings[0].start, 0, 0]
    modules = [Module(program.path, "", 0)]
    case = Case(arch, program.row, modules, mappings, STACK, auxv, [], Corpus(program.sysroot))
    registers = {"pc": program["leaf_return"], arch.sp: STACK, "cpsr": 32}
    stack = bytearray(frames(program, "middle", "root") + program.path.encode() + bytes(8))
    return case, Snapshot(0, registers, {STACK: stack}, Truth([], []))
