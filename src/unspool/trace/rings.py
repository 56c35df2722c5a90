"""The fast feed: the plugin's rings, one for each thread."""

import mmap
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from unspool.memo import Memo
from unspool.sources import libc
from unspool.sources.live.command import Command
from unspool.trace.feed import Feed
from unspool.trace.qemu import Plugin, Qemu
from unspool.trace.reports import Ring
from unspool.trace.shared import CAPACITY, SIZE, Shared
from unspool.trace.tracker import Thread, Tracker
from unspool.trace.translation import Translation

_SHORTEST_NAP, _LONGEST_NAP = 0.0002, 0.01  # seconds
_ROLL_CALL = 0.05  # seconds between looks for processes that have gone
_ORPHANED = 1.0  # seconds after which a thread's parent will not tell of it any more


class _Task(NamedTuple):
    pid: int
    tid: int
    thread: Thread


class Rings(Feed):
    def __init__(self, qemu: Qemu, plugin: Plugin) -> None:
        super().__init__()
        file = libc.memory_file("unspool trace")
        self.callback(os.close, file)
        os.ftruncate(file, SIZE)
        self._shared = Shared(mmap.mmap(file, SIZE))
        self.callback(self._shared.close)
        clones = (f"clone={number}" for number in qemu.arch.platform.system_calls.clones)
        self.options = plugin.options(f"shared=/proc/{os.getpid()}/fd/{file}", *clones)
        self._paths = Memo[int, str](lambda n: os.fsdecode(self._shared.record(n).data))
        self._tasks: dict[int, _Task] = {}  # by ring
        self._waiting: dict[int, float] = {}  # since when a ring's thread has had no parent
        self._untraced = self._outliving = 0

    def translation(self, number: int) -> Translation:
        record = self._shared.record(number)
        sizes, code = record.data[: record.instructions], record.data[record.instructions :]
        path = self._paths[record.file] if record.file else None
        return Translation(record.address, sizes, code, path, record.offset)

    def run(self, command: Command, tracker: Tracker, first: Thread) -> dict[int, Thread]:
        self._tracker, self._first, self._pid = tracker, first, command.pid
        nap, roll_call = _SHORTEST_NAP, 0.0
        while not command.ends_within(0):
            if calls_roll := time.monotonic() > roll_call:
                roll_call = time.monotonic() + _ROLL_CALL
            taken = self._drain(calls_roll, _ORPHANED)
            nap = _SHORTEST_NAP if taken else min(2 * nap, _LONGEST_NAP)
            if taken < CAPACITY // 4:
                time.sleep(nap)
        self._untraced = self._shared.close()
        for patience in (_ORPHANED, _ORPHANED, 0):  # parents before their children
            self._drain(True, patience)
        tasks = self._tasks.values()
        others = {task.pid for task in tasks} - {self._pid}
        self._outliving = sum(Path(f"/proc/{pid}/exe").exists() for pid in others)
        return {task.tid: task.thread for task in tasks if task.pid == self._pid}

    def _drain(self, calls_roll: bool, patience: float) -> int:
        taken = 0
        for ring in self._shared.rings():
            if not (task := self._tasks.get(ring.number) or self._adopt(ring, patience)):
                continue
            may_be_gone = calls_roll and ring.pid != self._pid
            is_gone = may_be_gone and not Path(f"/proc/{ring.pid}/task/{ring.tid}").exists()
            taken += self._shared.drain(ring.number, partial(self._tracker.follow, task.thread))
            if ring.has_ended or is_gone:
                del self._tasks[ring.number]
                self._shared.free(ring.number)
        return taken

    def _adopt(self, ring: Ring, patience: float) -> _Task | None:
        """A thread is followed once its parent has been, as far as its birth."""
        number, pid, tid = ring.number, ring.pid, ring.tid
        if parent := self._tracker.born.pop(tid, None):
            thread = parent if pid == tid else parent.spawn()
        else:
            now = time.monotonic()
            if tid != self._pid and now - self._waiting.setdefault(number, now) < patience:
                return None
            thread = self._first.spawn()
        self._waiting.pop(number, None)
        task = self._tasks[number] = _Task(pid, tid, thread)
        return task

    def remarks(self) -> Iterator[str]:
        if self._untraced:
            yield f"{self._untraced:,} threads were not traced to their end, for lack of room"
        if self._outliving:
            yield f"{self._outliving:,} processes outlive the program, and go on untraced"
