"""programs/listed.c, and files with less and less to say about their functions."""

from pathlib import Path

from benchmarks.referee.elf import Elf
from unspool.binary.elf import ElfFile
from unspool.modules.analysed import AnalysedBinary

from .placing import sstrip
from .programs import Program, build
from .running import SOURCES
from .tools import binutil, output

LEVELS = ("symbols", "stripped", "bare")
_PICOLIBC = "--specs=picolibc.specs --oslib=semihost"


def listed_program(row: str, folder: Path, flags: str) -> Program:
    flags += f" {_PICOLIBC}" if row == "riscv32" else ""
    return build(row, folder, (SOURCES / "listed.c").read_text(), f"{flags} -U_FORTIFY_SOURCE")


def at_level(row: str, file: Path, level: str, folder: Path) -> AnalysedBinary:
    """A bare file has no symbols, no unwind tables and no section headers."""
    copy = folder / level
    tables = [f"-R{name}" for name in (".eh_frame", ".eh_frame_hdr", ".ARM.exidx", ".debug_frame")]
    options = {"symbols": [], "stripped": ["-S"], "bare": ["-S", *tables]}[level]
    output(binutil(row, "objcopy"), *options, file, copy)
    if level == "bare":
        sstrip(copy)
    elf = ElfFile.open(copy)
    return AnalysedBinary(elf, elf.arch, path=str(copy))


def functions_of(file: Path) -> dict[str, range]:
    """Those whose symbols have a size."""
    found = Elf(file.read_bytes()).functions()
    return {each.name: range(each.address, each.address + each.size) for each in found if each.size}
