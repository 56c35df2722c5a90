"""symbolic's index of a file's DWARF, made once and kept on disk.

symbolic maps the files that it opens, and aborts where a size in one is absurd. So it reads DWARF
in another process, and here it sees only an index that is in memory and has passed its checksum.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from unspool.background import begun
from unspool.binary.elf import SHT_DYNSYM, SHT_SYMTAB, ElfFile, open_all
from unspool.errors import FormatError
from unspool.files import cache_path, load_from_cache, store_in_cache
from unspool.memo import Memo
from unspool.symbolize.external import Lookup, Source, patience

if TYPE_CHECKING:
    from symbolic.symcache import SymCache

FOLDER = "lines-3"

_coming: dict[str, Callable[[], SymCache]] = {}  # by the file's identity


def begin_index(elf: ElfFile) -> None:
    if elf.identity not in _coming and not os.access(cache_path(FOLDER, elf.identity), os.R_OK):
        import_module("symbolic")  # it fails if several threads import its parts at once
        _coming[elf.identity] = begun(partial(_index, elf))


def indexed_lines(elf: ElfFile) -> Lookup:
    """Raises FormatError."""
    # SymCache.lookup spends four fifths of its time on wrapping the call below.
    from symbolic._lowlevel import ffi, lib

    index = _coming.pop(elf.identity, partial(_index, elf))()
    base = elf.loads[0].address if elf.loads else 0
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
        return found

    return lookup


def _index(elf: ElfFile) -> SymCache:
    from symbolic.exceptions import SymbolicError
    from symbolic.symcache import SymCache

    path = cache_path(FOLDER, elf.identity)
    index: SymCache
    if data := load_from_cache(path):
        with contextlib.suppress(SymbolicError):  # another release's format
            index = SymCache.from_bytes(data)
            return index

    from unspool.isolation import Failed, isolated

    try:
        data = isolated(partial(_made, elf), patience(elf))
    except Failed as error:
        raise FormatError(error) from None
    store_in_cache(path, data)
    index = SymCache.from_bytes(data)
    return index


def _made(elf: ElfFile) -> bytes:
    from symbolic.debuginfo import Archive

    if (path := _own_path(elf)) and not (elf.arch and elf.arch.isa.thumb_flag):
        archive = Archive.open(bytes(path))
    else:
        data = _without_symbols(elf)  # must outlive the archive, which does not copy it
        archive = Archive.from_bytes(data)
    index: bytes = next(archive.iter_objects()).make_symcache().open_stream().read()
    if elf.has_changed():
        raise FormatError("the file has changed since it was opened")
    return index


def _own_path(elf: ElfFile) -> Path | None:
    """None once it has been deleted or replaced."""
    again = open_all([elf.path] if elf.path else [])
    return next((now.path for now in again if now.modified_ns == elf.modified_ns), None)


def _without_symbols(elf: ElfFile) -> bytes:
    """symbolic takes a Thumb symbol's odd value for an address, and loses lines to it."""
    data = bytearray(elf.read(0, elf.size))
    for section in elf.sections:
        if section.type in (SHT_SYMTAB, SHT_DYNSYM):
            size = len(elf.read(section.offset, section.size))
            data[section.offset : section.offset + size] = bytes(size)
    return bytes(data)
