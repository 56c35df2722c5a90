from collections.abc import Container
from typing import NamedTuple

from unspool.binary.elf import ElfFile, Section

class Relocation(NamedTuple):
    type: int
    symbol: str  # empty if it names none
    value: int | None  # the symbol's, if this file defines it
    addend: int | None  # None if it lies at the relocated place

class Referent(NamedTuple):
    name: str
    value: int | None  # if this file defines it

def symbol_in(elf: ElfFile, table: Section | None, index: int) -> Referent:
    """With no name if there is no such symbol."""

class Relocations:
    """All of a file's, or those of some types, by the address that each changes."""

    def __init__(self, elf: ElfFile, types: Container[int] | None = None) -> None: ...
    def __len__(self) -> int: ...
    def __contains__(self, address: int | None) -> bool: ...
    def at(self, address: int) -> Relocation | None: ...
    def addresses(self, kind: int | None = None) -> list[int]:
        """Of all of them, or of those of one type, in ascending order."""
    def addends(self) -> set[int | None]: ...
