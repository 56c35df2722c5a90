"""Pins each file that is mapped as code: keeps it open from when the drainer hears of it.

To keep a file open saves it from being deleted or replaced, but not from being written over, as by
`cp`. So one that may be rebuilt is copied, and the copy is pinned.
"""

import contextlib
import os
import re
import resource
import stat
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from unspool.binary.elf import ElfFile
from unspool.errors import FormatError
from unspool.modules.host import host_vdso
from unspool.modules.locate import VDSO
from unspool.modules.module import is_file, is_generated, is_jitdump, is_memfd
from unspool.modules.sysroot import inside
from unspool.sources import libc
from unspool.sources.jit.finding import dump_name, map_path, own_pid
from unspool.sources.live.pinned import Stamp, list_file
from unspool.sources.live.plan import PREFIX
from unspool.sources.maps import path_at
from unspool.sources.perf.encoding import MMAP2, MMAP_BUILD_ID, build_id_field, framed, padded

LARGEST_COPY, ALL_COPIES = 64 << 20, 256 << 20  # bytes. No ring is emptied while one is made
_PACKAGED = re.compile(r"/(usr/(?!local/)|lib|s?bin/)")  # package managers rename, and never write
_SPARE_DESCRIPTORS = 64
_ANCESTORS = 16
# In an MMAP2 record: where the build-id or the inode lies, the path, and the fields at its end.
_IDENTITY, _PATH_AT, _ID_FIELDS_SIZE = slice(40, 64), 72, 32


class _Mapped(NamedTuple):
    """What an MMAP2 record says."""

    pid: int
    tid: int
    start: int
    size: int
    offset: int
    name: str
    build_id: str  # "" if the kernel gives an inode in its place
    inode: int
    time_ns: int  # by CLOCK_MONOTONIC; 0 if it was mapped before the recording


class _Pinned(NamedTuple):
    name: str  # for the recording
    build_id: str = ""
    original: int | None = None  # to look at again, where only its inode tells the file
    stamp: Stamp | None = None

    def is_current(self) -> bool:
        return self.original is None or Stamp.of(self.original) == self.stamp


def _mapped(record: bytes) -> _Mapped:
    misc, pid, tid, start, size, offset, inode = struct.unpack_from("4xH2xiiQQQ8xQ", record)
    name = path_at(record, _PATH_AT).removesuffix(" (deleted)")
    build_id = record[44:64][: record[40]].hex() if misc & MMAP_BUILD_ID else ""
    (time_ns,) = struct.unpack_from("8xQ", record, len(record) - _ID_FIELDS_SIZE)
    return _Mapped(pid, tid, start, size, offset, name, build_id, inode, time_ns)


def _rewritten(record: bytes, pinned: _Pinned) -> bytes:
    (misc,), identity = struct.unpack_from("4xH", record), record[_IDENTITY]
    if pinned.build_id:
        misc, identity = misc | MMAP_BUILD_ID, build_id_field(pinned.build_id)
    body = record[8 : _IDENTITY.start] + identity + record[_IDENTITY.stop : _PATH_AT]
    body += padded(os.fsencode(pinned.name)) + record[-_ID_FIELDS_SIZE:]
    return framed(PREFIX, MMAP2, body, misc)


def _path_of(descriptor: int) -> Path:
    return Path(f"/proc/self/fd/{descriptor}")


def _elf(descriptor: int) -> ElfFile | None:
    try:
        return ElfFile.open(_path_of(descriptor))
    except (OSError, FormatError):
        return None


def _is_since(file_time_ns: int, mapped: _Mapped) -> bool:
    """A time in the future is another machine's, as on NFS, and says nothing."""
    # A wait for the processor between the two readings makes their difference too small.
    boot_ns = max(time.time_ns() - time.monotonic_ns() for _ in range(3))
    return bool(mapped.time_ns) and boot_ns + mapped.time_ns < file_time_ns <= time.time_ns()


def _is_written_since(status: os.stat_result, mapped: _Mapped) -> bool:
    """`cp -p` hides its writing from mtime but not from ctime, which deleting also sets."""
    return _is_since(status.st_ctime_ns if status.st_nlink else status.st_mtime_ns, mapped)


