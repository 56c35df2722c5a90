from collections.abc import Callable

from unspool.symbolize.section import Section

class RangeMap:
    """From an address to the number of the range around it.

    A linker moves a function that it has discarded to address 0 or 1, so a range that starts
    below the `lowest` address of code is left out. Where ranges overlap, the one that starts last
    wins, and then the lowest number: of several units that claim one copy of an inline function,
    the first has the copy that was kept.
    """

    def __init__(self, lowest: int) -> None: ...
    def at(self, address: int) -> int | None: ...
    def holds_until(self, address: int) -> int:
        """A later address, before which `at` gives the same as here."""
    def starts(self) -> dict[int, int]:
        """For each number, the start of one of its ranges."""

def read_aranges(section: Section, code: RangeMap) -> set[int]:
    """Adds each unit's ranges under the unit's offset. Returns the offsets."""

class LineTable:
    """The one at `offset`. `string` is given a form and a value. Raises LookupError."""

    def __init__(
        self, section: Section, offset: int, lowest: int, string: Callable[[int, int], str | None]
    ) -> None: ...
    def at(self, address: int) -> tuple[int | None, int]:
        """The number of the file, and the line or 0."""
    def holds_until(self, address: int) -> int:
        """A later address, before which `at` gives the same as here."""
    def path_parts(self, number: int) -> list[str]:
        """Of a file, to be joined to the folder of the compilation. Empty if there is none."""
