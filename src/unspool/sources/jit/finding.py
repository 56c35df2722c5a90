"""Finding a process's perf map and jitdumps, and telling them from another process's."""

import contextlib
import logging
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from unspool.binary.jit import JitDump, JitFile
from unspool.binary.locate import Locator
from unspool.binary.module import is_jitdump
from unspool.binary.sysroot import inside
from unspool.errors import FormatError

log = logging.getLogger(__name__)

_DUMP = re.compile(r"/jit-(\d+)\.dump$")
_HOST = Path("/")
_SLACK_SECONDS = 2
_DRIFT = 2e-4  # of perf's clock from CLOCK_MONOTONIC, at worst


class Origin(NamedTuple):
    """Where and when the processes ran."""

    file: Path | None = None  # the recording or dump
    is_here: Callable[[], bool] = lambda: True  # this machine may be the one
    kept: Callable[[str], str | None] = lambda name: None  # the digest that it lists for a file
    live: bool = False  # they are running now


class _Running:
    """A process of this machine. Its /tmp stays in reach when it and its container have gone."""

    def __init__(self, pid: int) -> None:
        """Raises OSError if there is none."""
        self._folder = folder = Path(f"/proc/{pid}")
        self.root = folder / "root"
        pids = re.search(rb"^NSpid:.*\s(\d+)$", (folder / "status").read_bytes(), re.M)
        self.own_pid = int(pids[1]) if pids else pid
        ticks = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        self.started = time.time() - age
        self.tmp = os.open(inside(self.root, "tmp"), os.O_PATH)
        weakref.finalize(self, os.close, self.tmp)

    def memory(self, address: int, size: int) -> bytes:
        try:
            with (self._folder / "mem").open("rb", buffering=0) as file:
                return os.pread(file.fileno(), size, address)
        except (OSError, OverflowError):
            return b""


class Finder:
    """`is_new`: the process began in the recording."""

    def __init__(self, pid: int, origin: Origin, locator: Locator, is_new: bool = False) -> None:
        self._pid, self._origin, self._locator, self._is_new = pid, origin, locator, is_new
        self.is_live = origin.live
        self.dumps = set[str]()  # the paths of those that it has mapped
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
    def _running(self) -> _Running | None:
        """Whichever process has the pid now."""
        with contextlib.suppress(OSError):
            return _Running(self._pid)
        return None

    @property
    def _process(self) -> _Running | None:
        """The very process, if it is still running."""
        running = self._running if self._origin.is_here() else None
        return running if running and running.started <= self._ended + 1 else None

    def hold(self) -> None:
        """Gets hold of a live process's files before it ends."""
        if self.is_live and self._process:
            self.files(None)

    def memory(self, address: int, size: int) -> bytes:
        return self._process.memory(address, size) if self.is_live and self._process else b""

    def files(self, first_seen: int | None) -> list[JitFile]:
        """`first_seen` is the time of the process's first sample."""
        for name in (f"/tmp/perf-{self._pid}.map", *sorted(self.dumps)):
            if name not in self.found and name not in self._refused:
                if file := next(self._candidates(name, first_seen), None):
                    self.found[name] = file
                elif name in self.dumps and not self.is_live:
                    self._refuse(name, "it was not found")
        return list(self.found.values())

    def _candidates(self, name: str, first_seen: int | None) -> Iterator[JitFile]:
        process, origin = self._process, self._origin
        if self.is_live and not process:
            return
        names = [name]
        if name not in self.dumps:  # in a container, it has another pid
            pids = [process.own_pid] if process else []
            pids += [int(found[1]) for found in map(_DUMP.search, sorted(self.dumps)) if found]
            names = [f"/tmp/perf-{pid}.map" for pid in dict.fromkeys([*pids, self._pid])]
        own = PurePosixPath(names[0])
        if not self.is_live:
            digest = origin.kept(name)
            yield from _opened(name, *self._locator.kept(name, digest))
            for each in names:
                yield from _opened(name, *self._locator.given(each))
        if process and name not in self.dumps:
            here = _opened(name, Path(own.name), folder=process.tmp)
        else:
            here = _opened(name, inside(process.root if process else _HOST, own.parent) / own.name)
        if origin.file and not self.is_live:
            beside = origin.file.resolve().with_name(own.name)
            if str(beside) != str(own):
                yield from _opened(name, beside)
        for file in here:
            if not (doubt := self._doubt(file, first_seen)):
                yield file
            elif not self.is_live:  # where the process may yet write it anew
                self._refuse(name, doubt)

    def _doubt(self, file: JitFile, first_seen: int | None) -> str | None:
        """Why a file of this machine is not that process's."""
        if not self._origin.is_here():
            return "the process ran on another machine"
        status, began = file.status, 0.0
        if os.geteuid() and status.st_uid not in (0, os.geteuid()):
            return "it belongs to another user"
        if process := self._process:
            began = process.started
        elif self._running and status.st_mtime > self._ended + _SLACK_SECONDS:
            return "it is of a later process with that pid"
        elif self._is_new and first_seen:
            began = time.time() - time.monotonic() + first_seen / 1e9 * (1 - _DRIFT)
            began = began if began <= self._ended else 0  # the machine has restarted, or slept
        if status.st_mtime < began - _SLACK_SECONDS:
            return "it is of an earlier process with that pid"
        return None

    def _refuse(self, name: str, cause: str) -> None:
        if name not in self._refused:
            self._refused.add(name)
            advice = "put the process's own in a folder that --debug-dir names"
            log.warning("%s gives no names to JIT code, as %s; %s", name, cause, advice)


def _opened(name: str, *paths: Path, folder: int | None = None) -> Iterator[JitFile]:
    for path in paths:
        try:
            yield (JitDump if is_jitdump(name) else JitFile)(name, path, folder)
        except (OSError, FormatError):
            continue
