from collections.abc import Callable, Iterable
from typing import NamedTuple

from unspool.arch import Arch
from unspool.binary.elf import ElfFile
from unspool.native.address_map import AddressMap

class Symbol(NamedTuple):
    start: int
    end: int
    name: str
    pointer: int  # the start as a code pointer: with its Thumb bit
    is_function: bool  # not a mere label
    sized: bool  # the file states its end

def dynamic_values(elf: ElfFile) -> dict[str, list[int]]:
    """Those of every dynamic symbol, code or not, by name."""

class SymbolTable:
    starts: AddressMap

    def __init__(
        self, arch: Arch, files: Iterable[ElfFile], read_word: Callable[[int], int | None]
    ) -> None: ...
    def at(self, address: int) -> Symbol | None:
        """The function around `address`. A label counts only outside every sized function."""
    def bounds_at(self, address: int) -> range:
        """Addresses around this one for which `at` gives the same."""
    def nth(self, index: int) -> Symbol:
        """The symbol at `starts[index]`, under the most familiar of its names."""
    def mark_at(self, address: int) -> str | None:
        """What the mapping symbols say is here: "a" for ARM, "t" for Thumb, "x" or "d" for data."""
    def function_bounds(self) -> AddressMap:
        """Where the functions start, and where those with a size end."""
    def start_of(self, name: str) -> int | None:
        """The first in the file, if several functions have this name."""
    def definitions(self, name: str) -> set[int | None]:
        """Where the exported functions of this name start; None for one that a resolver picks."""
