"""Makes a compressed or piped dump one that can be read at random."""

import contextlib
import gzip
import io
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from typing import IO, NamedTuple, cast

import lz4.frame
import zstandard

from unspool import limits
from unspool.errors import UnspoolError

_CHUNK, _TELLING = 1 << 16, 512
_DAMAGE = RuntimeError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zstandard.ZstdError


def _decompressing(file: IO[bytes], compression: str | None) -> io.BufferedIOBase:
    stream: object = file
    if compression == "zstd":
        stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    elif compression:
        stream = {"xz": lzma, "lz4": lz4.frame, "gzip": gzip}[compression].open(file)
    return cast("io.BufferedIOBase", stream)


def first_bytes(file: IO[bytes], compression: str) -> bytes:
    """Enough to tell what a compressed file holds, or none if it is damaged."""
    with contextlib.suppress(EOFError, *_DAMAGE):
        return _decompressing(file, compression).read1(_TELLING)
    return b""


class Unpacked(NamedTuple):
    descriptor: int
    is_damaged: bool


def unpacked(
    source: str, file: IO[bytes], compression: str | None, is_dump: Callable[[bytes], bool]
) -> Unpacked:
    """A copy, with holes for zeros. It ends where any damage begins.

    Of what is no dump, only enough is copied to tell what it is.
    """
    stream, zeros, start = _decompressing(file, compression), bytes(_CHUNK), b""
    is_damaged = False
    try:
        with tempfile.TemporaryFile() as copy:
            room = shutil.disk_usage(tempfile.gettempdir()).free // 2
            try:
                while chunk := stream.read1(_CHUNK):  # `read` would drop what precedes an error
                    if zeros.startswith(chunk):
                        copy.seek(len(chunk), os.SEEK_CUR)
                    elif (room := room - copy.write(chunk)) < 0:
                        raise OSError(0, "it would take most of the free space")
                    if compression:
                        limits.UNPACKED_DUMP.check(copy.tell())
                    if len(start) < _TELLING:
                        start += chunk
                    elif not is_dump(start):
                        break
            except limits.PastLimit as error:
                raise UnspoolError(source, str(error), "decompress it first") from error
            except EOFError:
                pass  # whoever reads the copy sees what it lacks
            except _DAMAGE:
                is_damaged = True
            if compression and not copy.tell():
                cause = f"its {compression} data is empty, damaged or cut off at the start"
                raise UnspoolError(source, cause, "copy it again")
            copy.truncate()
            return Unpacked(os.dup(copy.fileno()), is_damaged)
    except OSError as error:
        cause = f"it cannot be copied to a temporary file ({error.strerror})"
        raise UnspoolError(source, cause, "set TMPDIR to a folder with room for it") from error
