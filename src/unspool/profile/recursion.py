"""Finds the repeats in a stack, so that an overflow can be shown and compared."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

_LONGEST_CYCLE = 64
_FEWEST_HIDDEN = 8  # frames; fewer read better as they are


class Run(NamedTuple):
    start: int
    length: int
    times: int


def repeats(items: Sequence[Hashable], start: int) -> Iterator[range]:
    """What to leave out so that no item from `start` on comes twice.

    Each gap runs from an item's first occurrence to its last, so neighbours in what remains were
    neighbours before: `a b c b d b e` becomes `a b e`.
    """
    last = {item: n for n, item in enumerate(items)}
    while start < len(items):
        end = last[items[start]] + 1
        if end > start + 1:
            yield range(start + 1, end)
        start = end


def runs(items: Sequence[object]) -> Iterator[Run]:
    """Covers the items with runs: a cycle and how often it comes, or one item once."""
    start = 0
    while start < len(items):
        best = Run(start, 1, 1)
        for length in range(1, min(_LONGEST_CYCLE, (len(items) - start) // 2) + 1):
            if best.times > 1 and length % best.length == 0:
                continue
            end = start + length
            while end < len(items) and items[end] == items[end - length]:
                end += 1
            times = (end - start) // length
            if (
                times > 2
                and (times - 1) * length >= _FEWEST_HIDDEN
                and times * length > best.times * best.length
            ):
                best = Run(start, length, times)
        yield best
        start += best.length * best.times
