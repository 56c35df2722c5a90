"""The list of the files that the drainer holds, which lies in a file in memory.

The unwinder, when it gets to them, opens them again through the drainer's /proc folder.
"""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple, Self

from unspool.binary.elf import ElfFile


class Stamp(NamedTuple):
    """It changes when a file is written."""

    size: int
    modified_ns: int

    @classmethod
    def of(cls, file: int | Path) -> Self:
        status = os.stat(file)  # noqa: PTH116
        return cls(status.st_size, status.st_mtime_ns)


def list_file(
    listing: int, key: str, descriptor: int, below: str = "", *, is_elf: bool = False
) -> None:
    """`key` is a build-id or a path. With `below`, what is held is the file's folder.

    Only an ELF file is listed with its stamp. Others, such as a JIT's, are meant to change.
    """
    stamp = ",".join(map(str, Stamp.of(descriptor))) if is_elf else ""
    os.write(listing, os.fsencode(f"{descriptor}/{below} {stamp} {key}\0"))


class HeldFiles:
    def __init__(self, listing: int, drainer: int) -> None:
        self._listing, self._drainer, self._read = listing, drainer, 0
        self._files: dict[str, Path] = {}
        self._stamps: dict[Path | None, Stamp] = {}

    def __call__(self, path: str, build_id: str | None) -> list[Path]:
        new = os.pread(self._listing, os.fstat(self._listing).st_size - self._read, self._read)
        for entry in new.split(b"\0")[:-1]:
            self._read += len(entry) + 1
            place, stamp, key = os.fsdecode(entry).split(" ", 2)
            file = Path(f"/proc/{self._drainer}/fd/{place}")
            self._files.setdefault(key, file)
            if stamp:
                self._stamps[file] = Stamp(*map(int, stamp.split(",")))
        found = self._files.get(build_id[:40] if build_id else path)
        return [found] if found else []

    def is_overwritten(self, elf: ElfFile) -> bool:
        """Since it was mapped, or at least since it was opened."""
        opened = Stamp(elf.size, elf.modified_ns)
        is_other = bool(elf.modified_ns) and self._stamps.get(elf.path, opened) != opened
        return is_other or elf.has_changed()

    def is_overwritten_unread(self, path: str, build_id: str | None) -> bool:
        """The same for a file that was of no use, as one is that `cp` has only just emptied."""
        stamped = [file for file in self(path, build_id) if file in self._stamps]
        with contextlib.suppress(OSError):
            return any(Stamp.of(file) != self._stamps[file] for file in stamped)
        return False
