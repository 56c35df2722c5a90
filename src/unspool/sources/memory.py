"""The memory of a target, read a little at a time."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from unspool.walk.snapshot import Read

PAGE = 4096
_BLOCK, _BLOCKS_KEPT = 1024, 64


class Piece(NamedTuple):
    address: int
    size: int
    offset: int  # in whatever holds it


def pieced(pieces: Iterable[Piece], read_holder: Read) -> Read:
    """Memory that lies in pieces of a file. A read goes on from one piece into the next."""
    ordered, end = list[Piece](), 0
    for piece in sorted(pieces):
        if piece.size > 0 and piece.address + piece.size > end:  # some lie inside others
            ordered.append(piece)
            end = piece.address + piece.size
    starts = [piece.address for piece in ordered]

    @lru_cache(_BLOCKS_KEPT)
    def block(number: int) -> bytes:
        return gathered(number * _BLOCK, _BLOCK)

    def read(address: int, size: int) -> bytes:
        """Most reads are of a word, near the one before."""
        if 0 < size <= _BLOCK - (skip := address % _BLOCK):
            data = block(address // _BLOCK)[skip : skip + size]
            if len(data) == size:
                return data
        return gathered(address, size)

    def gathered(address: int, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (index := bisect_right(starts, at := address + len(data))):
            start, length, offset = ordered[index - 1]
            count = min(size - len(data), start + length - at)
            if count <= 0 or not (more := read_holder(offset + at - start, count)):
                break
            data += more
        return bytes(data)

    return read


class Copy(NamedTuple):
    """Of a running program's memory, as it was while a thread was stopped."""

    start: int
    data: bytes


def over_copies(copies: Iterable[Copy], live: Read) -> Read:
    """Reads a copy where that has all that is asked for, and else the memory as it is now."""
    ordered = sorted(copies, key=attrgetter("start"))

    def read(address: int, size: int) -> bytes:
        index = bisect_right(ordered, address, key=attrgetter("start"))
        start, data = ordered[index - 1] if index else (address, b"")
        copied = data[address - start : address - start + size]
        return copied if len(copied) == size else live(address, size)

    return read


def paged(read_page: Read, pages: int | None = None, size: int = PAGE) -> Read:
    """For memory that is slow to ask: reads each page once, and keeps the last `pages`."""
    page = lru_cache(pages)(lambda start: read_page(start, size))

    def read(address: int, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            number, skip = divmod(address + len(data), size)
            if not (more := page(number * size)[skip : skip + count - len(data)]):
                break
            data += more
        return bytes(data)

    return read
