"""The entries of a symbol table, as they lie in a file."""

from typing import NamedTuple

from unspool.binary.elf import ElfFile, Section

NOTYPE, FUNC, TLS = 0, 2, 6  # kinds
LOCAL, GLOBAL = 0, 1  # bindings
SHN_LORESERVE, SHN_ABS = 0xFF00, 0xFFF1  # from the first on, an index names no section


class Entry(NamedTuple):
    """In the order of a 64-bit file."""

    name: int = 0  # an offset in the table's strings
    info: int = 0
    other: int = 0
    section: int = 0
    value: int = 0
    size: int = 0

    @property
    def kind(self) -> int:
        return self.info & 15

    @property
    def binding(self) -> int:
        return self.info >> 4


def entry_size(elf: ElfFile) -> int:
    return 8 + 2 * elf.word


def read_entries(elf: ElfFile, table: Section | None) -> list[Entry]:
    data = elf.entries(table, entry_size(elf)) if table else b""
    if elf.word == 8:
        return list(map(Entry._make, elf.rows("IBBHLL", data)))
    return [
        Entry(name, info, other, section, value, size)
        for name, value, size, info, other, section in elf.rows("ILLBBH", data)
    ]


def packed(elf: ElfFile, entries: list[Entry]) -> bytes:
    if elf.word == 8:
        pack = elf.layout("IBBHLL").pack
        return b"".join([pack(*entry) for entry in entries])
    pack = elf.layout("ILLBBH").pack
    return b"".join([pack(e.name, e.value, e.size, e.info, e.other, e.section) for e in entries])
