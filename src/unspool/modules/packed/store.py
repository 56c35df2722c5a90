"""Keeps each unpacked copy in the cache, or for one run in TMPDIR.

An entry holds the tree, as `root`, and its `tally`. It is made under another name and then renamed.
"""

import atexit
import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

from unspool import cache
from unspool.errors import UnspoolError
from unspool.origins import note_origin

_KIND = "unpacked-1"
_ROOT, _TALLY = "root", "tally"
_END = 1 << 16  # bytes
_TICK, _COARSE_TICK = 0.02, 2.0  # seconds, of the clocks of file systems
_BLOCK = 4096

_in_use: dict[Path, cache.Entry] = {}  # by its place in the cache, even if it lies elsewhere


class _Tally(NamedTuple):
    """Any part of the cache may be deleted at any time, and this shows it."""

    items: int
    size: int

    @classmethod
    def of(cls, root: Path) -> "_Tally":
        items, size, pending = 0, 0, [str(root)]
        while pending:
            for item in list(os.scandir(pending.pop())):
                items += 1
                if item.is_dir(follow_symlinks=False):
                    pending.append(item.path)
                else:
                    size += item.stat(follow_symlinks=False).st_size
        return cls(items, size)

    def text(self) -> bytes:
        return b"%d %d" % (self.items, self.size)


def as_folder(path: Path) -> Path:
    """A folder with those of the file's members that unspool can use. Raises UnspoolError."""
    try:
        with path.open("rb") as file:
            _let_clock_tick(file)
            label = re.sub(r"[^\w.+-]", "_", path.resolve().name, flags=re.ASCII)[:60]
            place = cache.folder() / _KIND / f"{label}-{_version(file)}"
            entry = _in_use.get(place)
            if not entry or not (entry.path / _ROOT).is_dir():
                entry = cache.Entry(place)
                _in_use[place] = entry = entry if _is_whole(place) else _unpacked(path, file, entry)
    except OSError as error:
        advice = "mend its rights" if isinstance(error, PermissionError) else "copy it again"
        raise UnspoolError(path, error.strerror or str(error), advice) from error
    note_origin(entry.path / _ROOT, path)
    return entry.path / _ROOT


def _let_clock_tick(file: BinaryIO) -> None:
    """A second write within one tick would leave the times of a new file as they are."""
    changed = os.fstat(file.fileno()).st_ctime
    tick = _COARSE_TICK if changed.is_integer() else _TICK
    if 0 <= (age := time.time() - changed) < tick:
        time.sleep(tick - age)


def _version(file: BinaryIO) -> str:
    """Its two ends count too, for a file system on which all times are the same."""
    status = os.fstat(file.fileno())
    # Each machine gives a shared file system its own device number. Precise times can do without.
    device = status.st_dev if status.st_ctime.is_integer() else None
    stamp = device, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    digest = hashlib.sha256(repr(stamp).encode())
    for at in 0, max(status.st_size - _END, 0):
        digest.update(os.pread(file.fileno(), _END, at))
    return digest.hexdigest()[:24]


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / _TALLY).read_bytes() == _Tally.of(folder / _ROOT).text()
    except OSError:
        return False


def _scratch(place: Path) -> Path:
    """Only its owner can enter it, as an image may hold what others are not to read."""
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="partial-", dir=place.parent)
    except OSError:
        folder = tempfile.mkdtemp(prefix="unspool-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _unpacked(path: Path, file: BinaryIO, wanted: cache.Entry) -> cache.Entry:
    """`wanted`, or else a copy that lasts until this run ends."""
    from unspool.modules.packed.formats import unpack

    with contextlib.ExitStack() as unless_kept:
        try:
            scratch = cache.Entry(_scratch(wanted.path))
            unless_kept.callback(shutil.rmtree, scratch.path, ignore_errors=True)
            unpack(path, file, scratch.path / _ROOT)
            tally = _Tally.of(scratch.path / _ROOT)
            (scratch.path / _TALLY).write_bytes(tally.text())
        except OSError as error:
            cause = f"it cannot be unpacked ({error.strerror})"
            advice = "set XDG_CACHE_HOME to a folder with room for it"
            raise UnspoolError(path, cause, advice) from error
        if not wanted.path.name.endswith(_version(file)):
            raise UnspoolError(path, "it changed while it was read", "try again once it is written")
        if scratch.path.parent == wanted.path.parent and _put(scratch.path, wanted, tally):
            return wanted
        unless_kept.pop_all()
        return scratch


def _put(scratch: Path, wanted: cache.Entry, tally: _Tally) -> bool:
    """Of several runs that unpack one file, the first to finish serves them all."""
    try:
        if wanted.path.exists() and not _is_whole(wanted.path):
            wanted.path.rename(scratch / "damaged")
        scratch.rename(wanted.path)
    except OSError:
        return _is_whole(wanted.path)
    # Only now, as other runs may be looking for their files at that path.
    shutil.rmtree(wanted.path / "damaged", ignore_errors=True)
    wanted.has_grown(tally.size + tally.items * _BLOCK)
    return True
