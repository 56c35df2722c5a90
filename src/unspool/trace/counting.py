"""From the tracker's tree to what each instruction cost, whoever had called its function."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from unspool.memo import Memo
from unspool.profile.counts import Body, Count, Counts
from unspool.trace.blocks import Code
from unspool.trace.reports import CallPath
from unspool.trace.tracker import Runs, Tracker
from unspool.trace.translation import Spot


class _Place(NamedTuple):
    """An instruction as a part of one function. It may also run as a part of another."""

    function: int
    spot: Spot


class _Ended(NamedTuple):
    """How often a node ran an instruction that calls."""

    call: _Place
    times: int


class Counting:
    """`is_hidden` tells the stubs whose instructions count for the call that entered them."""

    def __init__(
        self, code: Code, tracker: Tracker, is_hidden: Callable[[CallPath], bool], tail_calls: bool
    ) -> None:
        self._code, self._tracker, self._shows_tail_calls = code, tracker, tail_calls
        self._nodes = nodes = tracker.nodes()
        self._hidden = list(map(is_hidden, nodes))
        self._last = Memo(self._last_of)  # by function and block
        # By node: the instruction that led to it.
        self._calls = [
            self._last[nodes[node.parent].function, node.origin] if node.parent else None
            for node in nodes
        ]
        self._times, self._in_stubs = Counter[_Place](), Counter[_Place]()
        self._inclusive, self._has_run = [0] * len(nodes), set[int]()
        self._ended = defaultdict[int, list[_Ended]](list)  # by node

    def counts(self) -> Counts:
        self._count_runs()
        beneath, recursions = self._costs_beneath(), self._recursions()
        counts = defaultdict[Body, dict[int, Count]](dict)
        for place in {*self._times, *self._in_stubs, *beneath}:
            start, times = self._code.functions[place.function].start, self._times[place]
            count = Count(
                times=times,
                own=times + self._in_stubs[place],
                total=times + beneath[place],
                recursions=recursions[place],
            )
            if start.file and place.spot.file is start.file and count.total:
                body = Body(start.file.path, start.file.binary.elf.build_id, start.address)
                counts[body][place.spot.address] = count
        in_order = sorted(counts, key=lambda body: (body.module, body.start))
        return {body: dict(sorted(counts[body].items())) for body in in_order}

    def _last_of(self, function_and_block: tuple[int, int]) -> _Place:
        function, number = function_and_block
        block = self._code.blocks[number]
        return _Place(function, block.spot.plus(block.ending.at))

    def _count_runs(self) -> None:
        blocks, cuts, calls = self._code.blocks, self._tracker.cuts, set(self._calls)
        sizes = {number: len(block.translation.sizes) for number, block in blocks.items()}
        calling = Memo[tuple[int, int], bool](lambda key: self._last[key] in calls)
        by_block = defaultdict[tuple[int, int], int](int)  # and function
        for runs in self._tracker.cells():
            node, cost = runs.node, runs.times * sizes[runs.block]
            self._inclusive[node] += cost
            if self._hidden[node]:
                if call := self._calls[node]:
                    self._in_stubs[call] += cost
                continue
            self._has_run.add(node)
            by_block[key := (self._nodes[node].function, runs.block)] += runs.times
            unfinished = self._take_off_unrun(runs) if runs.cell in cuts else 0
            if calling[key] and not blocks[runs.block].ending.awaits_slot:
                self._ended[node].append(_Ended(self._last[key], runs.times - unfinished))
        for (function, number), times in by_block.items():
            for offset in blocks[number].translation.starts():
                self._times[_Place(function, blocks[number].spot.plus(offset))] += times

    def _take_off_unrun(self, runs: Runs) -> int:
        """Returns how many of the block's runs stopped short of its branch."""
        block, function = self._code.blocks[runs.block], self._nodes[runs.node].function
        unfinished = 0
        for address, times in self._tracker.cuts[runs.cell].items():
            unrun = [at for at in block.translation.starts() if block.address + at >= address]
            for offset in unrun:
                self._times[_Place(function, block.spot.plus(offset))] -= times
            self._inclusive[runs.node] -= times * len(unrun)
            unfinished += times * (bool(unrun) and unrun[0] <= block.ending.at)
        return unfinished

    def _recursions(self) -> Counter[_Place]:
        """A node that closes a cycle has calls, but its code runs in the node that began it."""
        found = Counter[_Place]()
        for number, call in enumerate(self._calls):
            if call and number not in self._has_run and not self._hidden[number]:
                found[call] += self._nodes[number].calls
        return found

    def _costs_beneath(self) -> Counter[_Place]:
        """What each call adds to its own runs.

        Under recursion only the outermost call counts. Its cost already holds the later runs of
        the same call instruction, which are therefore taken off.
        """
        nodes, children = self._nodes, defaultdict[int, list[int]](list)
        for number in range(len(nodes) - 1, 0, -1):  # a parent precedes its children
            children[nodes[number].parent].append(number)
            self._inclusive[nodes[number].parent] += self._inclusive[number]
        beneath, in_progress = Counter[_Place](), set[_Place]()
        pending: list[int | _Place] = list(children[0])  # a node to enter, or a call that ends
        while pending:
            if not isinstance(entered := pending.pop(), int):
                in_progress.remove(entered)
                continue
            is_shown = self._shows_tail_calls or not nodes[entered].by_jump or self._hidden[entered]
            if (call := self._calls[entered]) and is_shown and call not in in_progress:
                beneath[call] += self._inclusive[entered]
                in_progress.add(call)
                pending.append(call)
            for call, times in self._ended.get(entered, ()):
                if call in in_progress:
                    beneath[call] -= times
            pending += children.get(entered, ())
        return beneath
