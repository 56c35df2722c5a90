"""How far around one address an answer holds, so that it need not be found for each of them."""

from typing import NamedTuple


class Landmark(NamedTuple):
    """Bytes without which a special case cannot arise, as a system call is for a new thread."""

    pattern: bytes  # in which a dot matches any byte
    reach: int  # how far from a match the special case can lie, on either side


class Extent:
    """A range of addresses that shrinks toward one of them. It is false once it has lost that."""

    __slots__ = ("address", "end", "start")

    def __init__(self, address: int, start: int, end: int) -> None:
        self.address, self.start, self.end = address, start, end

    def __bool__(self) -> bool:
        return self.start <= self.address < self.end

    def keep_within(self, start: int, end: int) -> None:
        if start > self.start:
            self.start = start
        if end < self.end:
            self.end = end

    def leave_out(self, start: int, end: int) -> None:
        """If the two are equal, it only loses what lies beyond that edge."""
        if start <= self.address:
            if end > self.start:
                self.start = end
        elif start < self.end:
            self.end = start
