"""Source lines and inline frames from DWARF, through symbolic or else another program."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from unspool.background import begun
from unspool.binary.elf import SHT_DYNSYM, SHT_SYMTAB, ElfFile
from unspool.binary.image import Binary
from unspool.binary.locate import open_all
from unspool.files import cache_path, store_in_cache
from unspool.memo import Memo
from unspool.symbolize.external import Elfutils, LlvmSymbolizer, Source

if TYPE_CHECKING:
    from symbolic.symcache import SymCache

__all__ = ["Source", "index_ahead", "lines_of"]

log = logging.getLogger(__name__)

Lookup = Callable[[int], list[Source]]  # innermost first: the real function is the last

_coming: dict[str, Callable[[], SymCache]] = {}  # by the file's identity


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
        return Lines(_symbolic(elf) if find_spec("symbolic") else _no_lines)


def index_ahead(binary: Binary) -> None:
    """For a binary whose lines will be wanted. It takes seconds for a large one."""
    elf = binary.debug
    wanted = elf.has(".debug_info") and not elf.has(".gnu_debugaltlink") and find_spec("symbolic")
    if wanted and elf.identity not in _coming and not _index_path(elf).exists():
        _coming[elf.identity] = begun(partial(_index, elf))


def _no_lines(address: int) -> list[Source]:
    return []


def _reader_for(elf: ElfFile) -> Lines:
    if elf.has(".debug_sup"):
        raise _Incomplete("dwz has moved part of its DWARF to another file; run it without -5")
    if elf.path and elf.has(".gnu_debugaltlink"):
        shared = _shared_by_dwz(elf, elf.path)
        _require(Elfutils.PROGRAM, "dwz has moved part of its DWARF to another file")
        return Lines(Elfutils(elf.path, shared))
    if elf.path and (obstacle := _beyond_symbolic(elf)):
        _require(LlvmSymbolizer.PROGRAM, obstacle)
        if lost := _lost_units(elf, elf.path):
            advice = f"put it back where it was built, or give {elf.path.name}.dwp beside this file"
            log.warning(
                "%s: inline frames are incomplete without %s; %s", elf.name, lost[0], advice
            )
        return Lines(LlvmSymbolizer(elf.path))
    lookup = _symbolic(elf) if find_spec("symbolic") else _no_lines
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


def _strings(elf: ElfFile, section: str) -> list[bytes]:
    return elf.contents(elf.section(section)).split(b"\0")


def _split_units(elf: ElfFile) -> list[str]:
    """The .dwo files that -gsplit-dwarf left the DWARF in."""
    strings = _strings(elf, ".debug_str") if elf.has(".debug_addr") else []
    return [os.fsdecode(name) for name in strings if name.endswith(b".dwo")]


def _lost_units(elf: ElfFile, path: Path) -> list[str]:
    """llvm-symbolizer passes over them in silence. Each is named from the folder of its build."""
    if not (units := _split_units(elf)) or os.access(f"{path}.dwp", os.R_OK):
        return []
    strings = _strings(elf, ".debug_str") + _strings(elf, ".debug_line_str")
    folders = {"."} | {os.fsdecode(name) for name in strings if name.startswith(b"/")}
    return [unit for unit in units if not any(os.access(Path(f, unit), os.R_OK) for f in folders)]


def _symbolic(elf: ElfFile) -> Lookup:
    from symbolic.exceptions import SymbolicError

    try:
        index = _coming.pop(elf.identity, partial(_index, elf))()
    except (SymbolicError, StopIteration) as error:
        cause = str(error).partition("\n")[0]
        log.warning("%s: no lines, as its DWARF cannot be read (%s)", elf.name, cause)
        return _no_lines
    base = elf.loads[0].address if elf.loads else 0

    # SymCache.lookup spends four fifths of its time on wrapping this call.
    from symbolic._lowlevel import ffi, lib

    names = Memo[bytes, str | None](lambda name: name.decode(errors="replace") or None)

    def lookup(address: int) -> list[Source]:
        if address < base:
            return []
        result = lib.symbolic_symcache_lookup(index._objptr, address - base)
        found = []
        for at in result.items[0 : result.len] if result.len else ():
            symbol, path = at.symbol, at.full_path
            symbol = names[ffi.unpack(symbol.data, symbol.len)] if symbol.len else None
            path = names[ffi.unpack(path.data, path.len)] if path.len else None
            found.append(Source(symbol, path, at.line or None))
        lib.symbolic_lookup_result_free(ffi.addressof(result))
        # An inlined function whose name is in another file would only be noise.
        return found if len(found) < 2 else [*(at for at in found[:-1] if at.symbol), found[-1]]

    return lookup


def _index_path(elf: ElfFile) -> Path:
    """symbolic refuses an index in a format that it does not read."""
    return cache_path("lines-2", elf.identity)


def _index(elf: ElfFile) -> SymCache:
    from symbolic.debuginfo import Archive
    from symbolic.exceptions import SymbolicError
    from symbolic.symcache import SymCache

    path = _index_path(elf)
    index: SymCache
    try:
        index = SymCache.open(bytes(path))
    except SymbolicError:
        if elf.path and not (elf.arch and elf.arch.thumb_flag):
            archive = Archive.open(bytes(elf.path))
        else:
            data = _without_symbols(elf)  # must outlive the archive, which does not copy it
            archive = Archive.from_bytes(data)
        index = next(archive.iter_objects()).make_symcache()
        store_in_cache(path, index.open_stream().read())
    return index


def _without_symbols(elf: ElfFile) -> bytes:
    """symbolic takes a Thumb symbol's odd value for an address, and loses lines to it."""
    data = bytearray(elf.read(0, elf.size))
    for section in elf.sections:
        if section.type in (SHT_SYMTAB, SHT_DYNSYM):
            size = len(elf.read(section.offset, section.size))
            data[section.offset : section.offset + size] = bytes(size)
    return bytes(data)
