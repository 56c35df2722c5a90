"""Opens a dump of any kind, compressed or not."""

import os
import struct
import sys
import weakref
from pathlib import Path

from unspool.binary.elf import ElfFile
from unspool.binary.locate import Locator
from unspool.errors import FormatError, UnspoolError
from unspool.sources.dump.core import read_core
from unspool.sources.target import Target
from unspool.walk.snapshot import Read

_COMPRESSIONS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zX": "xz",
    b"\x04\x22\x4d\x18": "lz4",
    b"\x1f\x8b\x08": "gzip",
}
_MINIDUMP = b"MDMP", b"PMDM"
_ADVICE = "give a core or a minidump of a Linux program"


def is_dump(start: bytes) -> bool:
    return start.startswith((b"\x7fELF", *_COMPRESSIONS, *_MINIDUMP))


def _contents(source: str, path: Path) -> tuple[Read, int]:
    name = sys.stdin.fileno() if str(path) == "-" else path
    with open(name, "rb", closefd=name is path) as file:
        start = file.peek(4)
        compression = _COMPRESSIONS.get(start[:4]) or _COMPRESSIONS.get(start[:3])
        # What is no dump is not copied: a pipe need never end.
        if compression or (not file.seekable() and (is_dump(start) or len(start) < 4)):
            from unspool.sources.dump.unpacking import unpacked

            descriptor = unpacked(source, file, compression)
        elif not file.seekable():
            return lambda offset, count: start[offset : offset + count], len(start)
        else:
            descriptor = os.dup(file.fileno())
    size = os.fstat(descriptor).st_size

    def read(offset: int, count: int) -> bytes:
        return os.pread(descriptor, min(count, size - offset), offset) if offset < size else b""

    weakref.finalize(read, os.close, descriptor)
    return read, size


def open_dump(path: Path, locator: Locator, exe: Path | None = None) -> Target:
    source = "standard input" if str(path) == "-" else str(path)
    try:
        read, size = _contents(source, path)
        if read(0, 4) in _MINIDUMP:
            from unspool.sources.dump.minidump import Minidump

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
