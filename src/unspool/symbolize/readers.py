"""Choosing what reads a file's DWARF: symbolic, or else another program."""

import logging
import os
import shutil
import tempfile
import weakref
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from unspool.binary.elf import ElfFile
from unspool.binary.image import Binary
from unspool.errors import FormatError
from unspool.symbolize.companions import Link, SplitUnits, dwz_link, packages, shared_by_dwz
from unspool.symbolize.external import Elfutils, LlvmSymbolizer, Lookup, Source, patience
from unspool.symbolize.file_names import undoubler
from unspool.symbolize.index import indexed_lines
from unspool.symbolize.inlined import Inlined
from unspool.symbolize.lines import Lines, no_lines
from unspool.symbolize.units import Dwarf

log = logging.getLogger(__name__)


class _Incomplete(Exception):
    """The text says why, and what to do."""


def read_lines(binary: Binary) -> Lines:
    elf = binary.debug
    try:
        lines = _reader_for(binary)
    except _Incomplete as problem:
        log.warning("%s: lines and inline frames are incomplete, as %s", elf.name, problem)
        lines = Lines(Inlined(binary, _symbolic(elf), Dwarf(elf)))
    undoubled = undoubler(elf)

    def lookup(address: int) -> list[Source]:
        return [Source(s, file and undoubled(file), line) for s, file, line in lines.at(address)]

    return Lines(lookup, lines.lasting)


def _reader_for(binary: Binary) -> Lines:
    elf = binary.debug
    if link := dwz_link(elf):
        return Lines(_with_shared_file(binary, link))
    if elf.path and (obstacle := _beyond_symbolic(elf)):
        _require(LlvmSymbolizer.PROGRAM, obstacle)
        _check_split_files(elf, elf.path)
        split = SplitUnits(binary) if _split_units(elf) else None
        return Lines(Inlined(binary, LlvmSymbolizer(elf.path, patience(elf)), Dwarf(elf), split))
    lookup = _symbolic(elf)
    return Lines(Inlined(binary, lookup, Dwarf(elf)), lasting=lookup is not no_lines)


def _with_shared_file(binary: Binary, link: Link) -> Lookup:
    elf = binary.debug
    if elf.path:
        _check_regular(elf.path.resolve().parent / link.name)  # where eu-addr2line looks first
    if not (shared := shared_by_dwz(binary, link)):
        advice = "put it beside this file, or give its folder with --debug-dir"
        raise _Incomplete(f"{link.name}, which dwz made, was not found; {advice}")
    if elf.path and shared.path and elf.has(".gnu_debugaltlink"):
        _require(Elfutils.PROGRAM, "dwz has moved part of its DWARF to another file")
        lookup: Lookup = Elfutils(elf.path, patience(elf), _folder_with(shared.path, link, binary))
    else:
        lookup = _symbolic(elf)  # which has the lines, and no name that has moved
    return Inlined(binary, lookup, Dwarf(elf, Dwarf(shared)))


def _folder_with(shared: Path, link: Link, binary: Binary) -> Path:
    """One in which the file has the link's name, as one that was found by its build-id has not."""
    if (name := PurePosixPath(link.name).name) == shared.name:
        return shared.parent
    try:
        folder = Path(tempfile.mkdtemp(prefix="unspool-"))
        weakref.finalize(binary, shutil.rmtree, folder, ignore_errors=True)
        (folder / name).symlink_to(shared.absolute())
    except OSError as error:
        raise _Incomplete(f"TMPDIR cannot be written ({error.strerror})") from error
    return folder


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


def companions(binary: Binary) -> dict[str, ElfFile]:
    """The other parts of its DWARF, by the names under which they are found beside the first.

    ".dwp" stands for that suffix on the first one's name.
    """
    elf, found = binary.debug, {}
    if (link := dwz_link(elf)) and (shared := shared_by_dwz(binary, link)):
        found[PurePosixPath(link.name).name] = shared
    if _split_units(elf):
        if package := next(packages(binary), None):
            found[".dwp"] = package
        else:
            log.warning("%s: its .dwo files are left out; join them with llvm-dwp first", elf.name)
    return found


def _check_regular(path: Path) -> None:
    """For a path that another program is going to open: a FIFO would block it."""
    if os.access(path, os.R_OK) and not path.is_file():
        raise _Incomplete(f"{path}, which its DWARF names, is not a regular file")


def _strings(elf: ElfFile, section: str) -> list[bytes]:
    return elf.contents(elf.section(section)).split(b"\0")


def _split_units(elf: ElfFile) -> list[str]:
    """The .dwo files that -gsplit-dwarf left the DWARF in."""
    strings = _strings(elf, ".debug_str") if elf.has(".debug_addr") else []
    return [os.fsdecode(name) for name in strings if name.endswith(b".dwo")]


def _check_split_files(elf: ElfFile, path: Path) -> None:
    """llvm-symbolizer opens the .dwp, or else each .dwo from the folder of its build."""
    if not (units := _split_units(elf)):
        return
    _check_regular(package := Path(f"{path}.dwp"))
    strings = _strings(elf, ".debug_str") + _strings(elf, ".debug_line_str")
    folders = {"."} | {os.fsdecode(name) for name in strings if name.startswith(b"/")}
    for folder in () if package.exists() else filter(os.path.isdir, folders):
        for unit in units:
            _check_regular(Path(folder, unit))


def _symbolic(elf: ElfFile) -> Lookup:
    try:
        return indexed_lines(elf) if find_spec("symbolic") else no_lines
    except FormatError as error:
        log.warning("%s: no lines, as its DWARF cannot be read (%s)", elf.name, error)
        return no_lines
