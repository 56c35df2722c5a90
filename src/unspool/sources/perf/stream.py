"""Reads the records of a recording, and says when they can be taken in order."""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import zstandard

from unspool import limits
from unspool.errors import FormatError
from unspool.sources.holes import Framing, Hole, after_hole
from unspool.sources.perf.header import PIPE_HEADER_SIZE, Header
from unspool.sources.perf.read_ahead import chunks
from unspool.sources.perf.records import NoRecord, RecordQueue, Splitter

_TRACING_DATA, _FINISHED_ROUND, _AUXTRACE, _COMPRESSED, _COMPRESSED2 = 66, 68, 71, 81, 83
_KINDS = rb"[\x01-\x1f\x40-\x5f]"  # of the kernel's records and of perf's, with room to grow
_CHUNK, _LARGEST_FILE = 1 << 20, 1 << 60
_ZSTD_SLICE = 1024  # inflates to 32 MB at most
# Old recordings and those of --threads have no rounds. Past this much, the older half goes.
_MOST_QUEUED = 96 << 20
_FREE_BYTES, _FREE_RECORDS = 256 << 20, 1 << 20  # before the limits on compression apply

Release = tuple[int, int]  # the records up to this time, and those beyond this many bytes
EVERYTHING: Release = (2**64 - 1, 0)


def _framing(prefix: str) -> Framing:
    kind = _KINDS + rb"\0\0\0" if prefix == "<" else rb"\0\0\0" + _KINDS
    start, size_of = re.compile(rb"(?=%b..(?!\0\0))" % kind, re.S), struct.Struct(prefix + "6xH")

    def size_at(data: bytes, at: int) -> int:
        size: int = size_of.unpack_from(data, at)[0]
        return size if start.match(data, at) and not size % 8 else 0

    return Framing(start, size_of.size, size_at)


class _Stream:
    """One file's records. The compressed ones are pieces of a zstd frame that never ends."""

    def __init__(self, file: BinaryIO, start: int, size: int | None, queue: RecordQueue) -> None:
        self.file, self.left = file, size
        self.position = start  # in the file, of the end of what has been read
        self.is_compressed = False
        self.prefetched: Iterator[bytes] | None = None
        self.outer, self.inner = Splitter(queue), Splitter(queue)
        self.inflater = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        self._taken = self._given = 0  # by the inflater

    def inflate(self, data: bytes) -> bytes:
        self.is_compressed = True
        inflated = self.inflater.decompress(data)
        self._taken, self._given = self._taken + len(data), self._given + len(inflated)
        limits.INFLATED_RATIO.check((self._given - _FREE_BYTES) // self._taken)
        return inflated

    def check_records(self) -> None:
        limits.RECORD_RATIO.check((self.inner.count - _FREE_RECORDS) // (self._taken or 1))

    def read(self) -> bytes:
        if self.left is None:
            return self.file.read(_CHUNK)
        chunk = (
            next(self.prefetched, b"")
            if self.prefetched
            else self.file.read(min(_CHUNK, self.left))
        )
        self.left -= len(chunk)
        return chunk

    @property
    def latest(self) -> int:
        return max(self.outer.latest, self.inner.latest)


class RecordStream:
    def __init__(self, header: Header, file: BinaryIO, thread_files: Sequence[BinaryIO]) -> None:
        self._header = header
        self.queue = RecordQueue(header.prefix == ">")
        start = PIPE_HEADER_SIZE if header.piped else file.tell()
        self._streams = [_Stream(file, start, header.data_size, self.queue)]
        self._streams += [_Stream(other, 0, None, self.queue) for other in thread_files]
        self._round = 0  # the latest time at the end of the last round
        self._events_added = 0
        self.bytes_read = 0
        self.on_chunk: Callable[[bytes], None] = lambda chunk: None
        self.damage: str | None = None  # why it ends early
        self.holes: list[Hole] = []
        self.lost_compressed = False  # a hole has cost all the compressed records after it

    def read_ahead(self) -> None:
        """For a regular file. Copying it out of the kernel is a fifth of all the work."""
        if (stream := self._streams[0]).left:
            start = stream.file.tell()
            stream.prefetched = chunks(stream.file.fileno(), start, min(stream.left, _LARGEST_FILE))

    def releases(self) -> Iterator[Release]:
        """Fills the queue. Damage costs only the stream that it is in."""
        self._add_events()
        while self._streams:
            stream = min(self._streams, key=lambda stream: stream.latest)
            try:
                if chunk := self._read(stream):
                    yield from self._take(stream, chunk)
                    continue
                is_inside = stream.inner.inside_record and not self.lost_compressed
                if stream.left or stream.outer.inside_record or is_inside:
                    self.damage = "it ends in the middle of a record"
            except limits.PastLimit:
                raise
            except FormatError as error:
                self.damage = str(error)
            self._streams.remove(stream)
        yield EVERYTHING

    def _read(self, stream: _Stream) -> bytes:
        if chunk := stream.read():
            self.bytes_read += len(chunk)
            stream.position += len(chunk)
            self.on_chunk(chunk)
        return chunk

    def _take(self, stream: _Stream, chunk: bytes) -> Iterator[Release]:
        """Splits a chunk, and reads on past any hole that begins in it."""
        while chunk:
            try:
                yield from self._split(stream, stream.outer, chunk)
                return
            except (NoRecord, struct.error, zstandard.ZstdError):
                rest = stream.outer.take_rest()
            start = stream.position - len(rest)
            if stream.is_compressed:  # each piece refers to those before it
                while self._read(stream):
                    pass
                size, chunk, self.lost_compressed = stream.position - start, b"", True
            else:
                framing = _framing(self._header.prefix)
                size, chunk = after_hole(rest, lambda: self._read(stream), framing)
            self.holes.append(Hole(start, size))

    def _add_events(self) -> None:
        for event in self._header.events[self._events_added :]:
            self.queue.add_event(event)
        self._events_added = len(self._header.events)

    def _split(self, stream: _Stream, splitter: Splitter, chunk: bytes) -> Iterator[Release]:
        prefix = self._header.prefix
        splitter.feed(chunk)
        while found := splitter.next_tool_record():
            kind, record = found
            if kind == _FINISHED_ROUND and not self._header.has_thread_files:
                yield self._round, _MOST_QUEUED
                self._round = self.queue.latest
            elif kind in (_COMPRESSED, _COMPRESSED2) and splitter is stream.outer:
                data = record[8:]
                if kind == _COMPRESSED2:
                    data = data[8 : 8 + struct.unpack_from(prefix + "Q", data)[0]]
                for at in range(0, len(data), _ZSTD_SLICE):
                    inflated = stream.inflate(data[at : at + _ZSTD_SLICE])
                    yield from self._split(stream, stream.inner, inflated)
            elif kind in (_TRACING_DATA, _AUXTRACE):
                size = "8xI" if kind == _TRACING_DATA else "8xQ"
                splitter.skip(struct.unpack_from(prefix + size, record)[0])
            else:
                self._header.take_record(kind, record)
                self._add_events()
            stream.check_records()
        stream.check_records()
        if self.queue.queued_bytes > _MOST_QUEUED:
            yield 0, _MOST_QUEUED // 2
