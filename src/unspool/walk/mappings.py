"""A process's executable mappings, as they change."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int  # in the file
    path: str
    build_id: str | None = None


Mappings = tuple[Mapping, ...]  # by address, and immutable, so that a fork shares its parent's


def overlaid(
    mappings: Sequence[Mapping], new: Mapping, executable: bool
) -> tuple[slice, list[Mapping]]:
    """Those that lie under `new`, and what takes their place."""
    first = bisect_right(mappings, new.start, key=attrgetter("end"))
    last = bisect_left(mappings, new.end, key=attrgetter("start"))
    pieces = [new] if executable else []
    if first < last:
        if (low := mappings[first]).start < new.start:
            pieces.insert(0, low._replace(end=new.start))
        if (high := mappings[last - 1]).end > new.end:
            pieces.append(high._replace(start=new.end, offset=high.offset + new.end - high.start))
    return slice(first, last), pieces


def remapped(mappings: Mappings, new: Mapping, executable: bool) -> Mappings:
    """The mappings once `new` has replaced whatever lay under it."""
    under, pieces = overlaid(mappings, new, executable)
    if not executable and under.start >= under.stop:
        return mappings
    return (*mappings[: under.start], *pieces, *mappings[under.stop :])
