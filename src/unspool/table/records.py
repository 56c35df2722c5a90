"""A file of named records in the cache, which several processes may read and add to at once.

It is a series of batches: a header, an index, and the records. A batch is appended by one `write`,
which the kernel does not mix with another's, so there is no lock. The index and each record have a
checksum. A damaged record costs itself, and a damaged index its batch.
"""

import contextlib
import logging
import marshal
import os
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from unspool import cache

log = logging.getLogger(__name__)

_MAGIC = b"\xf5unspool"
_HEADER = Struct("<8sIIQ")  # the magic; the index's checksum and size; the size of the records
_MOST_BATCHES = 256  # then the file is begun again, as each of them costs every run a little
_SEARCHED = 1 << 20  # bytes at a time, for the batch that follows damage


class _Batch(NamedTuple):
    places: dict[str, tuple[int, int, int]]  # the offset, size and checksum of each record
    start: int  # of its records
    end: int


class Records:
    """It holds what the file held when it was first asked. The file may be deleted at any time."""

    def __init__(self, path: Path) -> None:
        self._path, self._entry = path, cache.Entry(path)
        # After a power cut, a file can hold the blocks of another.
        self._seed = zlib.crc32(os.fsencode(f"{path.parent.name}/{path.name}"))

    def is_empty(self) -> bool:
        return not self._batches

    def named(self, name: str) -> Iterator[bytes]:
        """Those that are whole, the latest first."""
        for batch in self._batches:
            if name in batch.places:
                offset, size, checksum = batch.places[name]
                data = self._read(batch.start + offset, size)
                if len(data) == size and zlib.crc32(data) == checksum:
                    yield data

    def add(self, records: Mapping[str, bytes]) -> None:
        """A cache that cannot be written only costs time."""
        places, size = {}, 0
        for name, data in records.items():
            places[name] = size, len(data), zlib.crc32(data)
            size += len(data)
        index = marshal.dumps(places)
        header = _HEADER.pack(_MAGIC, zlib.crc32(index, self._seed), len(index), size)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with cache.appending(self._path) as file:
                written = file.write(b"".join([header, index, *records.values()]))
        except OSError as error:
            log.debug("cannot write %s: %s", self._path, error.strerror)
        else:
            self._entry.has_grown(written)

    def _read(self, offset: int, size: int) -> bytes:
        """No descriptor is kept, since a recording can have thousands of binaries."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                return os.pread(descriptor, size, offset)
            finally:
                os.close(descriptor)
        except OSError:
            return b""

    @cached_property
    def _batches(self) -> list[_Batch]:
        """The latest first."""
        batches, at = list[_Batch](), 0
        with contextlib.suppress(OSError):
            size = self._path.stat().st_size
            for _ in range(_MOST_BATCHES):
                if at >= size:
                    return batches[::-1]
                if batch := self._batch(at, size):
                    batches.append(batch)
                # A batch that was cut short seems to reach into the next.
                if batch and (batch.end == size or self._begins_at(min(batch.end, size))):
                    at = batch.end
                else:
                    at = self._search(at + 1)
            self._path.unlink()
        return []

    def _batch(self, at: int, file_size: int) -> _Batch | None:
        header = self._read(at, _HEADER.size).ljust(_HEADER.size)
        magic, checksum, index_size, size = _HEADER.unpack(header)
        start = at + _HEADER.size + index_size
        if magic != _MAGIC or not index_size or start > file_size:
            return None
        index = self._read(at + _HEADER.size, index_size)
        if zlib.crc32(index, self._seed) != checksum:
            return None
        return _Batch(marshal.loads(index), start, start + size)

    def _begins_at(self, at: int) -> bool:
        return self._read(at, len(_MAGIC)) == _MAGIC

    def _search(self, start: int) -> int:
        """Where to try next: at a magic, or else where one is to be searched for again."""
        found = self._read(start, _SEARCHED + len(_MAGIC)).find(_MAGIC)
        return start + (found if found >= 0 else _SEARCHED)
