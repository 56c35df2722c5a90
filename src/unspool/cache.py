"""The user's cache folder, and the bound on its size.

Each kind of entry has a folder that is named with its version, and listed in `_KINDS`. An *entry*
is a file or a folder directly inside one of those. Its modification time is that of its last use,
as many file systems keep no access times.
"""

import contextlib
import logging
import os
import re
import time
import weakref
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from unspool.files import replacing

log = logging.getLogger(__name__)

# The folders of this release and of earlier ones. Whatever else is there is not ours to drop.
_KINDS = r"(tables|digests|debuginfod|unpacked|agents|boards|code|places|lines)-[0-9a-f]+([-.].*)?"
_DEFAULT_BOUND = 2 << 30
_UNITS = "", "K", "M", "G", "T"
_SHARE_LEFT = 0.8  # of the bound, by a trim: the next one is then some way off
_BLOCK = 4096  # the least that a file or a folder takes
# The ledger spares most runs a walk of the cache. It holds the time of the last walk, the size
# that the walk left, and then a number for each addition.
_LEDGER, _LEDGER_SECONDS, _LONGEST_LEDGER = "size", 24 * 3600, 1 << 16
# The name of a file or folder that is still being written, and when its writer is taken for dead.
_PARTIAL, _PARTIAL_SECONDS = r"partial-.*|\..*\.partial", 3600


def folder() -> Path:
    if (given := os.environ.get("XDG_CACHE_HOME", "")).startswith("/"):
        return Path(given, "unspool")
    try:
        return Path.home() / ".cache/unspool"
    except RuntimeError:  # a user with no home, as in many containers, has no cache
        return Path(os.devnull, "unspool")


def can_be_written(top: Path) -> bool:
    """Or made, if it is not there yet."""
    nearest = next(filter(os.path.exists, (top, *top.parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


class Entry:
    """While the object lives, this process does not drop the entry; and others drop it last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _in_use[id(self)] = self
        self._touch()

    def has_grown(self, size: int) -> None:
        """To be called after each write. If the cache is past its bound, others make room."""
        self._touch()
        top = self.path.parent.parent
        try:
            with _appending(top / _LEDGER) as ledger:
                ledger.write(b" %d" % (size + _BLOCK))
                total = _estimate(os.pread(ledger.fileno(), _LONGEST_LEDGER, 0))
            if total is None or total > _bound():
                total = _trim(top)
                with replacing(top / _LEDGER) as file:
                    file.write(b"%d %d" % (time.time(), total))
        except OSError as error:
            log.debug("cannot trim %s: %s", top, error.strerror)

    def _touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.path, follow_symlinks=False)


# Unlike a WeakSet, it can be listed in one step while another thread adds to it.
_in_use = weakref.WeakValueDictionary[int, Entry]()


def _appending(path: Path) -> BinaryIO:
    """Each `write` is one system call. It follows no link, and waits for no pipe."""
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    return os.fdopen(os.open(path, flags, 0o666), "ab", buffering=0)


@contextlib.contextmanager
def written_once(path: Path) -> Iterator[BinaryIO]:
    """As `replacing`, but if another process has put the same bytes there, its file stays.

    Whoever has that file open would take it for changed, and on NFS could read no more of it.
    """
    import filecmp

    own = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with replacing(own) as file:
            yield file
        try:
            os.link(own, path)  # which, unlike a rename, fails if the name is taken
        except OSError:
            if not (path.is_file() and filecmp.cmp(own, path, shallow=False)):
                own.replace(path)
    finally:
        own.unlink(missing_ok=True)


def drop_abandoned(entry: Path) -> None:
    """The partial files that killed processes have left in a folder."""
    for item in _inside(entry):
        if re.fullmatch(_PARTIAL, item.name) and not _is_being_written(item):
            with contextlib.suppress(OSError):
                Path(item).unlink()


def _is_being_written(item: os.DirEntry[str]) -> bool:
    if not re.fullmatch(_PARTIAL, item.name):
        return False
    with contextlib.suppress(OSError):
        return abs(time.time() - item.stat(follow_symlinks=False).st_mtime) < _PARTIAL_SECONDS
    return True  # it has just been renamed


def _estimate(ledger: bytes) -> int | None:
    """None if the ledger is damaged or old. Other releases may write without noting it there."""
    with contextlib.suppress(ValueError, OverflowError):
        walked, *sizes = map(int, ledger.split(b" "))
        if 0 <= time.time() - walked < _LEDGER_SECONDS and len(ledger) < _LONGEST_LEDGER:
            return sum(sizes)
    return None


def _bound() -> int:
    text = os.environ.get("UNSPOOL_CACHE_SIZE", "")
    if found := re.fullmatch(r"([0-9]{1,20})([KMGT]?)B?", text.upper()):
        return int(found[1]) << 10 * _UNITS.index(found[2])
    if text:
        _warn_of(text)
    return _DEFAULT_BOUND


@cache
def _warn_of(text: str) -> None:
    log.warning("UNSPOOL_CACHE_SIZE=%r is ignored: give a size such as 500M or 4G", text)


class _Found(NamedTuple):
    last_use_ns: int
    size: int
    path: Path


def _trim(top: Path) -> int:
    """Drops the least recently used entries if there is too much. Returns the size that is left."""
    entries = sorted(_entries(top))
    size, bound = sum(entry.size for entry in entries), _bound()
    goal = bound * _SHARE_LEFT if size > bound else bound
    spared = {used.path for reference in _in_use.valuerefs() if (used := reference())}
    for entry in entries:
        if size <= goal:
            break
        if entry.path not in spared and not any(map(_is_being_written, _inside(entry.path))):
            size -= entry.size
            _drop(entry.path)
    return size


def _drop(path: Path) -> None:
    import shutil

    with contextlib.suppress(OSError):  # another run may be trimming too
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
        path.parent.rmdir()  # if that was the last of its version


def _entries(top: Path) -> Iterator[_Found]:
    for kind in _inside(top):
        is_ours = re.fullmatch(_KINDS, kind.name) and kind.is_dir(follow_symlinks=False)
        for item in _inside(kind) if is_ours else ():
            with contextlib.suppress(OSError):
                if not _is_being_written(item):  # its writer will count it, if it stays
                    last_use_ns = item.stat(follow_symlinks=False).st_mtime_ns
                    yield _Found(last_use_ns, _size(item), Path(item))


def _size(item: os.DirEntry[str]) -> int:
    """A link counts for itself alone, and so nothing outside the cache is ever dropped."""
    try:
        own = max(item.stat(follow_symlinks=False).st_size, _BLOCK)
    except FileNotFoundError:  # another process has renamed or dropped it
        return 0
    return own + sum(map(_size, _inside(item))) if item.is_dir(follow_symlinks=False) else own


def _inside(path: os.PathLike[str]) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError):
        return list(os.scandir(path))
    return []
