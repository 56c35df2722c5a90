"""Going on after a hole in a stream of records, as a failing card or a power cut leaves one."""

import re
from collections.abc import Callable
from typing import NamedTuple

_LARGEST_RECORD = 1 << 16


class Framing(NamedTuple):
    """How the records of a format are told from other bytes."""

    start: re.Pattern[bytes]  # matches, with no width, wherever one may begin
    header_size: int
    size_at: Callable[[bytes, int], int]  # of the record at an offset; 0 if there can be none


class Hole(NamedTuple):
    start: int  # in the file
    size: int


class Resumed(NamedTuple):
    skipped: int  # bytes
    data: bytes  # what has been read of the records that follow; none if the hole runs to the end


def after_hole(data: bytes, read: Callable[[], bytes], framing: Framing) -> Resumed:
    """Finds the next record. `data` begins at one that is bad, and `read` gives what follows it.

    One header proves nothing: the unused part of a sample's stack copy holds whole records from
    the kernel's buffer. So the records must follow each other for longer than any one of them can
    be, or else to the end.
    """
    skipped, first, ended = 0, 1, False
    while True:
        while not ended and len(data) < 4 * _LARGEST_RECORD:
            more = read()
            data, ended = data + more, not more
        # From further on, the run of records would leave what has been read.
        last = len(data) if ended else len(data) - 3 * _LARGEST_RECORD
        refuted = set[int]()
        for match in framing.start.finditer(data, first):
            if match.start() >= last:
                break
            if _is_run(data, match.start(), framing, refuted):
                return Resumed(skipped + match.start(), data[match.start() :])
        skipped, data, first = skipped + last, data[last:], 0
        if ended:
            return Resumed(skipped, b"")


def _is_run(data: bytes, start: int, framing: Framing, refuted: set[int]) -> bool:
    """Adds to `refuted` the places from which the records lead to one that is bad."""
    at, passed = start, []
    while at != len(data):
        passed.append(at)
        is_whole = at not in refuted and at + framing.header_size <= len(data)
        if not (size := is_whole and framing.size_at(data, at)):
            refuted.update(passed)
            return False
        if at - start > _LARGEST_RECORD:
            break
        at += size
    return True


def describe_holes(holes: list[Hole]) -> str:
    size = sum(hole.size for hole in holes)
    if len(holes) == 1:
        return f"{size:,} bytes from byte {holes[0].start:,} on were skipped"
    return f"{size:,} bytes were skipped in {len(holes):,} places, from byte {holes[0].start:,} on"
