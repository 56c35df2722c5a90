"""Writing files whole or not at all."""

import atexit
import contextlib
import io
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_BUFFER = 1 << 18
_SYNC_SECONDS = 2

_unfinished = set[Path]()
os.register_at_fork(after_in_child=_unfinished.clear)


@atexit.register
def _discard_unfinished() -> None:
    """Those of other threads, and all of them if a signal ends the command."""
    for partial in list(_unfinished):
        partial.unlink(missing_ok=True)


def name_of(path: Path) -> str:
    """Of an input, for messages."""
    return "standard input" if str(path) == "-" else str(path)


@contextlib.contextmanager
def _beside(path: Path) -> Iterator[io.FileIO]:
    """A new, hidden file, which goes at the end unless it has been renamed."""
    # Not by pid, which is the same in two containers that share a folder.
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(6).hex()}.partial")
    _unfinished.add(partial)
    try:
        with io.FileIO(partial, "x") as file:
            with contextlib.suppress(OSError):  # a private file stays private
                os.fchmod(file.fileno(), path.stat().st_mode & 0o777)
            yield file
    finally:
        _unfinished.remove(partial)
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds."""
    with _beside(path) as raw:
        with io.BufferedWriter(raw, _BUFFER) as file:
            yield file
        Path(file.name).replace(path)


class GrowingFile(io.BufferedWriter):
    """An output that cannot be made again, and is of use before it is whole."""

    def __init__(self, raw: io.FileIO, path: Path) -> None:
        super().__init__(raw, _BUFFER)
        self._path, self._next_sync = path, time.monotonic() + _SYNC_SECONDS
        self._is_in_place = False
        self._earlier: Path | None = None  # where the file that had the name is meanwhile

    def save(self) -> None:
        """What has been written outlives the process from here on, and soon a power cut too."""
        self.flush()
        if not self._is_in_place:
            if self._path.exists():
                self._earlier = self._path.rename(self._free_name())
            Path(self.name).replace(self._path)
            self._is_in_place = True
        if time.monotonic() > self._next_sync:
            os.fsync(self.fileno())
            self._next_sync = time.monotonic() + _SYNC_SECONDS

    def _free_name(self) -> Path:
        """perf's own `.old` file, or that of a run which was killed, is not ours to replace."""
        stem = os.fsdecode(os.fsencode(self._path.name)[:240])
        names = (self._path.with_name(f"{stem}.old{n or ''}") for n in itertools.count())
        return next(name for name in names if not os.path.lexists(name))

    def finish(self) -> None:
        self.save()
        if self._earlier:
            os.fsync(self.fileno())
            self._earlier.unlink(missing_ok=True)


@contextlib.contextmanager
def growing(path: Path) -> Iterator[GrowingFile]:
    """As `replacing`, until the first `save`. After that it stays, even if the block fails."""
    with _beside(path) as raw, GrowingFile(raw, path) as file:
        yield file
        file.finish()
