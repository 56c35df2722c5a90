"""Reads a tar file once from start to end. `tarfile` parses it, but extracts nothing."""

import bz2
import contextlib
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import lz4.frame
import zstandard

from unspool import limits
from unspool.errors import FormatError
from unspool.modules.packed.tree import CUT_OFF, OPENING, Tree, Unsupported

Read = Callable[[int], bytes]  # gives fewer bytes than asked for only at the end

_CHUNK, _BLOCK = 1 << 20, 512
_TYPE, _USTAR = slice(156, 157), slice(257, 262)  # of a header
_PAX_TYPES, _LONG_NAME_TYPES = (b"x", b"g", b"X"), (b"L", b"K")
_PAX_RECORD = re.compile(rb"(?P<length>[0-9]{1,8}) [^=]+=")
_LONG_NUMBER = re.compile(rb"(?<![0-9])[0-9]{256}")
_DAMAGED = "its tar headers are damaged"
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {  # by the first bytes
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x5d\0\0": lzma.open,
    b"BZh": bz2.open,
    b"\x04\x22\x4d\x18": lz4.frame.open,
    **dict.fromkeys(
        (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"),  # pzstd starts with a frame to be skipped
        lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
    ),
}


class _Peeked:
    """A stream whose first bytes can be looked at."""

    def __init__(self, source: Read) -> None:
        self._source = source
        self.opening = self._unread = source(_BLOCK)

    def read(self, size: int) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        return data + self._source(size - len(data)) if len(data) < size else data


def _decompressed(source: Read, tree: Tree) -> _Peeked:
    peeked = _Peeked(source)
    stream = peeked
    for magic, decompressor in _DECOMPRESSORS.items():
        if peeked.opening.startswith(magic) and peeked.opening[_USTAR] != b"ustar":
            stream = decompressor(peeked)

    def read(size: int) -> bytes:
        try:
            data = stream.read(size)
        except EOFError as error:
            raise FormatError(CUT_OFF) from error
        except (OSError, RuntimeError, lzma.LZMAError, zlib.error, zstandard.ZstdError) as error:
            raise FormatError(f"it cannot be decompressed ({error})") from error
        tree.count_bytes(len(data))
        return data

    plain = _Peeked(read)
    if peeked.opening and not plain.opening:  # zstandard has no error for that
        raise FormatError(CUT_OFF)
    return plain


class _Guarded:
    """The file that `tarfile` sees. Left alone, that believes any size and offset in a header."""

    def __init__(self, source: Read) -> None:
        self._source, self._at = source, 0
        self._header_bytes: int | None = None  # of this member so far; None within its data
        self._extension = b""  # the type of the header whose text comes next
        self.last_read = b""

    @contextlib.contextmanager
    def in_headers(self) -> Iterator[None]:
        self._header_bytes = 0
        yield
        self._header_bytes = None

    def tell(self) -> int:
        return self._at

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int) -> None:
        if offset < self._at:
            raise FormatError(_DAMAGED)
        while self._at < offset:
            self._take(min(offset - self._at, _CHUNK))

    def read(self, size: int) -> bytes:
        if size < 0:
            raise FormatError(_DAMAGED)
        if self._header_bytes is None:
            return self._take(size)
        self._header_bytes += size
        limits.TAR_HEADERS.check(self._header_bytes)
        self.last_read = data = self._take(size)
        if self._extension in _PAX_TYPES:
            _check_pax(data)
        announces = not self._extension and data[_TYPE] in (*_PAX_TYPES, *_LONG_NAME_TYPES)
        self._extension = data[_TYPE] if announces else b""
        return data

    def _take(self, size: int) -> bytes:
        if len(data := self._source(size)) < size:
            raise FormatError(CUT_OFF)
        self._at += size
        return data


def _check_pax(text: bytes) -> None:
    """Before 3.11.10 and 3.12.6, long numbers and overlapping records take quadratic time."""
    at = 0
    while record := _PAX_RECORD.match(text, at):
        if (at := at + int(record["length"])) <= record.end():
            raise FormatError(_DAMAGED)
    if text[at:].strip(b"\0") or _LONG_NUMBER.search(text):
        raise FormatError(_DAMAGED)


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    """`tarfile` lets these out for numbers that are none, or are absurd."""
    try:
        yield
    except FormatError:
        raise
    except (tarfile.TarError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise FormatError(_DAMAGED) from error


def _check_is_tar(opening: bytes) -> None:
    """The oldest form has no magic, only a checksum."""
    try:
        if opening[_USTAR] != b"ustar" and opening != bytes(_BLOCK):
            tarfile.TarInfo.frombuf(opening, "utf-8", "replace")
    except (tarfile.HeaderError, ValueError) as error:
        cause = "it is no tar file, .deb, .ipk or squashfs image"
        raise Unsupported(cause, "give one of those, or a folder") from error


def read(source: Read, tree: Tree, is_inner: bool = False) -> None:
    """OpenWrt's .ipk is a tar file too, with the files in an inner one after `debian-binary`."""
    plain, is_package = _decompressed(source, tree), False
    _check_is_tar(plain.opening)
    file = _Guarded(plain.read)
    with _parsing(), file.in_headers():
        archive = tarfile.TarFile(fileobj=cast("IO[bytes]", file))
    while member := _next(archive, file):
        tree.count_member()
        name = member.name.removeprefix("./")
        if member.issym():
            tree.add_link(name, member.linkname)
        elif member.islnk():
            tree.add_hard_link(name, member.linkname)
        elif member.isreg() and is_package and name.startswith("data.tar"):
            read(_contents(archive, member), tree, is_inner=True)
        elif member.isreg():
            is_package |= name == "debian-binary" and not is_inner
            tree.add_file(name, member.size, _chunks(_contents(archive, member)))
    if file.last_read != bytes(_BLOCK):  # `tarfile` takes a damaged header for the end
        raise FormatError(_DAMAGED)
    while plain.read(_CHUNK):  # the checksum of compressed data comes last
        pass


def _next(archive: tarfile.TarFile, file: _Guarded) -> tarfile.TarInfo | None:
    with _parsing(), file.in_headers():
        member = archive.next()
    # Both would grow with every member.
    cast("Any", archive).members.clear()
    archive.pax_headers = {}
    if member and member.size < 0:
        raise FormatError(_DAMAGED)
    return member


def _contents(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Read:
    file = archive.extractfile(member)
    assert file

    def read(size: int) -> bytes:
        with _parsing():
            return file.read(size)

    return read


def _chunks(contents: Read) -> Iterator[bytes]:
    size = OPENING
    while chunk := contents(size):
        yield chunk
        size = _CHUNK
