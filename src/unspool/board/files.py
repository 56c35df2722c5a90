"""Copies of a board's binaries and kernel names, fetched once and kept in the cache.

A copy is named by its build-id or by a digest, never by anything that the board chooses freely.
"""

import contextlib
import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from unspool import cache, limits
from unspool.binary.elf import open_all
from unspool.board.link import Link, Stamp
from unspool.board.reading import copy_file, read_file, stamp_of
from unspool.files import replacing
from unspool.memo import Memo
from unspool.sources.perf.machine import KALLSYMS

log = logging.getLogger(__name__)

_FOLDER = "boards-1"
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_FEW_LINES, _SMALL_FILE = 1 << 10, 1 << 20  # bytes


class _Refused(Exception):
    """The file on the board is not the one that is wanted, or is too large."""


class BoardFiles:
    """For `Locator.use_board`."""

    def __init__(self, link: Link) -> None:
        self._link, self.name = link, link.name
        # By the name of a mapping: paths on the board, for a process whose files are not pinned.
        self.places: dict[str, list[str]] = {}
        self._entries = Memo[str, cache.Entry](lambda key: cache.Entry(self._folder / key))
        self._outcomes: dict[tuple[str, str], Path | str] = {}  # a copy, or why there is none

    @cached_property
    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="unspool-board-")

    @cached_property
    def _folder(self) -> Path:
        folder = cache.folder() / _FOLDER
        return folder if cache.can_be_written(folder) else Path(self.scratch.name, _FOLDER)

    @cached_property
    def _boot(self) -> bytes:
        """What tells this board, since it last started, from every other."""
        with contextlib.suppress(OSError):
            return read_file(self._link, _BOOT_ID, 64)
        return os.urandom(16)

    def _key(self, *facts: object) -> str:
        return "boot-" + hashlib.sha256(self._boot + ascii(facts).encode()).hexdigest()[:40]

    def _kept(self, key: str, fill: Callable[[BinaryIO], None]) -> Path:
        entry = self._entries[key]
        if not entry.path.is_file():
            entry.path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(entry.path) as file:
                os.fchmod(file.fileno(), 0o600)  # the original may have been private
                fill(file)
            entry.has_grown(entry.path.stat().st_size)
        return entry.path

    def _fetch(self, path: str, place: str, build_id: str, pinned: Stamp | None) -> Path:
        stamp = stamp_of(self._link, place)
        if pinned and stamp != pinned and not build_id:
            raise _Refused("it was overwritten after it ran")

        def fill(file: BinaryIO) -> None:
            if stamp.size > min(limits.FETCHED_FILE.most, shutil.disk_usage(file.name).free // 2):
                raise _Refused(f"it takes {stamp.size:,} bytes, which is too many")
            if stamp.size > _SMALL_FILE:
                self._link.tell(f"fetching {path} ({stamp.size / 1e6:.1f} MB)")
            if copy_file(self._link, place, file.write, stamp.size) != stamp:
                raise _Refused("it was overwritten as it was read")
            file.flush()
            if build_id and not _has_build_id(Path(file.name), build_id):
                raise _Refused("it is another build by now")

        return self._kept(build_id or self._key(path, stamp), fill)

    def _find(self, path: str, build_id: str) -> Path | str:
        if build_id and (kept := self._entries[build_id].path).is_file():
            if _has_build_id(kept, build_id):
                return kept
            with contextlib.suppress(OSError):
                kept.unlink()
        pin, cause = self._link.pins.get(build_id or path), ""
        # By its build-id, any file that is at its path can be checked.
        places = [pin.path] if pin else self.places.get(path, [path] * bool(build_id))
        for place in places:
            try:
                return self._fetch(path, place, build_id, pin.stamp if pin else None)
            except (OSError, _Refused) as error:
                cause = getattr(error, "strerror", None) or str(error)
        return cause

    def copies(self, path: str, build_id: str | None, unusable: list[str]) -> Iterator[Path]:
        """One at most. `unusable` is told why there is none."""
        wanted = path, (build_id or "")[:40]
        if not path.startswith("/") or not re.fullmatch("[0-9a-f]*", wanted[1]):
            return
        if not (outcome := self._outcomes.get(wanted)):
            outcome = self._outcomes[wanted] = self._find(*wanted)
        if isinstance(outcome, Path):
            yield outcome
        elif outcome:
            unusable.append(f"it cannot be fetched from {self.name} ({outcome})")

    @cached_property
    def kallsyms(self) -> Path | None:
        """They hold until the board starts again, or its modules change."""

        def fill(file: BinaryIO) -> None:
            self._link.tell("fetching the kernel's names")
            copy_file(self._link, KALLSYMS, file.write, limits.KALLSYMS.most)

        with contextlib.suppress(OSError):
            if self._boot == Path(_BOOT_ID).read_bytes() and not os.geteuid():
                return Path(KALLSYMS)  # it is a container on this machine
        try:
            if not re.search(rb"^0*[1-9a-f]", read_file(self._link, KALLSYMS, _FEW_LINES), re.M):
                return None  # their addresses are hidden from this user
            modules = b""
            with contextlib.suppress(FileNotFoundError):
                modules = read_file(self._link, "/proc/modules", _SMALL_FILE)
            return self._kept(self._key(re.findall(rb"^\S+|0x\w+", modules, re.M)), fill)
        except OSError as error:
            log.debug("%s: %s: %s", self.name, KALLSYMS, error.strerror)
            return None


def _has_build_id(path: Path, build_id: str) -> bool:
    return [(elf.build_id or "")[:40] for elf in open_all([path])] == [build_id]
