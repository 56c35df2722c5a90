"""What a perf.data says about itself: in a file's header, or in a pipe's first records."""

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from unspool import limits
from unspool.binary.elf import text
from unspool.errors import FormatError
from unspool.sources.maps import path_at
from unspool.sources.perf.encoding import GUEST_MODES
from unspool.sources.perf.events import SMALLEST_ATTR, Event, attr_size, parse_event

_MAGIC = {b"PERFILE2": "<", b"2ELIFREP": ">"}
PIPE_HEADER_SIZE, FILE_HEADER_SIZE = 16, 104
BUILD_ID, HOSTNAME, OS_RELEASE, ARCH, COMMAND_LINE, EVENT_DESC, _DIR_FORMAT = 2, 3, 4, 6, 11, 12, 24
ATTR_RECORD, BUILD_ID_RECORD, EVENT_UPDATE_RECORD, FEATURE_RECORD = 64, 67, 78, 80
_UPDATES_NAME, HAS_BUILD_ID_SIZE = 2, 1 << 15
_USED_FEATURES = BUILD_ID, HOSTNAME, OS_RELEASE, ARCH, COMMAND_LINE, EVENT_DESC, _DIR_FORMAT
_WORDS_KEPT = 4096  # of the command line
_CUT = "it is cut off in its header"


class Header:
    """Raises FormatError or struct.error for one that is damaged."""

    def __init__(self, start: bytes) -> None:
        if not start:
            raise FormatError("it is empty")
        if start[:8] not in _MAGIC:
            raise FormatError("it is not a perf.data recording")
        if len(start) < PIPE_HEADER_SIZE:
            raise FormatError(_CUT)
        self.prefix = _MAGIC[start[:8]]
        self.piped = self._unpack("8xQ", start)[0] == PIPE_HEADER_SIZE
        self.events: list[Event] = []
        self._id_count = 0
        self.build_ids: dict[str, str] = {}
        self.every_build_id: dict[str, set[str]] = {}  # a path may have been several files
        self.machine = self.hostname = self.release = ""  # as uname gives them
        self.command_line: list[str] = []  # of the recorder
        self.data_size: int | None = None  # None: the records run to the end
        self.has_thread_files = False
        self.unfinished = False

    @property
    def is_by_record(self) -> bool:
        """Whether `record` made it, ours or the agent's. A pipe says so in its records."""
        return self.command_line[:1] in (["unspool"], ["unspool-agent"])

    def _unpack(self, fields: str, data: bytes, at: int = 0) -> tuple[int, ...]:
        return struct.unpack_from(self.prefix + fields, data, at)

    def read_file(self, file: BinaryIO) -> None:
        """Reads the sections around the records, and leaves `file` at the first record."""
        file_size = file.seek(0, os.SEEK_END)

        def section(offset: int, size: int, *, wanted: bool = True) -> bytes:
            if offset + size > file_size:
                raise FormatError(_CUT)
            if not wanted:
                return b""
            limits.HEADER_PART.check(size)
            file.seek(offset)
            return file.read(size)

        head = section(0, FILE_HEADER_SIZE)
        entry_size, attrs_at, attrs_size, data_at, data_size = self._unpack("16x5Q", head)
        if not SMALLEST_ATTR + 16 <= entry_size <= attrs_size or data_at > file_size:
            raise FormatError("its header is damaged or cut off")
        attrs = section(attrs_at, attrs_size)
        for end in range(entry_size, attrs_size + 1, entry_size):
            ids = section(*self._unpack("QQ", attrs, end - 16))
            self._add_event(attrs[end - entry_size : end - 16], ids)

        # perf writes the size of the data, and then the features, only when it ends by itself.
        self.unfinished, self.data_size = True, data_size or None
        if data_size:
            with contextlib.suppress(FormatError):
                features = list(self._features_in(head[72:]))
                table = section(data_at + data_size, 16 * len(features))
                for n, feature in enumerate(features):
                    offset, size = self._unpack("QQ", table, 16 * n)
                    self._feature(feature, section(offset, size, wanted=feature in _USED_FEATURES))
                self.unfinished = False
        file.seek(data_at)

    def _add_event(self, attr: bytes, ids: bytes) -> None:
        self._id_count += len(ids) // 8
        limits.EVENTS.check(len(self.events) + 1)
        limits.EVENT_IDS.check(self._id_count)
        self.events.append(parse_event(attr, ids, self.prefix))

    def _features_in(self, bitmap: bytes) -> Iterator[int]:
        """The bitmap is made of the recorder's longs, and always holds the host name."""
        for words, width in (("4Q", 64), ("8I", 32)):
            bits = sum(word << width * n for n, word in enumerate(self._unpack(words, bitmap)))
            if bits >> HOSTNAME & 1:
                break
        return (bit for bit in range(256) if bits >> bit & 1)

    def take_record(self, kind: int, record: bytes) -> None:
        """Takes in a record by which a pipe stands in for the header."""
        if kind == ATTR_RECORD:
            ids_at = 8 + attr_size(record[8:], self.prefix)
            self._add_event(record[8:ids_at], record[ids_at:])
        elif kind == BUILD_ID_RECORD:
            self._feature(BUILD_ID, record)
        elif kind == FEATURE_RECORD:
            self._feature(self._unpack("8xQ", record)[0], record[16:])
        elif kind == EVENT_UPDATE_RECORD:
            what, event_id = self._unpack("8xQQ", record)
            for event in self.events:
                if what == _UPDATES_NAME and event_id in event.ids:
                    event.take_name(text(record, 24))

    def _feature(self, feature: int, data: bytes) -> None:
        with contextlib.suppress(struct.error):  # the samples are of use without it
            if feature == BUILD_ID:
                self._build_ids(data)
            elif feature == HOSTNAME:
                self.hostname = text(data, 4)
            elif feature == OS_RELEASE:
                self.release = text(data, 4)
            elif feature == ARCH:
                self.machine = text(data, 4)
            elif feature == COMMAND_LINE:
                self.command_line = list(self._strings(data))
            elif feature == EVENT_DESC:
                self._event_names(data)
            elif feature == _DIR_FORMAT:
                self.has_thread_files = True

    def _strings(self, data: bytes) -> Iterator[str]:
        at = 4
        for _ in range(min(self._unpack("I", data)[0], _WORDS_KEPT)):
            end = at + 4 + self._unpack("I", data, at)[0]
            yield text(data[at + 4 : end])
            at = end

    def _build_ids(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            misc, size, length = self._unpack("4xHH24xB", data, at)
            build_id = data[at + 12 : at + 32][: length if misc & HAS_BUILD_ID_SIZE else None]
            if any(build_id) and misc & 7 not in GUEST_MODES:
                path = path_at(data[at + 36 : at + size])
                self.build_ids[path] = build_id.hex()
                self.every_build_id.setdefault(path, set()).add(build_id.hex())
            at += max(size, 36)

    def _event_names(self, data: bytes) -> None:
        (count, size), at = self._unpack("II", data), 8
        for event in self.events[:count]:
            id_count, length = self._unpack("II", data, at + size)
            at += size + 8
            event.take_name(text(data[at : at + length]))
            at += length + 8 * id_count
