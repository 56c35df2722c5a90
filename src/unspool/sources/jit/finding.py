"""Finding a process's perf map and jitdumps, and telling them from another process's."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from unspool.binary.jit import JitDump, JitFile
from unspool.errors import FormatError
from unspool.modules.locate import Locator
from unspool.modules.module import is_jitdump
from unspool.modules.sysroot import inside

log = logging.getLogger(__name__)

_PID_OF_DUMP = re.compile(r"\d+(?=\.dump$)")
_HOST = Path("/")
_SLACK_SECONDS = 2
_DRIFT = 2e-4  # of perf's clock from CLOCK_MONOTONIC, at worst


def map_path(pid: int | str) -> str:
    return f"/tmp/perf-{pid}.map"


def dump_name(path: str, pid: int) -> str:
    """With the pid that the recording knows, since containers share their own."""
    return _PID_OF_DUMP.sub(str(pid), path)


def inner_tid_in(status: bytes) -> int | None:
    """The tid by which a thread knows itself, as in a container, by its /proc/TID/status."""
    found = re.search(rb"^NSpid:.*\s(\d{1,9})$", status, re.M)
    return int(found[1]) if found else None


def own_pid(pid: int) -> int:
    """What a running process takes for its pid. Raises OSError if there is none."""
    return inner_tid_in(Path(f"/proc/{pid}/status").read_bytes()) or pid


class Origin(NamedTuple):
    """Where and when the processes ran."""

    file: Path | None = None  # the recording or dump
    is_here: Callable[[], bool] = lambda: True  # this machine may be the one
    kept: Callable[[str], str | None] = lambda name: None  # the digest that it lists for a file
    live: bool = False  # they are running now
    # On a board: (a pid, the path of one of its JIT's files) gives a copy, if there is that file.
    fetch: Callable[[int, str], list[Path]] | None = None

    def ended_ns(self, locator: Locator) -> int | None:
        """When the input was finished, if its binaries are taken from where they ran."""
        with contextlib.suppress(OSError):
            if self.file and not self.live and locator.assumes_host:
                return self.file.stat().st_mtime_ns
        return None


class _Running(NamedTuple):
    folder: Path
    own_pid: int
    started: float


def _running(pid: int) -> _Running | None:
    try:
        folder = Path(f"/proc/{pid}")
        ticks = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return _Running(folder, own_pid(pid), time.time() - age)
    except OSError:
        return None


class Finder:
    """`is_new`: the process began in the recording."""

    def __init__(self, pid: int, origin: Origin, locator: Locator, is_new: bool = False) -> None:
        self._pid, self._origin, self._locator, self._is_new = pid, origin, locator, is_new
        self.is_live = origin.live
        self.dumps = set[str]()  # the paths of those that it has mapped
        self.first_seen: int | None = None  # the time of its first sample
        self.found: dict[str, JitFile] = {}
        self._refused = set[str]()

    @cached_property
    def _ended(self) -> float:
        """When the recording or dump was finished."""
        with contextlib.suppress(OSError):
            if self._origin.file and not self.is_live:
                return self._origin.file.stat().st_mtime
        return time.time()

    @cached_property
    def _pid_owner(self) -> _Running | None:
        """Whichever process has the pid now."""
        return _running(self._pid) if self._origin.is_here() else None

    @property
    def _process(self) -> _Running | None:
        """The very process, if it was still running when we first looked."""
        running = self._pid_owner
        return running if running and running.started <= self._ended + _SLACK_SECONDS else None

    def memory(self, address: int, size: int) -> bytes:
        if self.is_live and self._process:
            mem = self._process.folder / "mem"
            with contextlib.suppress(OSError, OverflowError), mem.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), size, address)
        return b""

    def files(self) -> list[JitFile]:
        wanted = {dump_name(path, self._pid): [path] for path in sorted(self.dumps)}
        # In a container it has another pid, which the name of a jitdump gives away.
        pids: list[int | str] = [self._process.own_pid] if self._process else []
        pids += [pid for path in sorted(self.dumps) for pid in _PID_OF_DUMP.findall(path)]
        wanted[map_path(self._pid)] = [map_path(pid) for pid in pids or [self._pid]]
        for name, (path, *_) in wanted.items():
            if name not in self.found and name not in self._refused:
                if file := next(self._candidates(name, Path(path)), None):
                    self.found[name] = file
                elif is_jitdump(name) and not self.is_live:
                    self._refuse(name, "it was not found")
        return list(self.found.values())

    def _candidates(self, name: str, path: Path) -> Iterator[JitFile]:
        """`path` is the file's for the process itself."""
        locator, origin, process = self._locator, self._origin, self._process
        if origin.fetch:
            yield from _opened(name, origin.fetch(self._pid, str(path)))
            return
        root = process.folder / "root" if process else _HOST
        if process and process.own_pid == self._pid and not os.access(root, os.F_OK):
            root = _HOST  # it has just ended, and a zombie has no root
        places = locator.pinned_files(name, None) or [inside(root, str(path.parent)) / path.name]
        if not self.is_live:
            for copy in _opened(name, locator.kept(name, origin.kept(name))):
                if is_jitdump(name):  # its writer may have held the end in a buffer
                    grown = (file for file in _opened(name, places) if file.continues(copy))
                    yield from (file for file in grown if not self._doubt(file))
                yield copy
            for each in dict.fromkeys((name, str(path))):
                yield from _opened(name, locator.given(each))
            if origin.file and (beside := origin.file.resolve().with_name(path.name)) != path:
                yield from _opened(name, [beside])
        for file in _opened(name, places):
            if not (doubt := self._doubt(file)):
                yield file
            elif not self.is_live:  # where the process may yet write it anew
                self._refuse(name, doubt)

    def _doubt(self, file: JitFile) -> str | None:
        """Why a file of this machine is not that process's."""
        if not self._origin.is_here():
            return "the process ran on another machine"
        status, began = file.status, 0.0
        if os.geteuid() and status.st_uid not in (0, os.geteuid()):
            return "it belongs to another user"
        if self._process:
            began = self._process.started
        elif self._pid_owner and status.st_mtime > self._ended + _SLACK_SECONDS:
            return "it is of a later process with that pid"
        elif self._is_new and self.first_seen:
            began = time.time() - time.monotonic() + self.first_seen / 1e9 * (1 - _DRIFT)
            began = began if began <= self._ended else 0  # the machine has restarted, or slept
        if status.st_mtime < began - _SLACK_SECONDS:
            return "it is of an earlier process with that pid"
        return None

    def _refuse(self, name: str, cause: str) -> None:
        if name not in self._refused:
            self._refused.add(name)
            advice = "put the process's own in a folder that --debug-dir names"
            log.warning("%s gives no names to JIT code, as %s; %s", name, cause, advice)


def _opened(name: str, paths: Iterable[Path]) -> Iterator[JitFile]:
    for path in paths:
        try:
            yield (JitDump if is_jitdump(name) else JitFile)(name, path)
        except (OSError, FormatError):
            continue
