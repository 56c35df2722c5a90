"""Dynamic relocations: what the loader will put in a file's pointers."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from unspool.binary.elf import SHF_ALLOC, SHT_REL, SHT_RELA, ElfFile, text
from unspool.binary.symbols import symbol_rows

_MOST_TABLES = 16  # linkers make two or three


class Relocation(NamedTuple):
    type: int
    symbol: str  # empty if it names none
    value: int | None  # the symbol's, if this file defines it
    addend: int | None  # None if it lies at the relocated place


def relocations(
    elf: ElfFile, types: Container[int] | None = None
) -> Iterator[tuple[int, Relocation]]:
    """Each relocation, or those of some types, with the address that it changes."""
    shift = 32 if elf.word == 8 else 8
    mask = (1 << shift) - 1
    loaded = [s for s in elf.sections if s.type in (SHT_REL, SHT_RELA) and s.flags & SHF_ALLOC]
    for section in loaded[:_MOST_TABLES]:
        table = elf.linked(section)
        symbols = list(symbol_rows(elf, table)) if table else []
        strings = elf.contents(elf.linked(table)) if table else b""
        fields = "LLl" if section.type == SHT_RELA else "LL"
        data = elf.entries(section, len(fields) * elf.word)
        for address, info, *addend in elf.rows(fields, data):
            if types is not None and info & mask not in types:
                continue
            index, name, value = info >> shift, "", None
            if 0 < index < len(symbols):
                row = symbols[index]
                name, value = text(strings, row[0]), row[1] if row[4] else None
            yield address, Relocation(info & mask, name, value, addend[0] if addend else None)
