"""Sorts the lines of QEMU's log by thread.

A line names its virtual CPU, whose number a later thread reuses and a forked process keeps. Such
threads are told apart by where each can go next.
"""

from array import array
from collections import defaultdict
from collections.abc import Sequence

from unspool.trace.tracker import Thread, Tracker
from unspool.trace.translation import Translation

_SURE = 2  # of Tracker.expects


class _Lane:
    def __init__(self, thread: Thread) -> None:
        self.thread, self.words = thread, array("I")  # the words are yet to be followed
        self.key, self.latest = b"", 0
        self.ended_after = 0  # a block


class Lanes:
    def __init__(self, tracker: Tracker, first: Thread, blocks: Sequence[Translation]) -> None:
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
        return 2 * expects + ((lane.latest, number) in self._seen and expects < _SURE)

    def _start(self, lanes: list[_Lane], address: int) -> None:
        others = [lane for each in self._by_cpu.values() for lane in each]
        for lane in others:
            self._follow(lane, 0)
        parents = [lane for lane in others if self._blocks[lane.latest].end == address] or others
        if parents:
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

    def fork(self) -> None:
        lanes, self.has_forked = self._by_cpu[self._cpu], True
        self._follow(lanes[0], 0)
        lanes.append(_Lane(lanes[0].thread.copy()))
        lanes[-1].latest = lanes[0].latest

    def end_one(self) -> None:
        """The thread of the latest line has ended, unless it goes on: another came between."""
        lane = self._by_cpu[self._cpu][0]
        lane.ended_after = lane.latest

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
        return {cpu: lane.thread for cpu, lane in latest.items() if lane.ended_after != lane.latest}
