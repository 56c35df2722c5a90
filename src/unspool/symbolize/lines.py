"""Source lines and inline frames from DWARF."""

from typing import NamedTuple, Protocol

from unspool.binary.image import Binary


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


def lines_of(binary: Binary) -> Lines:
    if not binary.debug.has(".debug_info"):
        return NO_LINES
    from unspool.symbolize.dwarf_lines import DwarfLines  # which most binaries do not need

    return DwarfLines(binary)
