"""Source lines and inline frames from DWARF, through symbolic or else another program."""

import contextlib
import logging
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.binary.locate import open_all
from unspool.errors import FormatError
from unspool.symbolize.external import Elfutils, LlvmSymbolizer, Lookup, Source, patience
from unspool.symbolize.index import begin_index, indexed_lines

__all__ = ["Source", "index_ahead", "lines_of"]

log = logging.getLogger(__name__)


class Lines(NamedTuple):
    at: Lookup
    lasting: bool = False  # the answers are whole, and depend on no other file or program


class _Incomplete(Exception):
    """The text says why, and what to do."""


def lines_of(binary: Binary) -> Lines:
    elf = binary.debug
    if not elf.has(".debug_info"):
        return Lines(_no_lines, lasting=True)
    try:
        return _reader_for(elf)
    except _Incomplete as problem:
        log.warning("%s: lines and inline frames are incomplete, as %s", elf.name, problem)
        return Lines(_symbolic(elf))


def index_ahead(binary: Binary) -> None:
    """For a binary whose lines will be wanted. It takes seconds for a large one."""
    elf = binary.debug
    if elf.has(".debug_info") and not elf.has(".gnu_debugaltlink") and find_spec("symbolic"):
        begin_index(elf)


def _no_lines(address: int) -> list[Source]:
    return []


def _reader_for(elf: ElfFile) -> Lines:
    if elf.has(".debug_sup"):
        raise _Incomplete("dwz has moved part of its DWARF to another file; run it without -5")
    if elf.path and elf.has(".gnu_debugaltlink"):
        shared = _shared_by_dwz(elf, elf.path)
        _require(Elfutils.PROGRAM, "dwz has moved part of its DWARF to another file")
        return Lines(Elfutils(elf.path, patience(elf), shared))
    if elf.path and (obstacle := _beyond_symbolic(elf)):
        _require(LlvmSymbolizer.PROGRAM, obstacle)
        if lost := _lost_units(elf, elf.path):
            advice = f"put it back where it was built, or give {elf.path.name}.dwp beside this file"
            log.warning(
                "%s: inline frames are incomplete without %s; %s", elf.name, lost[0], advice
            )
        return Lines(LlvmSymbolizer(elf.path, patience(elf)))
    lookup = _symbolic(elf)
    return Lines(lookup, lasting=lookup is not _no_lines)


def _require(program: str, obstacle: str) -> None:
    if not shutil.which(program):
        raise _Incomplete(f"{obstacle}; install {program}")


def _beyond_symbolic(elf: ElfFile) -> str | None:
    if not find_spec("symbolic"):
        return "the symbolic package is not installed"
    if _split_units(elf):
        return "it was built with -gsplit-dwarf"
    if any(section.executable and not section.address for section in elf.sections):
        return "its code is linked at address 0"
    return None


def _shared_by_dwz(elf: ElfFile, path: Path) -> Path:
    """An absolute name is the target's, so any folder above `path` may be its root."""
    name, _, build_id = elf.contents(elf.section(".gnu_debugaltlink")).partition(b"\0")
    link = os.fsdecode(name)
    _exists(path.resolve().parent / link)  # where eu-addr2line looks first
    places = [folder / link.lstrip("/") for folder in path.resolve().parents]
    for found in open_all([*places, path.parent / Path(link).name]):
        if found.path and found.build_id == build_id.hex():
            return found.path
    raise _Incomplete(f"{link}, which dwz made, was not found; copy it from the target too")


def companions(elf: ElfFile) -> list[Path]:
    """Where the other parts of a file's DWARF may be. Each is also looked for beside the file."""
    if not elf.path:
        return []
    found = [Path(f"{elf.path}.dwp")]
    if elf.has(".gnu_debugaltlink"):
        with contextlib.suppress(_Incomplete):
            found.append(_shared_by_dwz(elf, elf.path))
    if _split_units(elf) and not found[0].exists():
        log.warning("%s: its .dwo files are left out; join them with llvm-dwp first", elf.name)
    return found


def _exists(path: Path) -> bool:
    """For a path that another program is going to open: a FIFO would block it."""
    if (found := os.access(path, os.R_OK)) and not path.is_file():
        raise _Incomplete(f"{path}, which its DWARF names, is not a regular file")
    return found


def _strings(elf: ElfFile, section: str) -> list[bytes]:
    return elf.contents(elf.section(section)).split(b"\0")


def _split_units(elf: ElfFile) -> list[str]:
    """The .dwo files that -gsplit-dwarf left the DWARF in."""
    strings = _strings(elf, ".debug_str") if elf.has(".debug_addr") else []
    return [os.fsdecode(name) for name in strings if name.endswith(b".dwo")]


def _lost_units(elf: ElfFile, path: Path) -> list[str]:
    """llvm-symbolizer passes over them in silence. Each is named from the folder of its build."""
    if not (units := _split_units(elf)) or _exists(Path(f"{path}.dwp")):
        return []
    strings = _strings(elf, ".debug_str") + _strings(elf, ".debug_line_str")
    folders = {"."} | {os.fsdecode(name) for name in strings if name.startswith(b"/")}
    return [unit for unit in units if not any(_exists(Path(f, unit)) for f in folders)]


def _symbolic(elf: ElfFile) -> Lookup:
    try:
        return indexed_lines(elf) if find_spec("symbolic") else _no_lines
    except FormatError as error:
        log.warning("%s: no lines, as its DWARF cannot be read (%s)", elf.name, error)
        return _no_lines
