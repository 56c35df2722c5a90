"""Sorts the lines of QEMU's log by thread.

A line names its virtual CPU, whose number a later thread reuses and a forked process keeps. Such
threads are told apart by where each can go next.
"""

from array import array
from collections import defaultdict
from collections.abc import Sequence

from unspool.arch import Arch
from unspool.memo import Memo
from unspool.trace.tracker import Thread, Tracker
from unspool.trace.translation import Translation

_SURE = 2  # of Tracker.expects


class _Lane:
    def __init__(self, thread: Thread) -> None:
        self.thread, self.words = thread, array("I")  # the words are yet to be followed
        self.key, self.latest = b"", 0
        self.in_system_call = self.has_ended = False  # as far as is known, and until it runs on


class Lanes:
    def __init__(
        self, arch: Arch, tracker: Tracker, first: Thread, blocks: Sequence[Translation]
    ) -> None:
        self._ends_in_system_call = Memo[int, bool](lambda n: blocks[n].ends_in_system_call(arch))
        self._tracker, self._blocks = tracker, blocks
        self._by_cpu = defaultdict[bytes, list[_Lane]](list)  # the one that ran last comes first
        self._cpu, self._first = b"", first
        self._births: set[int] = set()  # the addresses at which threads start
        self._seen: set[tuple[int, int]] = set()  # pairs of blocks, while there is a choice
        self.has_forked = False

    def add(self, cpu: bytes, number: int, key: bytes) -> None:
        lanes = self._by_cpu[cpu]
        if len(lanes) != 1 or self._blocks[number].address in self._births:
            self._choose(lanes, number)
        lane = lanes[0]
        lane.words.append(number)
        lane.key, lane.latest, self._cpu = key, number, cpu
        lane.in_system_call = lane.has_ended = False

    def _choose(self, lanes: list[_Lane], number: int) -> None:
        address = self._blocks[number].address
        is_parent = any(self._blocks[lane.latest].end == address for lane in lanes)
        if not lanes or (address in self._births and not is_parent):
            self._start(lanes, address)
        elif len(lanes) > 1:
            if self._odds(lanes[0], number) < 2 * _SURE:
                lanes.sort(key=lambda lane: -self._odds(lane, number))
            self._seen.add((lanes[0].latest, number))

    def _odds(self, lane: _Lane, number: int) -> int:
        self._follow(lane, 0)
        expects = self._tracker.expects(lane.thread, self._blocks[number].address)
        if lane.has_ended:
            return expects - 1
        return 2 * expects + ((lane.latest, number) in self._seen and expects < _SURE)

    def _start(self, lanes: list[_Lane], address: int) -> None:
        others = [lane for each in self._by_cpu.values() for lane in each]
        parents = [lane for lane in others if self._blocks[lane.latest].end == address] or others
        if parents:
            self._follow(parents[0], 1)
            self._births.add(address)
        lanes[:] = [_Lane(parents[0].thread.spawn() if parents else self._first), *lanes[1:]]

    def take_back(self, pointer: bytes) -> None:
        """QEMU has logged a block that it did not run after all."""
        for cpu in (self._cpu, *self._by_cpu):
            for lane in self._by_cpu[cpu]:
                if lane.words and lane.key.startswith(pointer):
                    lane.words.pop()
                    lane.latest = (
                        lane.words[-1] if lane.words else self._tracker.latest(lane.thread)
                    )
                    lane.key = b""
                    return

    def system_call(self, forks: bool, ends: bool) -> None:
        """The log does not say whose it is: that of the latest thread which is not in one."""
        by_age = (self._by_cpu[cpu] for cpu in [self._cpu, *self._by_cpu])
        free = ((lane, lanes) for lanes in by_age for lane in lanes if not lane.in_system_call)
        for lane, lanes in free:
            if not lane.latest or not self._ends_in_system_call[lane.latest]:
                continue
            self._follow(lane, 0)
            lane.in_system_call, lane.has_ended = True, ends
            if forks:
                child = _Lane(lane.thread.copy())
                child.latest, child.in_system_call, self.has_forked = lane.latest, True, True
                lanes[:] = [*(each for each in lanes if not each.has_ended), child]
            return

    def _follow(self, lane: _Lane, kept: int) -> None:
        if (count := len(lane.words) - kept) > 0:
            self._tracker.follow(lane.thread, lane.words[:count])
            del lane.words[:count]

    def flush(self) -> None:
        """Each lane keeps its last block, which may be taken back."""
        for lanes in self._by_cpu.values():
            for lane in lanes:
                self._follow(lane, 1)

    def finish(self) -> dict[int, Thread]:
        """The latest thread of each CPU."""
        for lanes in self._by_cpu.values():
            for lane in lanes:
                self._follow(lane, 0)
        latest = {int(cpu): lanes[0] for cpu, lanes in self._by_cpu.items() if lanes}
        return {cpu: lane.thread for cpu, lane in latest.items() if not lane.has_ended}
