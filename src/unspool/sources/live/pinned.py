"""The list of the files that the drainer has pinned, which lies in a file in memory.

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

    @classmethod
    def when_opened(cls, elf: ElfFile) -> Self:
        return cls(elf.size, elf.modified_ns)


def list_file(
    listing: int, key: str, descriptor: int, below: str = "", stamp: Stamp | None = None
) -> None:
    """`key` is a build-id or a path. With `below`, what is pinned is the file's folder.

    A file with no `stamp`, such as a JIT's, is free to change.
    """
    stamped = ",".join(map(str, stamp or ()))
    os.write(listing, os.fsencode(f"{descriptor}/{below} {stamped} {key}\0"))


class PinnedFiles:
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

    def differs(self, path: str, elf: ElfFile) -> str | None:
        """From the file with no build-id that was mapped from `path`."""
        stamps = (self._stamps[file] for file in self._stamped(path, None))
        is_other = any(stamp != Stamp.when_opened(elf) for stamp in stamps)
        return "was written after it ran" if is_other else None

    def is_overwritten(self, elf: ElfFile) -> bool:
        """Since it was mapped, or at least since it was opened."""
        opened = Stamp.when_opened(elf)
        is_other = bool(elf.modified_ns) and self._stamps.get(elf.path, opened) != opened
        return is_other or elf.has_changed()

    def is_overwritten_unread(self, path: str, build_id: str | None) -> bool:
        """The same for a file that was of no use, as one is that `cp` has only just emptied."""
        with contextlib.suppress(OSError):
            return any(Stamp.of(f) != self._stamps[f] for f in self._stamped(path, build_id))
        return False

    def _stamped(self, path: str, build_id: str | None) -> list[Path]:
        return [file for file in self(path, build_id) if file in self._stamps]
