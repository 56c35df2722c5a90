"""Writes a perf.data around a stream of records."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from struct import pack
from typing import BinaryIO

import zstandard

from unspool.files import GrowingFile
from unspool.modules.locate import VDSO
from unspool.modules.module import Module
from unspool.sources.perf import header as layout
from unspool.sources.perf.encoding import FINISHED_ROUND, KERNEL_MODE, USER_MODE, framed, padded
from unspool.sources.perf.header import Header

_COMPRESSED_RECORD, _COMPRESSED_FEATURE, _ZSTD, _LEVEL = 81, 27, 1, 1
_CPU_COUNTS_FEATURE = 7


class Container:
    """Takes records in as they are, or compressed as `perf record -z` does."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file, self.header = file, header
        self._compressor = zstandard.ZstdCompressor(_LEVEL).compressobj()
        self.compressed = False
        self.start = layout.FILE_HEADER_SIZE  # of the records
        self.cpus = 1  # how many the machine had, at least

    @property
    def grows(self) -> bool:
        """Whether the file is to be readable before it is finished. If so, `begin` comes first."""
        return isinstance(self._file, GrowingFile)

    def begin(self) -> None:
        """Makes a growing file one that perf would call unfinished, with the header as it is.

        Features belong after the records. Until those have ended they come first, as in a pipe;
        the finished file's header then points past them.
        """
        if not self.grows:
            return
        prefix, sections = self.header.prefix, _Sections(self.header.prefix, self.start)
        attrs = _attrs(self.header, sections)
        head = _head(self.header, attrs, range(sections.end, sections.end), ())
        self._file.seek(0)
        self._file.write(head + sections.data)
        self._file.writelines(_feature_records(prefix, _features(self, with_ids=False)))
        self.start = self._file.tell()

    def save(self) -> None:
        """Lets what has been written outlive the process, if the file grows."""
        if isinstance(self._file, GrowingFile):
            self._file.save()

    def write(self, records: bytes) -> None:
        self._file.write(records)

    def compress(self, records: bytes) -> None:
        """Takes whole records in time order, of 64,000 bytes at most."""
        data = self._compressor.compress(records)
        data += self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        prefix, self.compressed = self.header.prefix, True
        self.write(framed(prefix, _COMPRESSED_RECORD, data) + framed(prefix, FINISHED_ROUND))


def _string(prefix: str, text: str | bytes) -> bytes:
    data = padded(text, 64)
    return pack(prefix + "I", len(data)) + data


def list_build_ids(header: Header, modules: Iterable[Module]) -> None:
    """Adds those that it lacks, so that a reader knows the very files that were used."""
    for module in modules:
        is_compat = module.path == VDSO and module.arch.word == 4 and "64" in header.machine
        if module.binary and module.build_id:
            header.build_ids.setdefault("[vdso32]" if is_compat else module.path, module.build_id)


def _build_id_records(header: Header) -> bytes:
    records = []
    for path, build_id in header.build_ids.items():
        in_kernel = ".ko" in path[-8:] or (path.startswith("[") and not path.startswith("[vdso"))
        misc = layout.HAS_BUILD_ID_SIZE | (KERNEL_MODE if in_kernel else USER_MODE)
        data = bytes.fromhex(build_id)[:20]
        body = pack(header.prefix + "i20sB3x", -1, data, len(data)) + padded(os.fsencode(path), 64)
        records.append(framed(header.prefix, layout.BUILD_ID_RECORD, body + bytes(4), misc))
    return b"".join(records)


def _features(records: Container, with_ids: bool = True) -> dict[int, bytes]:
    """In the order of their numbers. With every id, the events may not fit in one record."""
    header = records.header
    prefix, events = header.prefix, header.events
    described = pack(prefix + "II", len(events), len(events[0].attr))
    for event in events:
        ids = event.ids if with_ids else []
        described += event.attr + pack(prefix + "I", len(ids)) + _string(prefix, event.name)
        described += pack(f"{prefix}{len(ids)}Q", *ids)
    words = [_string(prefix, word[:255]) for word in header.command_line[:128]]
    features = {
        layout.BUILD_ID: _build_id_records(header),
        layout.HOSTNAME: _string(prefix, header.hostname),
        layout.OS_RELEASE: _string(prefix, header.release),
        layout.ARCH: _string(prefix, header.machine),
        _CPU_COUNTS_FEATURE: pack(prefix + "II", records.cpus, records.cpus),  # there, and online
        layout.COMMAND_LINE: pack(prefix + "I", len(words)) + b"".join(words),
        layout.EVENT_DESC: described,
    }
    if records.compressed:
        # Its version, type, level and ratio, and the most that a record inflates to.
        features[_COMPRESSED_FEATURE] = pack(prefix + "5I", 0, _ZSTD, _LEVEL, 1, 1 << 17)
    return features


