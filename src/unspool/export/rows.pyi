from collections.abc import Callable, Mapping
from typing import NamedTuple

from unspool.rule import Rule
from unspool.table.form import Row

class Described(NamedTuple):
    """Code with no hole in it. `rules[n]` holds from `starts[n]` up to the next of `starts`."""

    starts: list[int]
    rules: list[Rule]
    end: int

class RowMemo:
    """A Rule for each Row, worked out once. Tables share their Rows, which are slow to hash."""

    def __init__(self, compute: Callable[[Row], Rule | None]) -> None: ...
    def of(self, row: Row) -> Rule | None: ...
    def of_all(self, rows: list[Row]) -> list[Rule | None]: ...

class Rows:
    """Like Described, but it can be changed, and None is a hole. It begins as one hole."""

    def __init__(self, start: int, end: int) -> None: ...
    def at(self, address: int) -> Rule | None: ...
    def put(self, start: int, end: int, rule: Rule | None) -> None: ...
    def put_all(self, starts: list[int], rules: list[Rule | None], end: int) -> None:
        """As far as they lie in the range."""
    def unlike(self, calls: Mapping[int, Row], choices: RowMemo, mask: int) -> list[int]:
        """The return addresses of the calls whose Rule is not the one at their last byte."""
    def holes(self) -> list[range]: ...
    def between(self, start: int, end: int) -> list[Described]:
        """That part of the range, without its holes."""
