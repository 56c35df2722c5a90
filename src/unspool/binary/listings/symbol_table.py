"""Listed functions as ELF files in memory that hold only symbols, which a SymbolTable can read."""

import hashlib
from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

from unspool.binary.elf import SHF_EXECINSTR, SHT_NOBITS, SHT_STRTAB, SHT_SYMTAB, ElfFile
from unspool.binary.listings.model import Scope

# Always 64-bit and little-endian: a table is read by its own file's header.
_HEADER, _SECTION, _SYMBOL = Struct("<6s34xQ12xH2x"), Struct("<4xIQQQQI20x"), Struct("<IBxHQQ")
_MAGIC = b"\x7fELF\x02\x01"
_NOTYPE, _FUNC, _IFUNC = 0, 2, 10
_BINDINGS = {Scope.LOCAL: 0, Scope.GLOBAL: 1, Scope.RESOLVER: 1, Scope.WEAK: 2}
_STRINGS, _FIRST_CODE = 1, 3  # indexes of sections
_MOST_SYMBOLS = 0xF000  # in one file: each may need a section, whose index has 16 bits


class Placed(NamedTuple):
    """A name that has been found in the binary's code."""

    name: str
    start: int
    pointer: int
    size: int  # 0 if it is not known
    limit: int  # which it cannot reach past
    scope: Scope
    is_function: bool  # or else a label, which tells the analysis nothing


class ListedSymbols:
    def __init__(self, symbols: Sequence[Placed]) -> None:
        firsts = range(0, len(symbols), _MOST_SYMBOLS)
        images = [_image(symbols[first : first + _MOST_SYMBOLS]) for first in firsts]
        self.files = [ElfFile.from_bytes("a listing", image) for image in images]
        self.digest = hashlib.sha256(b"".join(images)).hexdigest()[:32]
        self.starts = {symbol.start for symbol in symbols}


def _image(symbols: Sequence[Placed]) -> bytes:
    """A symbol with no size ends with its section, so there is a section for each `limit`."""
    strings, rows, indexes = bytearray(1), bytearray(), dict[int, int]()
    for symbol in symbols:
        kind = _IFUNC if symbol.scope is Scope.RESOLVER else _FUNC
        info = _BINDINGS[symbol.scope] << 4 | (kind if symbol.is_function else _NOTYPE)
        section = indexes.setdefault(symbol.limit, _FIRST_CODE + len(indexes))
        rows += _SYMBOL.pack(len(strings), info, section, symbol.pointer, symbol.size)
        strings += symbol.name.encode() + b"\0"
    rows_at = _HEADER.size + len(strings)
    sections = [
        bytes(_SECTION.size),
        _SECTION.pack(SHT_STRTAB, 0, 0, _HEADER.size, len(strings), 0),
        _SECTION.pack(SHT_SYMTAB, 0, 0, rows_at, len(rows), _STRINGS),
        *(_SECTION.pack(SHT_NOBITS, SHF_EXECINSTR, 0, 0, limit, 0) for limit in indexes),
    ]
    header = _HEADER.pack(_MAGIC, rows_at + len(rows), len(sections))
    return b"".join([header, strings, rows, *sections])
