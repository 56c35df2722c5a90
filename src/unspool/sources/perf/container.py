"""Writes a perf.data around a stream of records."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from struct import pack
from typing import BinaryIO

import zstandard

from unspool.binary.locate import VDSO
from unspool.binary.module import Module
from unspool.sources.perf import header as layout
from unspool.sources.perf.encoding import FINISHED_ROUND, KERNEL_MODE, USER_MODE, framed, padded
from unspool.sources.perf.header import Header

_COMPRESSED_RECORD, _COMPRESSED_FEATURE, _ZSTD, _LEVEL = 81, 27, 1, 1


class Container:
    """Takes records in as they are, or compressed as `perf record -z` does."""

    def __init__(self, file: BinaryIO, header: Header) -> None:
        self._file, self.header = file, header
        self._compressor = zstandard.ZstdCompressor(_LEVEL).compressobj()
        self.compressed = False

    def write(self, records: bytes) -> None:
        self._file.write(records)

    def compress(self, records: bytes) -> None:
        """Takes whole records in time order, of 64,000 bytes at most."""
        data = self._compressor.compress(records)
        data += self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        prefix, self.compressed = self.header.prefix, True
        self.write(framed(prefix, _COMPRESSED_RECORD, data) + framed(prefix, FINISHED_ROUND))


def _string(prefix: str, text: str) -> bytes:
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
        body = pack(header.prefix + "i20sB3x", -1, data, len(data)) + padded(path, 64)
        records.append(framed(header.prefix, layout.BUILD_ID_RECORD, body + bytes(4), misc))
    return b"".join(records)


def _features(header: Header, compressed: bool) -> dict[int, bytes]:
    prefix, events = header.prefix, header.events
    described = pack(prefix + "II", len(events), len(events[0].attr))
    for event in events:
        described += event.attr + pack(prefix + "I", len(event.ids)) + _string(prefix, event.name)
        described += pack(f"{prefix}{len(event.ids)}Q", *event.ids)
    words = [_string(prefix, word[:255]) for word in header.command_line[:128]]
    features = {
        layout.BUILD_ID: _build_id_records(header),
        layout.HOSTNAME: _string(prefix, header.hostname),
        layout.OS_RELEASE: _string(prefix, header.release),
        layout.ARCH: _string(prefix, header.machine),
        layout.COMMAND_LINE: pack(prefix + "I", len(words)) + b"".join(words),
        layout.EVENT_DESC: described,
    }
    if compressed:  # its version, type, level and ratio, and the most that a record inflates to
        features[_COMPRESSED_FEATURE] = pack(prefix + "5I", 0, _ZSTD, _LEVEL, 1, 1 << 17)
    return features


def _magic(prefix: str) -> bytes:
    return b"PERFILE2"[:: 1 if prefix == "<" else -1]


def empty_header(prefix: str) -> Header:
    return Header(_magic(prefix) + pack(prefix + "Q", layout.PIPE_HEADER_SIZE))


def _finish_file(file: BinaryIO, header: Header, features: dict[int, bytes]) -> None:
    """The attributes come last, as only then are all the events known."""
    prefix, data_end = header.prefix, file.tell()
    tail = bytearray(16 * len(features))

    def section(data: bytes) -> bytes:
        tail.extend(data)
        return pack(prefix + "QQ", data_end + len(tail) - len(data), len(data))

    table = b"".join(map(section, features.values()))
    tail[: len(table)] = table
    attrs = [e.attr + section(pack(f"{prefix}{len(e.ids)}Q", *e.ids)) for e in header.events]
    size = layout.FILE_HEADER_SIZE
    head = _magic(prefix) + pack(prefix + "QQ", size, len(attrs[0])) + section(b"".join(attrs))
    head += pack(prefix + "QQ16xQ24x", size, data_end - size, sum(1 << bit for bit in features))
    file.write(tail)
    file.seek(0)
    file.write(head)
    file.seek(data_end + len(tail))


def _pipe_start(header: Header, features: dict[int, bytes]) -> Iterator[bytes]:
    prefix = header.prefix
    yield _magic(prefix) + pack(prefix + "Q", layout.PIPE_HEADER_SIZE)
    for event in header.events:
        ids = pack(f"{prefix}{len(event.ids)}Q", *event.ids)
        yield framed(prefix, layout.ATTR_RECORD, event.attr + ids)
    build_ids = features.pop(layout.BUILD_ID)
    for feature, data in features.items():
        yield framed(prefix, layout.FEATURE_RECORD, pack(prefix + "Q", feature) + padded(data))
    yield build_ids


@contextlib.contextmanager
def container(output: BinaryIO, header: Header) -> Iterator[Container]:
    """The header may change until the block ends. A pipe gets perf's format for pipes, then."""
    with contextlib.ExitStack() as stack:
        in_place = output.seekable() and output is not sys.stdout.buffer  # which may append
        file = output if in_place else stack.enter_context(tempfile.TemporaryFile())
        file.write(bytes(layout.FILE_HEADER_SIZE))
        yield (records := Container(file, header))
        records.write(framed(header.prefix, FINISHED_ROUND))  # no data would mean "unfinished"
        features = _features(header, records.compressed)
        if output.seekable():
            _finish_file(file, header, features)
        else:
            output.writelines(_pipe_start(header, features))
        if not in_place:
            file.seek(0 if output.seekable() else layout.FILE_HEADER_SIZE)
            shutil.copyfileobj(file, output)