class Pinner:
    def __init__(self, listing: int) -> None:
        self._listing, self._copied = listing, 0
        self._pinned: dict[Hashable, _Pinned] = {}
        self._versions = defaultdict[str, list[Stamp]](list)  # of the paths with no build-id
        self._folders: dict[tuple[int, int], int] = {}
        self._jit_names = set[str]()
        self._last_descriptor = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_DESCRIPTORS
        self.parents: dict[int, int] = {}

    def identified(self, record: bytes) -> bytes:
        """Holds the file of an MMAP2 record. Gives a record that tells it from every other."""
        mapped = _mapped(record)
        if not is_file(mapped.name):
            with contextlib.suppress(OSError):
                self._jit_folder(mapped)
            if not is_memfd(mapped.name):
                return record
        key: Hashable = mapped.build_id or (record[_IDENTITY], mapped.name)
        if mapped.name == VDSO:  # each kind of process has one
            key = mapped.size, mapped.start >> 32 > 0
        pinned = self._pinned.get(key)
        if not pinned or not pinned.is_current():
            if not (pinned := self._vdso(mapped) if mapped.name == VDSO else self._file(mapped)):
                return self._unpinned(record, mapped)
            self._pinned[key] = pinned
        return record if mapped.build_id else _rewritten(record, pinned)

    def _unpinned(self, record: bytes, mapped: _Mapped) -> bytes:
        """With no build-id, whatever has taken the file's place would pass for it."""
        with contextlib.suppress(OSError):
            if not mapped.build_id and _is_since(Path(mapped.name).stat().st_ctime_ns, mapped):
                return _rewritten(record, _Pinned(f"{mapped.name} (overwritten)"))
        return record

    def _jit_folder(self, mapped: _Mapped) -> None:
        """Holds the folder of a JIT's file, which may not be there yet."""
        is_dump = is_jitdump(mapped.name)
        name = dump_name(mapped.name, mapped.pid) if is_dump else map_path(mapped.pid)
        if name in self._jit_names or not (is_dump or is_generated(mapped.name)):
            return
        path = Path(mapped.name if is_dump else map_path(own_pid(mapped.pid)))
        folder = inside(Path(f"/proc/{mapped.tid}/root"), str(path.parent))
        status = folder.stat()
        if (key := (status.st_dev, status.st_ino)) not in self._folders:
            self._folders[key] = os.open(folder, os.O_PATH)
        self._jit_names.add(name)
        list_file(self._listing, name, self._folders[key], below=path.name)

    def _places(self, mapped: _Mapped) -> Iterator[str]:
        task, pid = f"/proc/{mapped.tid}", mapped.pid
        yield f"{task}/map_files/{mapped.start:x}-{mapped.start + mapped.size:x}"  # for root only
        if is_memfd(mapped.name):
            with contextlib.suppress(OSError):
                yield from map(str, Path(f"{task}/fd").iterdir())
        yield f"{task}/root{mapped.name}"
        yield f"{task}/exe"
        for _ in range(_ANCESTORS):  # it has ended, but they may live in the same container
            if not (pid := self.parents.get(pid, 0)):
                break
            yield f"/proc/{pid}/root{mapped.name}"
        yield mapped.name

    def _file(self, mapped: _Mapped) -> _Pinned | None:
        for place in self._places(mapped):
            with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
                descriptor = os.open(place, os.O_PATH)  # which does nothing to a device
                opened.callback(os.close, descriptor)
                status, elf = os.fstat(descriptor), _elf(descriptor)
                has_inode = "/map_files/" in place or status.st_ino == mapped.inode
                if mapped.build_id:
                    if elf and (elf.build_id or "")[:40] == mapped.build_id:
                        return self._pin(descriptor, elf, mapped)
                elif has_inode and elf:
                    is_written = _is_written_since(status, mapped)
                    return None if is_written else self._pin(descriptor, elf, mapped)
                elif has_inode and stat.S_ISREG(status.st_mode):
                    if status.st_size <= mapped.offset and _is_written_since(status, mapped):
                        return None  # `cp` has emptied it. A JIT's file only grows
                    if mapped.offset and self._has_room(descriptor):  # a library may lie inside
                        list_file(self._listing, mapped.name, os.dup(descriptor))
                    return _Pinned(mapped.name)
        return None

    def _has_room(self, lowest_free: int) -> bool:
        """For more open files. Without it, a file is still known by its build-id."""
        return lowest_free < self._last_descriptor

    def _pin(self, descriptor: int, elf: ElfFile, mapped: _Mapped) -> _Pinned | None:
        build_id, stamp = elf.build_id or "", Stamp.when_opened(elf)
        name = mapped.name if build_id else self._version_name(mapped.name, stamp)
        if not self._has_room(descriptor):
            return _Pinned(name, build_id)
        copy = None if build_id and _PACKAGED.match(name) else self._copy(descriptor, stamp)
        if elf.has_changed():
            if copy is not None:
                os.close(copy)
            return None
        pinned = os.dup(descriptor) if copy is None else copy
        list_file(self._listing, build_id[:40] or name, pinned, stamp=stamp)
        return _Pinned(name, build_id, None if mapped.build_id else os.dup(descriptor), stamp)

    def _version_name(self, path: str, stamp: Stamp) -> str:
        """Nothing but its name can tell a file with no build-id from an earlier one at its path."""
        if stamp not in (versions := self._versions[path]):
            versions.append(stamp)
        number = versions.index(stamp) + 1
        return path if number == 1 else f"{path} (version {number})"

    def _copy(self, descriptor: int, stamp: Stamp) -> int | None:
        """A file with no name. It has the original's time, and so the same Stamp."""
        if stamp.size > min(LARGEST_COPY, ALL_COPIES - self._copied):
            return None
        with (
            contextlib.suppress(OSError),
            _path_of(descriptor).open("rb") as original,
            tempfile.TemporaryFile() as copy,
        ):
            if os.sendfile(copy.fileno(), original.fileno(), 0, stamp.size) == stamp.size:
                os.utime(copy.fileno(), ns=(stamp.modified_ns, stamp.modified_ns))
                self._copied += stamp.size
                return os.dup(copy.fileno())
        return None

    def _vdso(self, mapped: _Mapped) -> _Pinned | None:
        own = host_vdso()
        if not (own and own.size == mapped.size and own.word == (8 if mapped.start >> 32 else 4)):
            try:
                with Path(f"/proc/{mapped.tid}/mem").open("rb", buffering=0) as memory:
                    memory.seek(mapped.start)
                    own = ElfFile.from_bytes(VDSO, memory.read(mapped.size))
            except (OSError, FormatError):
                return None
        descriptor, build_id = libc.memory_file("vdso"), own.build_id or ""
        os.write(descriptor, own.read(0, own.size))
        list_file(self._listing, build_id[:40] or VDSO, descriptor)
        return _Pinned(VDSO, build_id)
