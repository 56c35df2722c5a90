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
_FEW_LINES, _SMALL_FILE, _USUAL_KALLSYMS = 1 << 10, 1 << 20, 1 << 23  # bytes


class _Refused(Exception):
    """The file on the board is not the one that is wanted, or there is no room for it."""


class BoardFiles:
    """For `Locator.use_board`."""

    def __init__(self, link: Link) -> None:
        self._link, self.name = link, link.name
        # By the name of a mapping: paths on the board, for a process whose files are not pinned.
        self.places: dict[str, list[str]] = {}
        self.hides_kernel_addresses = False  # from this user, as `kallsyms` has found
        self._entries = Memo[str, cache.Entry](
            lambda key: cache.Entry(cache.folder() / _FOLDER / key)
        )
        self._outcomes: dict[tuple[str, str], Path | str] = {}  # a copy, or why there is none

    @cached_property
    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="unspool-board-")

    @cached_property
    def _boot(self) -> bytes:
        """What tells this board, since it last started, from every other."""
        with contextlib.suppress(OSError):
            return read_file(self._link, _BOOT_ID, 64)
        return os.urandom(16)

    def _key(self, *facts: object) -> str:
        return "boot-" + hashlib.sha256(self._boot + ascii(facts).encode()).hexdigest()[:40]

    def _folder_for(self, size: int) -> Path:
        """The cache, or for this run alone another folder if that has no room."""
        with contextlib.suppress(OSError):
            (folder := cache.folder() / _FOLDER).mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and size <= shutil.disk_usage(folder).free // 2:
                return folder
        if size > shutil.disk_usage(self.scratch.name).free // 2:
            raise _Refused(f"neither the cache nor TMPDIR here has room for its {size:,} bytes")
        return Path(self.scratch.name)

    def _kept(self, key: str, size: int, fill: Callable[[BinaryIO], None]) -> Path:
        entry = self._entries[key]
        if os.path.isfile(entry.path):  # noqa: PTH113
            return entry.path
        with replacing(path := self._folder_for(size) / key) as file:
            os.fchmod(file.fileno(), 0o600)  # the original may have been private
            fill(file)
        if path == entry.path:
            entry.has_grown(path.stat().st_size)
        return path

    def _fetch(self, key: str, path: str, place: str, build_id: str, stamp: Stamp) -> Path:
        limits.FETCHED_FILE.check(stamp.size)

        def fill(file: BinaryIO) -> None:
            if stamp.size > _SMALL_FILE:
                self._link.tell(f"fetching {path} ({stamp.size / 1e6:.1f} MB)")
            if copy_file(self._link, place, file.write, stamp.size).is_written_since(stamp):
                raise _Refused("it was overwritten as it was read")
            file.flush()
            if build_id and not _has_build_id(Path(file.name), build_id):
                raise _Refused("it is another build by now")

        return self._kept(key, stamp.size, fill)

    def _places_of(self, path: str, build_id: str) -> list[str]:
        if pin := self._link.pins.get(build_id or path):
            return [pin.path]
        # By its build-id, any file that is at its path can be checked.
        return self.places.get(path, [path] * bool(build_id))

    def _find(self, path: str, build_id: str) -> Path | str:
        if build_id and os.path.isfile(kept := self._entries[build_id].path):  # noqa: PTH113
            if _has_build_id(kept, build_id):
                return kept
            with contextlib.suppress(OSError):
                kept.unlink()
        pin, cause = self._link.pins.get(build_id or path), ""
        for place in self._places_of(path, build_id):
            try:
                stamp = stamp_of(self._link, place)
                if pin and not build_id and stamp.is_written_since(pin.stamp):
                    raise _Refused("it was overwritten after it ran")
                return self._fetch(build_id or self._key(path, stamp), path, place, build_id, stamp)
            except (OSError, limits.PastLimit, _Refused) as error:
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

    def fuller_copy(self, path: str, build_id: str, size: int) -> Path | None:
        """The board's file of that build, if it has more than `size` bytes: ours is stripped."""
        build_id = build_id[:40]
        for place in self._places_of(path, build_id):
            with contextlib.suppress(OSError, limits.PastLimit, _Refused):
                if (stamp := stamp_of(self._link, place)).size <= size:
                    break
                return self._fetch(f"{build_id}-{stamp.size}", path, place, build_id, stamp)
        return None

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
                self.hides_kernel_addresses = True
                return None
            modules = b""
            with contextlib.suppress(FileNotFoundError):
                modules = read_file(self._link, "/proc/modules", _SMALL_FILE)
            key = self._key(re.findall(rb"^\S+|0x\w+", modules, re.M))
            return self._kept(key, _USUAL_KALLSYMS, fill)
        except (OSError, _Refused) as error:
            log.debug("%s: %s: %s", self.name, KALLSYMS, error)
            return None


def _has_build_id(path: Path, build_id: str) -> bool:
    return [(elf.build_id or "")[:40] for elf in open_all([path])] == [build_id]
