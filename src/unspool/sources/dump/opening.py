"""Opens a dump of any kind, compressed or not."""

import contextlib
import errno
import logging
import os
import struct
import sys
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from unspool.binary.elf import ElfFile
from unspool.errors import FormatError, UnspoolError
from unspool.files import name_of
from unspool.modules.locate import Locator
from unspool.sources.dump.core import read_core
from unspool.sources.jit.finding import Origin
from unspool.sources.target import Target
from unspool.walk.snapshot import Read

if TYPE_CHECKING:
    from unspool.modules.archive import Archive

log = logging.getLogger(__name__)

_COMPRESSIONS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zX": "xz",
    b"\x04\x22\x4d\x18": "lz4",
    b"\x1f\x8b\x08": "gzip",
}
_MINIDUMP = b"MDMP", b"PMDM"
_LATEST = 1 << 35  # seconds: a file can have a time that no calendar has
_ADVICE = "give a core or a minidump of a Linux program"
_ADVICE_BY_ERROR = {errno.EACCES: "mend its rights", errno.EMFILE: "raise `ulimit -n`"}


def is_dump(start: bytes) -> bool:
    return start.startswith((b"\x7fELF", *_COMPRESSIONS, *_MINIDUMP))


def is_archive(start: bytes) -> bool:
    return start.startswith(b"ustar", 257) and not is_dump(start)


def holds_dump(path: Path) -> bool:
    """Whether it is a file with a dump, in an archive or not. pprof is gzipped too."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(512)
                if _COMPRESSIONS.get(start[:3]) == "gzip":
                    return not _holds_recording(file)
                return _archive(str(path), file).holds_dump if is_archive(start) else is_dump(start)
    return False


def _holds_recording(gzipped: BinaryIO) -> bool:
    from unspool.sources.dump.unpacking import first_bytes
    from unspool.sources.opening import is_recording

    gzipped.seek(0)
    return is_recording(first_bytes(gzipped, "gzip"))


def _archive(source: str, file: BinaryIO) -> "Archive":
    from unspool.modules.archive import Archive

    return Archive(source, file)


class _Contents(NamedTuple):
    read: Read
    size: int
    archive: "Archive | None" = None
    damage: str | None = None  # why they end early, if a decompressor has said


def _contents(source: str, path: Path) -> _Contents:
    name = sys.stdin.fileno() if str(path) == "-" else path
    with open(name, "rb", closefd=name is path) as outer:
        file, archive = outer, None
        if is_archive(outer.peek(512)):
            archive = _archive(source, outer)
            if not archive.holds_dump:
                raise UnspoolError(source, "it holds a recording", "read it with `unspool script`")
            file = archive.open(archive.inputs[0])
        start = file.peek(4)
        compression = _COMPRESSIONS.get(start[:4]) or _COMPRESSIONS.get(start[:3])
        # What is no dump is not copied: a pipe need never end.
        if compression or (not file.seekable() and (is_dump(start) or len(start) < 4)):
            from unspool.sources.dump.unpacking import unpacked

            copy = unpacked(source, file, compression, is_dump)
            damage = f"its {compression} data is damaged" if copy.is_damaged else None
            return _Contents(*_reader(copy.descriptor), archive, damage)
        if not file.seekable():
            return _Contents(lambda offset, count: start[offset : offset + count], len(start))
        extent = archive.extent(archive.inputs[0]) if archive else None
        return _Contents(*_reader(os.dup(outer.fileno()), extent), archive)


def _reader(descriptor: int, extent: tuple[int, int] | None = None) -> tuple[Read, int]:
    base, size = extent or (0, os.fstat(descriptor).st_size)

    def read(at: int, count: int) -> bytes:
        return os.pread(descriptor, min(count, size - at), base + at) if at < size else b""

    weakref.finalize(read, os.close, descriptor)
    return read, size


def _target(source: str, read: Read, size: int, locator: Locator, exe: Path | None) -> Target:
    if read(0, 4) in _MINIDUMP:
        from unspool.sources.dump.minidump import Minidump

        return Minidump(source, read, size).target(locator, exe)
    if is_archive(read(0, 512)):
        raise UnspoolError(source, "it is a compressed archive", "give the plain tar file")
    if read(0, 4) != b"\x7fELF":
        from unspool.sources.opening import is_recording

        if is_recording(read(0, 512)):
            advice = "read it with `unspool report` or `unspool script`"
            raise UnspoolError(source, "it is a recording", advice)
        raise FormatError("it is not a core or a minidump" if size else "it is empty")
    return read_core(source, ElfFile(source, size, read), locator, exe)


def open_dump(
    path: Path, locator: Locator, exe: Path | None = None, name: str | None = None
) -> Target:
    """`name` is what the user calls it, if that is not `path`."""
    source = name or name_of(path)
    damage = None
    try:
        read, size, archive, damage = _contents(source, path)
        locator = locator.with_archive(archive) if archive else locator
        target = _target(source, read, size, locator, exe)
        if not target.written and str(path) != "-" and path.is_file():  # a core has no time in it
            target.written = min(max(int(path.stat().st_mtime), 0), _LATEST)
    except OSError as error:
        advice = _ADVICE_BY_ERROR.get(error.errno or 0, _ADVICE)
        raise UnspoolError(source, error.strerror or str(error), advice) from error
    except FormatError as error:
        raise UnspoolError(source, damage or str(error), _ADVICE) from error
    except struct.error as error:
        raise UnspoolError(source, damage or "it is damaged or cut off", _ADVICE) from error
    if damage:
        log.warning("%s: %s; showing what its first %d bytes hold", source, damage, size)
    elif target.is_cut_off:
        log.warning("%s is cut off at %d bytes; showing what it holds", source, size)
    file = None if archive or str(path) == "-" else path
    target.origin = Origin(file, lambda: locator.assumes_host)
    target.locator = locator if archive else None
    return target