def _magic(prefix: str) -> bytes:
    return b"PERFILE2"[:: 1 if prefix == "<" else -1]


def empty_header(prefix: str) -> Header:
    return Header(_magic(prefix) + pack(prefix + "Q", layout.PIPE_HEADER_SIZE))


class _Sections:
    """The parts of a file that its header points at, laid end to end."""

    def __init__(self, prefix: str, start: int) -> None:
        self._prefix, self._start, self.data = prefix, start, bytearray()

    @property
    def end(self) -> int:
        return self._start + len(self.data)

    def add(self, data: bytes) -> bytes:
        """Gives its offset and size."""
        place = pack(self._prefix + "QQ", self.end, len(data))
        self.data += data
        return place


def _attrs(header: Header, sections: _Sections) -> bytes:
    """Adds the events' attributes and ids. Gives the fields of the header that lead to them."""
    prefix = header.prefix
    attrs = [e.attr + sections.add(pack(f"{prefix}{len(e.ids)}Q", *e.ids)) for e in header.events]
    return pack(prefix + "Q", len(attrs[0])) + sections.add(b"".join(attrs))


def _head(header: Header, attrs: bytes, records: range, features: Iterable[int]) -> bytes:
    prefix, bits = header.prefix, sum(1 << feature for feature in features)
    rest = pack(prefix + "QQ16xQ24x", records.start, len(records), bits)
    return _magic(prefix) + pack(prefix + "Q", layout.FILE_HEADER_SIZE) + attrs + rest


def _finish_file(file: BinaryIO, header: Header, start: int, features: dict[int, bytes]) -> None:
    """The attributes come last, as only then are all the events known."""
    records = range(start, file.tell())
    sections = _Sections(header.prefix, records.stop + 16 * len(features))
    table = b"".join(map(sections.add, features.values()))
    head = _head(header, _attrs(header, sections), records, features)
    file.write(table + sections.data)
    file.seek(0)
    file.write(head)
    file.seek(sections.end)


def _feature_records(prefix: str, features: dict[int, bytes]) -> Iterator[bytes]:
    for feature, data in features.items():
        if feature != layout.BUILD_ID:
            yield framed(prefix, layout.FEATURE_RECORD, pack(prefix + "Q", feature) + padded(data))
    yield features[layout.BUILD_ID]  # whose entries are records already


def _pipe_start(header: Header, features: dict[int, bytes]) -> Iterator[bytes]:
    prefix = header.prefix
    yield _magic(prefix) + pack(prefix + "Q", layout.PIPE_HEADER_SIZE)
    for event in header.events:
        ids = pack(f"{prefix}{len(event.ids)}Q", *event.ids)
        yield framed(prefix, layout.ATTR_RECORD, event.attr + ids)
    yield from _feature_records(prefix, features)


@contextlib.contextmanager
def container(output: BinaryIO, header: Header) -> Iterator[Container]:
    """The header may change until the block ends. A pipe gets perf's format for pipes, then."""
    with contextlib.ExitStack() as stack:
        in_place = output.seekable() and output is not sys.stdout.buffer  # which may append
        file = output if in_place else stack.enter_context(tempfile.TemporaryFile())
        file.write(bytes(layout.FILE_HEADER_SIZE))
        yield (records := Container(file, header))
        records.write(framed(header.prefix, FINISHED_ROUND))  # no data would mean "unfinished"
        features = _features(records)
        if output.seekable():
            _finish_file(file, header, records.start, features)
        else:
            output.writelines(_pipe_start(header, features))
        if not in_place:
            file.seek(0 if output.seekable() else layout.FILE_HEADER_SIZE)
            shutil.copyfileobj(file, output)
