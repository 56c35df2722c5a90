"""From the tracker's tree to what each instruction cost, whoever had called its function."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from unspool.profile.counts import Body, Count, Counts
from unspool.trace.blocks import Code
from unspool.trace.reports import CallPath
from unspool.trace.tracker import Tracker
from unspool.trace.translation import Spot


class _Place(NamedTuple):
    """An instruction as a part of one function. It may also run as a part of another."""

    function: int
    spot: Spot


class Counting:
    """`is_hidden` tells the stubs whose instructions count for the call that entered them."""

    def __init__(
        self, code: Code, tracker: Tracker, is_hidden: Callable[[CallPath], bool], tail_calls: bool
    ) -> None:
        self._code, self._tracker, self._is_hidden = code, tracker, is_hidden
        self._shows_tail_calls, self._nodes = tail_calls, tracker.nodes()
        self._last = {  # each block's last instruction
            number: block.spot.plus(block.translation.starts()[-1])
            for number, block in code.blocks.items()
        }
        self._times, self._in_stubs = Counter[_Place](), Counter[_Place]()
        self._inclusive = [0] * len(self._nodes)
        self._ends_run = [list[tuple[int, int]]() for _ in self._nodes]  # (block, times), by node

    def counts(self) -> Counts:
        self._count_runs()
        beneath, counts = self._costs_beneath(), defaultdict[Body, dict[int, Count]](dict)
        for place in {*self._times, *self._in_stubs, *beneath}:
            start, times = self._code.functions[place.function].start, self._times[place]
            count = Count(times, times + self._in_stubs[place], times + beneath[place])
            if start.file and place.spot.file is start.file and count.total:
                body = Body(start.file.path, start.file.binary.elf.build_id, start.address)
                counts[body][place.spot.address] = count
        in_order = sorted(counts, key=lambda body: (body.module, body.start))
        return {body: dict(sorted(counts[body].items())) for body in in_order}

    def _call_into(self, node: CallPath) -> _Place:
        return _Place(self._nodes[node.parent].function, self._last[node.origin])

    def _count_runs(self) -> None:
        blocks, cuts = self._code.blocks, self._tracker.cuts
        by_function = defaultdict[int, Counter[int]](Counter)
        for runs in self._tracker.cells():
            node, block = self._nodes[runs.node], blocks[runs.block]
            cost, times_to_its_end = runs.times * len(block.translation.sizes), runs.times
            if self._is_hidden(node):
                self._in_stubs[self._call_into(node)] += cost
            else:
                by_function[node.function][runs.block] += runs.times
                for address, times in cuts[runs.cell].items() if runs.cell in cuts else ():
                    unrun = [s for s in block.translation.starts() if block.address + s >= address]
                    for offset in unrun:
                        self._times[_Place(node.function, block.spot.plus(offset))] -= times
                    cost -= times * len(unrun)
                    times_to_its_end -= times * bool(unrun)
                self._ends_run[runs.node].append((runs.block, times_to_its_end))
            self._inclusive[runs.node] += cost
        for function, by_block in by_function.items():
            for number, times in by_block.items():
                for offset in blocks[number].translation.starts():
                    self._times[_Place(function, blocks[number].spot.plus(offset))] += times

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
            if isinstance(number_or_call := pending.pop(), _Place):
                in_progress.remove(number_or_call)
                continue
            node = nodes[number_or_call]
            is_shown = self._shows_tail_calls or not node.by_jump or self._is_hidden(node)
            if node.parent and is_shown and (call := self._call_into(node)) not in in_progress:
                beneath[call] += self._inclusive[number_or_call]
                in_progress.add(call)
                pending.append(call)
            for block, times in self._ends_run[number_or_call]:
                if (last := _Place(node.function, self._last[block])) in in_progress:
                    beneath[last] -= times
            pending += children[number_or_call]
        return beneath
