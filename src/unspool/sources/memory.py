"""The memory of a target, read a little at a time."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from unspool.walk.snapshot import Read

PAGE = 4096


class Piece(NamedTuple):
    address: int
    size: int
    offset: int  # in whatever holds it


def pieced(pieces: Iterable[Piece], read_holder: Read) -> Read:
    """Memory that lies in pieces of a file. A read goes on from one piece into the next."""
    ordered = sorted(piece for piece in pieces if piece.size > 0)
    starts = [piece.address for piece in ordered]

    def read(address: int, size: int) -> bytes:
        data, index = b"", bisect_right(starts, address)
        # A small piece may lie inside an earlier one.
        for piece in ordered[max(index - 2, 0) :]:
            skip = address + len(data) - piece.address
            if len(data) == size or skip < 0:
                break
            if skip < piece.size:
                data += read_holder(piece.offset + skip, min(size - len(data), piece.size - skip))
        return data

    return read


def paged(read_page: Read, pages: int | None = None, size: int = PAGE) -> Read:
    """For memory that is slow to ask: reads each page once, and keeps the last `pages`."""
    page = lru_cache(pages)(lambda start: read_page(start, size))

    def read(address: int, count: int) -> bytes:
        data = b""
        while len(data) < count:
            at = address + len(data)
            if not (more := page(at - at % size)[at % size :][: count - len(data)]):
                break
            data += more
        return data

    return read
