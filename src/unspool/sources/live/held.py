"""Holds each file that is mapped as code, from the moment that we hear of it.

The drainer keeps them open and lists them in a file in memory. The unwinder, when it gets to
them, opens them again through the drainer's /proc folder.
"""

import contextlib
import os
import struct
from collections.abc import Hashable, Iterator
from pathlib import Path

from unspool.binary.elf import ElfFile, text
from unspool.binary.host import host_vdso
from unspool.binary.locate import VDSO
from unspool.binary.module import is_file, is_generated, is_jitdump
from unspool.binary.sysroot import inside
from unspool.errors import FormatError
from unspool.sources import libc
from unspool.sources.jit.finding import dump_name, map_path, own_pid
from unspool.sources.perf.encoding import MMAP_BUILD_ID, build_id_field

_ANCESTORS = 16


def _elf(descriptor: int) -> ElfFile | None:
    try:
        return ElfFile.open(Path(f"/proc/self/fd/{descriptor}"))
    except (OSError, FormatError):
        return None


class Holder:
    """The drainer's side."""

    def __init__(self, listing: int) -> None:
        self._listing = listing
        self._build_ids: dict[Hashable, str] = {}  # of the files that are held; "" for none
        self._folders: dict[tuple[int, int], int] = {}
        self._jit_names = set[str]()
        self.parents: dict[int, int] = {}

    def identified(self, record: bytes) -> bytes:
        """Holds the file of an MMAP2 record. Gives the record with the file's build-id."""
        misc, pid, tid, start, size, inode = struct.unpack_from("4xH2xiiQQ16xQ", record)
        name = os.fsdecode(record[72 : record.index(0, 72)]).removesuffix(" (deleted)")
        if not is_file(name):
            with contextlib.suppress(OSError):
                self._jit_folder(pid, tid, name)
            return record
        stated = record[44:64][: record[40]].hex() if misc & MMAP_BUILD_ID else ""
        # Each kind of process has one vDSO.
        key = (size, start >> 32 > 0) if name == VDSO else stated or (record[40:64], name)
        if key not in self._build_ids:
            if name == VDSO:
                found = self._vdso(tid, start, size)
            else:
                found = self._file(self._places(pid, tid, start, size, name), stated, inode)
            if not found:
                return record
            descriptor, build_id = found
            self._build_ids[key] = build_id
            listed = build_id[:40] or text(record, 72).removesuffix(" (deleted)")
            os.write(self._listing, f"{descriptor} {listed}\0".encode())
        if stated or not self._build_ids[key]:
            return record
        head = record[:4] + struct.pack("H", misc | MMAP_BUILD_ID) + record[6:40]
        return head + build_id_field(self._build_ids[key]) + record[64:]

    def _jit_folder(self, pid: int, tid: int, mapped: str) -> None:
        """Holds the folder of a JIT's file, which may not be there yet."""
        name = dump_name(mapped, pid) if is_jitdump(mapped) else map_path(pid)
        if name in self._jit_names or not (is_jitdump(mapped) or is_generated(mapped)):
            return
        path = Path(mapped if is_jitdump(mapped) else map_path(own_pid(pid)))
        folder = inside(Path(f"/proc/{tid}/root"), str(path.parent))
        status = folder.stat()
        if (key := (status.st_dev, status.st_ino)) not in self._folders:
            self._folders[key] = os.open(folder, os.O_PATH)
        self._jit_names.add(name)
        listed = text(os.fsencode(f"{self._folders[key]}/{path.name} {name}"))
        os.write(self._listing, f"{listed}\0".encode())

    def _places(self, pid: int, tid: int, start: int, size: int, name: str) -> Iterator[str]:
        yield f"/proc/{tid}/map_files/{start:x}-{start + size:x}"  # only root may open it
        yield f"/proc/{tid}/root{name}"
        yield f"/proc/{tid}/exe"
        for _ in range(_ANCESTORS):  # it has ended, but they may live in the same container
            if not (pid := self.parents.get(pid, 0)):
                break
            yield f"/proc/{pid}/root{name}"
        yield name

    def _file(self, places: Iterator[str], build_id: str, inode: int) -> tuple[int, str] | None:
        for place in places:
            with contextlib.suppress(OSError):
                descriptor = os.open(place, os.O_PATH)  # which does nothing to a device
                if elf := _elf(descriptor):
                    own = elf.build_id or ""
                    is_mapped = "/map_files/" in place or os.fstat(descriptor).st_ino == inode
                    if own[:40] == build_id if build_id else is_mapped:
                        return descriptor, own
                os.close(descriptor)
        return None

    def _vdso(self, tid: int, start: int, size: int) -> tuple[int, str] | None:
        own = host_vdso()
        if not (own and own.size == size and own.word == (8 if start >> 32 else 4)):
            try:
                with Path(f"/proc/{tid}/mem").open("rb", buffering=0) as memory:
                    memory.seek(start)
                    own = ElfFile.from_bytes(VDSO, memory.read(size))
            except (OSError, FormatError):
                return None
        descriptor = libc.memory_file("vdso")
        os.write(descriptor, own.read(0, own.size))
        return descriptor, own.build_id or ""


class HeldFiles:
    """The unwinder's side."""

    def __init__(self, listing: int, drainer: int) -> None:
        self._listing, self._drainer, self._read = listing, drainer, 0
        self._files: dict[str, Path] = {}

    def __call__(self, path: str, build_id: str | None) -> list[Path]:
        new = os.pread(self._listing, os.fstat(self._listing).st_size - self._read, self._read)
        for entry in new.split(b"\0")[:-1]:
            self._read += len(entry) + 1
            descriptor, key = entry.decode().split(" ", 1)
            self._files.setdefault(key, Path(f"/proc/{self._drainer}/fd/{descriptor}"))
        found = self._files.get(build_id[:40] if build_id else path)
        return [found] if found else []
