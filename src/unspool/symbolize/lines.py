"""Source lines and inline frames from DWARF, or else from a Breakpad symbol file."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from unspool.binary.image import Binary

if TYPE_CHECKING:
    from unspool.binary.breakpad import SymbolFile


class Source(NamedTuple):
    function: str | None  # None for the real function, which is named by its symbol
    file: str | None
    line: int | None


Sources = tuple[Source, ...]  # of each inlined function, innermost first, and then the real one's
NOWHERE: Sources = (Source(None, None, None),)
FOREVER = 1 << 64  # past every address


class Lines(Protocol):
    lasting: bool  # the answers so far are whole, and depend on no other file

    def at(self, address: int) -> Sources: ...

    def holds_until(self, address: int) -> int:
        """A later address, before which `at` gives the same as here."""


class _NoLines:
    lasting = True

    def at(self, address: int) -> Sources:
        return NOWHERE

    def holds_until(self, address: int) -> int:
        return FOREVER


NO_LINES = _NoLines()


class BreakpadLines:
    """`base` is the binary's address of what the file calls 0."""

    lasting = True

    def __init__(self, symbols: "SymbolFile", base: int = 0) -> None:
        self._symbols, self._base = symbols, base

    def at(self, address: int) -> Sources:
        return tuple(map(Source._make, self._symbols.lines_at(address - self._base)))

    def holds_until(self, address: int) -> int:
        end = self._symbols.holds_until(address - self._base)
        return FOREVER if end is None else self._base + end


def lines_of(binary: Binary) -> Lines:
    if not binary.debug.has(".debug_info"):
        symbols = binary.symbol_file
        return BreakpadLines(symbols, binary.elf.load_address) if symbols else NO_LINES
    from unspool.symbolize.dwarf_lines import DwarfLines  # which most binaries do not need

    return DwarfLines(binary)
