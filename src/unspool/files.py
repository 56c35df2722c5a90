"""Writing files whole or not at all, and the cache folder."""

import atexit
import contextlib
import logging
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)

_unfinished = set[Path]()
os.register_at_fork(after_in_child=_unfinished.clear)


@atexit.register
def _discard_unfinished() -> None:
    """Those of other threads, and all of them if a signal ends the command."""
    for partial in list(_unfinished):
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds."""
    # Not by pid, which is the same in two containers that share a folder.
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.partial")
    _unfinished.add(partial)
    try:
        with partial.open("xb", buffering=1 << 18) as file:
            with contextlib.suppress(OSError):  # a private file stays private
                os.fchmod(file.fileno(), path.stat().st_mode & 0o777)
            yield file
        partial.replace(path)
    finally:
        _unfinished.remove(partial)
        with contextlib.suppress(OSError):
            partial.unlink()


def cache_path(*parts: str) -> Path:
    """A place in the user's cache. Each kind of entry has a folder named with its version."""
    import platformdirs

    try:
        return platformdirs.user_cache_path("unspool").joinpath(*parts)
    except RuntimeError:  # a user with no home, as in many containers, has no cache
        return Path(os.devnull, *parts)


def _checksum(path: Path, data: bytes) -> bytes:
    """Of its name too: after a power cut, a file can hold the blocks of another."""
    return zlib.crc32(data, zlib.crc32(os.fsencode("/".join(path.parts[-2:])))).to_bytes(4)


def store_in_cache(path: Path, data: bytes) -> None:
    """A cache that cannot be written only costs time."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.writelines((len(data).to_bytes(8), _checksum(path, data), data))
    except OSError as error:
        log.debug("cannot write %s: %s", path, error.strerror)


def load_from_cache(path: Path) -> bytes | None:
    """None if the entry is absent or damaged."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        size, checksum = int.from_bytes(file.read(8)), file.read(4)
        if size == os.fstat(file.fileno()).st_size - file.tell():
            data = file.read(size)
            if checksum == _checksum(path, data) and data:
                return data
    return None
