from collections.abc import Callable

class Section:
    """`read` is given an offset and a size."""

    size: int
    def __init__(self, read: Callable[[int, int], bytes], size: int, big: bool) -> None: ...
    def part(self, start: int) -> Section:
        """The rest of it, with offsets that count from `start`."""
    def read(self, offset: int, size: int) -> bytes: ...
    def length_at(self, offset: int) -> int:
        """Of the unit or table that starts there, with its header. 0 if none does."""
