"""Reads the records of a recording, and says when they can be taken in order."""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import zstandard

from unspool import limits
from unspool.background import chunks
from unspool.errors import FormatError
from unspool.sources.perf.header import Header
from unspool.sources.perf.records import RecordQueue, Splitter

_TRACING_DATA, _FINISHED_ROUND, _AUXTRACE, _COMPRESSED, _COMPRESSED2 = 66, 68, 71, 81, 83
_CHUNK = 1 << 20
_ZSTD_SLICE = 1024  # inflates to 32 MB at most
# Old recordings and those of --threads have no rounds. Past this much, the older half goes.
_MOST_HELD = 96 << 20
_FREE_BYTES, _FREE_RECORDS = 256 << 20, 1 << 20  # before the limits on compression apply

Release = tuple[int, int]  # the records up to this time, and those beyond this many bytes
EVERYTHING: Release = (2**64 - 1, 0)


class _Stream:
    """One file's records. The compressed ones are pieces of a zstd frame that never ends."""

    def __init__(self, file: BinaryIO, size: int | None, queue: RecordQueue) -> None:
        self.file, self.left = file, size
        self.ahead: Iterator[bytes] | None = None
        self.outer, self.inner = Splitter(queue), Splitter(queue)
        self.inflater = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        self._taken = self._given = 0  # by the inflater

    def inflate(self, data: bytes) -> bytes:
        inflated = self.inflater.decompress(data)
        self._taken, self._given = self._taken + len(data), self._given + len(inflated)
        limits.INFLATED_RATIO.check((self._given - _FREE_BYTES) // self._taken)
        return inflated

    def check_records(self) -> None:
        limits.RECORD_RATIO.check((self.inner.count - _FREE_RECORDS) // (self._taken or 1))

    def read(self) -> bytes:
        if self.left is None:
            return self.file.read(_CHUNK)
        chunk = next(self.ahead, b"") if self.ahead else self.file.read(min(_CHUNK, self.left))
        self.left -= len(chunk)
        return chunk

    @property
    def latest(self) -> int:
        return max(self.outer.latest, self.inner.latest)


class RecordStream:
    def __init__(self, header: Header, file: BinaryIO, thread_files: Sequence[BinaryIO]) -> None:
        self._header = header
        self.queue = RecordQueue(header.prefix == ">")
        self._streams = [_Stream(file, header.data_size, self.queue)]
        self._streams += [_Stream(other, None, self.queue) for other in thread_files]
        self._round = 0  # the latest time at the end of the last round
        self._events_added = 0
        self.bytes_read = 0
        self.on_chunk: Callable[[bytes], None] = lambda chunk: None
        self.damage: str | None = None

    def read_ahead(self) -> None:
        """For a file that nothing else reads. Copying it is an eighth of all the work."""
        if (stream := self._streams[0]).left:
            stream.ahead = chunks(stream.file, stream.left)

    def releases(self) -> Iterator[Release]:
        """Fills the queue. Damage ends only the stream that it is in."""
        self._add_events()
        while self._streams:
            stream = min(self._streams, key=lambda stream: stream.latest)
            try:
                if chunk := stream.read():
                    self.bytes_read += len(chunk)
                    self.on_chunk(chunk)
                    yield from self._split(stream, stream.outer, chunk)
                    continue
                if stream.left or stream.outer.inside_record or stream.inner.inside_record:
                    self.damage = "it ends in the middle of a record"
            except limits.PastLimit:
                raise
            except FormatError as error:
                self.damage = str(error)
            except (struct.error, zstandard.ZstdError):
                self.damage = "a record is damaged"
            self._streams.remove(stream)
        yield EVERYTHING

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
                yield self._round, _MOST_HELD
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
        if self.queue.held > _MOST_HELD:
            yield 0, _MOST_HELD // 2
