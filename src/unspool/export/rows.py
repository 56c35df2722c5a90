"""One Rule for each address of a range, which is all that another tool can be told."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from unspool.rule import Rule


class Described(NamedTuple):
    """Code with no hole in it. `rules[n]` holds from `starts[n]` up to the next of `starts`."""

    starts: list[int]
    rules: list[Rule]
    end: int


class Rows:
    """Likewise, but it can be changed, and None is a hole. It begins as one hole."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end
        self._starts, self._rules = [start], list[Rule | None]([None])

    def at(self, address: int) -> Rule | None:
        return self._rules[bisect_right(self._starts, address) - 1]

    def put(self, start: int, end: int, rule: Rule | None) -> None:
        self.put_all([start], [rule], end)

    def put_all(self, starts: list[int], rules: list[Rule | None], end: int) -> None:
        """As far as they lie in the range."""
        start, end = max(starts[0], self.start), min(end, self.end)
        if start >= end:
            return
        first, stop = bisect_right(starts, start), bisect_left(starts, end)
        starts, rules = [start, *starts[first:stop]], rules[first - 1 : stop]
        if end < self.end:
            starts.append(end)
            rules.append(self.at(end))
        replaced = slice(bisect_left(self._starts, start), bisect_right(self._starts, end))
        self._starts[replaced], self._rules[replaced] = starts, rules

    def holes(self) -> Iterator[range]:
        ends = [*self._starts[1:], self.end]
        for start, end, rule in zip(self._starts, ends, self._rules, strict=True):
            if rule is None:
                yield range(start, end)

    def between(self, start: int, end: int) -> Iterator[Described]:
        """That part of the range, without its holes."""
        first, stop = bisect_right(self._starts, start), bisect_left(self._starts, end)
        starts, rules = list[int](), list[Rule]()
        all_starts = start, *self._starts[first:stop]
        for address, rule in zip(all_starts, self._rules[first - 1 : stop], strict=True):
            if rule is None:
                if rules:
                    yield Described(starts, rules, address)
                    starts, rules = [], []
            elif not rules or rule is not rules[-1]:
                starts.append(address)
                rules.append(rule)
        if rules:
            yield Described(starts, rules, end)
