from collections.abc import Iterable

class Extent:
    """A range of addresses that shrinks toward one of them. It is false once it has lost that."""

    address: int
    start: int
    end: int

    def __init__(self, address: int, start: int, end: int, /) -> None: ...
    def __bool__(self) -> bool: ...
    def keep_within(self, start: int, end: int) -> None: ...
    def leave_out(self, start: int, end: int) -> None:
        """If the two are equal, it only loses what lies beyond that edge."""
    def leave_out_all(self, ranges: Iterable[Iterable[int]]) -> None: ...
