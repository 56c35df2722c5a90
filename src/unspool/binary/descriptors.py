"""Reading any number of files through a bounded number of descriptors.

A recording of a test suite or a build runs thousands of programs, more than a process may hold
open. So the files that were opened first are closed, and opened again when they are next read.
"""

import contextlib
import logging
import os
import resource
import stat
import time
import weakref
from pathlib import Path
from typing import NamedTuple, Self

from unspool.errors import FormatError

log = logging.getLogger(__name__)

_SHARE = 4  # a quarter of the descriptors: pipes, outputs and the library's caller need some too


class _Version(NamedTuple):
    device: int
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


class Stamp(NamedTuple):
    """What the file system says of a file. Unlike `modified_ns`, no user can set `changed_ns`."""

    version: _Version
    changed_ns: int
    taken_ns: int


class _Descriptor:
    """Closed with its last reference, so that no thread loses it in the middle of a read."""

    def __init__(self, path: Path) -> None:
        # Opening a FIFO or a device can block, or do something.
        if not stat.S_ISREG(path.stat().st_mode):
            raise FormatError("it is not a regular file")
        self.number = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self.number).atexit = False

    def version(self) -> _Version:
        return _Version.of(os.fstat(self.number))


class OpenFile:
    """A regular file. Raises OSError or FormatError."""

    def __init__(self, path: Path) -> None:
        descriptor = _Descriptor(path)
        now, status = time.time_ns(), os.fstat(descriptor.number)
        self._path, self._version = path.absolute(), _Version.of(status)
        self.stamp = Stamp(self._version, status.st_ctime_ns, now)
        self.size, self.modified_ns = self._version.size, self._version.modified_ns
        self._descriptor: _Descriptor | None = None
        self._is_lost = False
        self._hold(descriptor)

    def read(self, offset: int, size: int) -> bytes:
        descriptor = self._descriptor or self._open_again()
        return os.pread(descriptor.number, size, offset) if descriptor else b""

    def has_changed(self) -> bool:
        """Since it was first opened."""
        descriptor = self._descriptor
        return descriptor.version() != self._version if descriptor else not self._is_at_its_path()

    def was_touched(self) -> bool:
        """As `has_changed`, but it sees past a time that was set back. A chmod counts too."""
        with contextlib.suppress(OSError):
            descriptor = self._descriptor
            status = os.fstat(descriptor.number) if descriptor else self._path.stat()
            return status.st_ctime_ns != self.stamp.changed_ns or self.has_changed()
        return True

    def _is_at_its_path(self) -> bool:
        with contextlib.suppress(OSError):
            return not self._is_lost and _Version.of(self._path.stat()) == self._version
        return False

    def _hold(self, descriptor: _Descriptor) -> None:
        self._descriptor = descriptor
        _closable[weakref.ref(self, _forget)] = None
        most = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _SHARE, 2)
        if len(_closable) > most:
            for reference in list(_closable)[: most // 2]:
                _forget(reference)
                # If it has been deleted, its descriptor is the only way to it.
                if (file := reference()) and file._is_at_its_path():
                    file._descriptor = None

    def _open_again(self) -> _Descriptor | None:
        if self._is_lost:
            return None
        with contextlib.suppress(OSError, FormatError):
            if (descriptor := _Descriptor(self._path)).version() == self._version:
                self._hold(descriptor)
                return descriptor
        self._is_lost = True
        log.warning(
            "%s was removed or replaced while in use, so frames in it may be lost; "
            "raise `ulimit -n` to keep every file open",
            self._path,
        )
        return None


_closable: dict[weakref.ref[OpenFile], None] = {}  # in the order of their opening


def _forget(reference: weakref.ref[OpenFile]) -> None:
    _closable.pop(reference, None)
