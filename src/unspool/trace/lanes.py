"""Sorts the lines of QEMU's log by thread.

A line names its virtual CPU, whose number a later thread reuses and a forked process keeps. Such
threads are told apart by where each can go next, and if several can, by the lines that follow.
"""

from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from unspool.arch import Arch
from unspool.memo import Memo
from unspool.trace.lookahead import LINES_AHEAD, Lookahead, Position
from unspool.trace.tracker import Thread, Tracker
from unspool.trace.translation import Ending, Translation

_SURE = 2  # of Tracker.expects


class _Lane:
    def __init__(self, thread: Thread) -> None:
        self.thread, self.words = thread, array("I")  # the words are yet to be followed
        self.key, self.latest = b"", 0
        self.in_system_call = self.has_ended = False  # as far as is known, and until it runs on


class Lanes:
    def __init__(
        self,
        arch: Arch,
        tracker: Tracker,
        first: Thread,
        blocks: Sequence[Translation],
        ending: Callable[[int], Ending],
    ) -> None:
        self._ends_in_system_call = Memo[int, bool](lambda n: blocks[n].ends_in_system_call(arch))
        self._tracker, self._blocks = tracker, blocks
        self._by_cpu = defaultdict[bytes, list[_Lane]](list)  # the one that ran last comes first
        self._cpu, self._first = b"", first
        self._births: set[int] = set()  # the addresses at which threads start
        self._seen: set[tuple[int, int]] = set()  # pairs of blocks, while there is a choice
        self.has_forked = False
        # From the first fork on, lines wait here, so that those which follow one can be seen.
        self._waiting = deque[Callable[[], None]]()
        self._unread = defaultdict[bytes, deque[int]](deque)  # their blocks, by CPU
        self._lookahead = Lookahead(blocks, ending)
        self._plans = defaultdict[bytes, deque[_Lane]](deque)  # whose the next blocks seem to be

    def add(self, cpu: bytes, number: int, key: bytes) -> None:
        if self.has_forked:
            self._unread[cpu].append(number)
            self._waiting.append(partial(self._add_waiting, cpu, key))
        else:
            self._add(cpu, number, key)

    def take_back(self, pointer: bytes) -> None:
        """QEMU has logged a block that it did not run after all."""
        self._in_turn(partial(self._take_back, pointer))

    def system_call(self, forks: bool, ends: bool) -> None:
        self._in_turn(partial(self._system_call, forks, ends))

    def _in_turn(self, action: Callable[[], None]) -> None:
        if self.has_forked:
            self._waiting.append(action)
        else:
            action()

    def _add_waiting(self, cpu: bytes, key: bytes) -> None:
        self._add(cpu, self._unread[cpu].popleft(), key)

    def _add(self, cpu: bytes, number: int, key: bytes) -> None:
        lanes = self._by_cpu[cpu]
        if len(lanes) != 1 or self._blocks[number].address in self._births:
            self._choose(cpu, number)
        lane = lanes[0]
        lane.words.append(number)
        lane.key, lane.latest, self._cpu = key, number, cpu
        lane.in_system_call = lane.has_ended = False

    def _choose(self, cpu: bytes, number: int) -> None:
        """Puts the lane that has run this block first."""
        lanes, address = self._by_cpu[cpu], self._blocks[number].address
        is_parent = any(self._blocks[lane.latest].end == address for lane in lanes)
        if not lanes or (address in self._births and not is_parent):
            self._start(lanes, address)
            self._plans[cpu].clear()
        elif len(lanes) > 1:
            plan = self._plans[cpu]
            rivals = [] if plan else self._rivals(lanes, address)
            if len(rivals) > 1:
                lines = [number, *islice(self._unread[cpu], LINES_AHEAD)]
                writers = self._lookahead.writers([self._position(each) for each in lanes], lines)
                plan.extend(lanes[writer] for writer in writers)
            if plan:
                lanes.remove(plan[0])
                lanes.insert(0, plan.popleft())
            elif rivals != lanes[:1]:
                lanes.sort(key=lambda lane: -self._odds(lane, number))
            self._seen.add((lanes[0].latest, number))

    def _position(self, lane: _Lane) -> Position:
        latest, callers = lane.latest, self._tracker.stack(lane.thread)[:0:-1]
        if self._tracker.is_leaving_signal(lane.thread):
            latest = callers.pop().block
        ends = (self._blocks[caller.block].end for caller in callers if not caller.has_left)
        return Position(latest, tuple(ends), lane.has_ended)

    def _rivals(self, lanes: list[_Lane], address: int) -> list[_Lane]:
        """Those that can go to `address` next. All of them have been followed afterwards."""
        for lane in lanes:
            if lane.words:
                self._follow(lane, 0)
        expects = self._tracker.expects
        return [lane for lane in lanes if expects(lane.thread, address)]

    def _odds(self, lane: _Lane, number: int) -> int:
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

    def _take_back(self, pointer: bytes) -> None:
        for cpu in (self._cpu, *self._by_cpu):
            for lane in self._by_cpu[cpu]:
                if lane.words and lane.key.startswith(pointer):
                    lane.words.pop()
                    lane.latest = (
                        lane.words[-1] if lane.words else self._tracker.latest(lane.thread)
                    )
                    lane.key = b""
                    self._plans[cpu].clear()
                    return

    def _system_call(self, forks: bool, ends: bool) -> None:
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
                self._plans.clear()
            return

    def _follow(self, lane: _Lane, kept: int) -> None:
        if (count := len(lane.words) - kept) > 0:
            self._tracker.follow(lane.thread, lane.words[:count])
            del lane.words[:count]

    def flush(self) -> None:
        """Each lane keeps its last block, which may be taken back."""
        while len(self._waiting) > LINES_AHEAD:
            self._waiting.popleft()()
        for lanes in self._by_cpu.values():
            for lane in lanes:
                self._follow(lane, 1)

    def finish(self) -> dict[int, Thread]:
        """The latest thread of each CPU."""
        while self._waiting:
            self._waiting.popleft()()
        for lanes in self._by_cpu.values():
            for lane in lanes:
                self._follow(lane, 0)
        latest = {int(cpu): lanes[0] for cpu, lanes in self._by_cpu.items() if lanes}
        return {cpu: lane.thread for cpu, lane in latest.items() if not lane.has_ended}
