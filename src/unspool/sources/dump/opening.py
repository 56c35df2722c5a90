"""Opens a dump of any kind, compressed or not."""

import contextlib
import gzip
import lzma
import os
import struct
import sys
import tempfile
import weakref
import zlib
from pathlib import Path
from typing import IO, cast

from unspool.binary.elf import ElfFile
from unspool.binary.locate import Locator
from unspool.errors import FormatError, UnspoolError
from unspool.sources.dump.core import read_core
from unspool.sources.dump.minidump import PREFIXES, Minidump
from unspool.sources.target import Target
from unspool.walk.snapshot import Read

_ZSTD, _XZ, _LZ4, _GZIP = b"\x28\xb5\x2f\xfd", b"\xfd7zX", b"\x04\x22\x4d\x18", b"\x1f\x8b\x08"
_CHUNK = 1 << 16
_ADVICE = "give a core or a minidump of a Linux program"


def is_dump(start: bytes) -> bool:
    return start.startswith((b"\x7fELF", _ZSTD, _XZ, _LZ4, _GZIP, *PREFIXES))


def _unpacked(file: IO[bytes], start: bytes) -> IO[bytes]:
    if start.startswith(_ZSTD):
        import zstandard

        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    if start.startswith(_LZ4):
        import lz4.frame

        return cast("IO[bytes]", lz4.frame.open(file))
    if start.startswith(_GZIP):
        return cast("IO[bytes]", gzip.open(file))
    return lzma.open(file) if start.startswith(_XZ) else file


def _spooled(stream: IO[bytes]) -> IO[bytes]:
    """A copy that can be read at random, with holes for zeros. It ends where any damage begins."""
    import zstandard

    copy, zeros = tempfile.TemporaryFile(), bytes(_CHUNK)  # noqa: SIM115
    with contextlib.suppress(
        EOFError, RuntimeError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zstandard.ZstdError
    ):
        while chunk := stream.read(_CHUNK):
            if chunk == zeros:
                copy.seek(_CHUNK, os.SEEK_CUR)
            else:
                copy.write(chunk)
    copy.truncate()
    return copy


def _contents(path: Path) -> tuple[Read, int]:
    with contextlib.ExitStack() as files:
        name = sys.stdin.fileno() if str(path) == "-" else path
        opened = files.enter_context(open(name, "rb", closefd=name is path))
        file: IO[bytes] = opened
        stream = _unpacked(file, opened.peek(4))
        if stream is not file or not file.seekable():
            file = files.enter_context(_spooled(stream))
        descriptor = os.dup(file.fileno())
    size = os.fstat(descriptor).st_size

    def read(offset: int, count: int) -> bytes:
        return os.pread(descriptor, min(count, size - offset), offset) if offset < size else b""

    weakref.finalize(read, os.close, descriptor)
    return read, size


def open_dump(path: Path, locator: Locator, exe: Path | None = None) -> Target:
    source = "standard input" if str(path) == "-" else str(path)
    try:
        read, size = _contents(path)
        if read(0, 4) in PREFIXES:
            return Minidump(source, read, size).target(locator, exe)
        if read(0, 8) in (b"PERFILE2", b"2ELIFREP"):
            raise UnspoolError(source, "it is a recording", "read it with `unspool script`")
        if read(0, 4) != b"\x7fELF":
            raise FormatError("it is not a core or a minidump" if size else "it is empty")
        return read_core(source, ElfFile(source, size, read), locator, exe)
    except OSError as error:
        raise UnspoolError(source, error.strerror or str(error), _ADVICE) from error
    except FormatError as error:
        raise UnspoolError(source, str(error), _ADVICE) from error
    except struct.error as error:
        raise UnspoolError(source, "it is damaged or cut off", _ADVICE) from error
