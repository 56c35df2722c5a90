"""A file of named records that is written once and never changed.

It holds the records, then their index, then a trailer. The index and each record have a checksum.
A damaged record costs itself, and a damaged index the batch.
"""

import marshal
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from struct import Struct

from unspool.files import replacing

_TRAILER = Struct("<II")  # the index's size and checksum


def write_batch(path: Path, records: Iterable[tuple[str, bytes]]) -> int:
    """From names and their data. Nobody sees the file before it is whole. Returns its size."""
    with replacing(path) as file:
        places, offset = {}, 0
        for name, data in records:
            places[name] = offset, len(data), zlib.crc32(data)
            offset += file.write(data)
        index = marshal.dumps(places)
        return offset + file.write(index + _TRAILER.pack(len(index), _checksum(index, path)))


def _checksum(index: bytes, path: Path) -> int:
    """It covers the folder's name too: after a power cut, a file can hold the blocks of another."""
    return zlib.crc32(index, zlib.crc32(os.fsencode("/".join(path.parts[-3:-1]))))


class Batch:
    """Raises OSError. It keeps no descriptor, since a recording can have thousands of binaries."""

    def __init__(self, path: Path) -> None:
        self.path = path
        descriptor = self._open()
        try:
            self.size = os.fstat(descriptor).st_size
            self._places = self._read_index(descriptor)
        finally:
            os.close(descriptor)

    def names(self) -> Iterable[str]:
        return self._places.keys()

    def record(self, name: str) -> bytes | None:
        """None if it is not there, or is damaged."""
        if name not in self._places:
            return None
        offset, size, checksum = self._places[name]
        descriptor = self._open()
        try:
            data = os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
        return data if len(data) == size and zlib.crc32(data) == checksum else None

    def _open(self) -> int:
        return os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)

    def _read_index(self, descriptor: int) -> dict[str, tuple[int, int, int]]:
        """The offset, size and checksum of each record."""
        if (end := self.size - _TRAILER.size) < 0:
            return {}
        trailer = os.pread(descriptor, _TRAILER.size, end).ljust(_TRAILER.size)
        size, checksum = _TRAILER.unpack(trailer)
        index = os.pread(descriptor, size, end - size) if size <= end else b""
        return marshal.loads(index) if index and _checksum(index, self.path) == checksum else {}
