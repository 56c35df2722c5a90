"""From the tracker's tree to samples and frames."""

from bisect import bisect_left
from collections import Counter, defaultdict
from functools import partial

from unspool.frames import End, Frame, Kind, Method
from unspool.memo import Memo
from unspool.profile.counts import Counts
from unspool.profile.model import CALLS, INSTRUCTIONS, Sample
from unspool.profile.stacks import StackTree
from unspool.symbolize.lines import NOWHERE, Sources
from unspool.trace.blocks import Code
from unspool.trace.counting import Counting
from unspool.trace.reports import CallPath, StackEntry
from unspool.trace.tracker import Exit, Thread, Tracker, Trait
from unspool.trace.translation import Block, Spot

_TRAMPOLINE = int(Trait.TRAMPOLINE)  # an enum's own `&` is slow


class Results:
    """A step is a line of a function, at the address of its first instruction to run; or a call."""

    def __init__(self, code: Code, tracker: Tracker, keeps_stubs: bool, tail_calls: bool) -> None:
        self._code, self._tracker = code, tracker
        self._keeps_stubs, self._shows_tail_calls = keeps_stubs, tail_calls
        self.stacks, self.steps = StackTree(), list[tuple[Frame, ...]]()
        self._numbers: dict[tuple[int, Sources | Spot], int] = {}
        self._known_sources: dict[Spot, Sources] = {}
        # By function, and then by block: one may run as a part of another function than its own.
        self._shares = Memo[int, Memo[int, dict[int, int]]](
            lambda function: Memo(partial(self._share_out, function))
        )

    def _sources(self, block: Block, offset: int) -> Sources:
        file = block.spot.file
        if not (self._code.lines and file and file.has_lines):
            return NOWHERE
        if (spot := block.spot.plus(offset)) not in self._known_sources:
            self._known_sources[spot] = file.binary.names.sources_at(spot.address)
        return self._known_sources[spot]

    def _frames(self, number: int, block: Block, offset: int, sources: Sources) -> list[Frame]:
        function, place = self._code.functions[number], block.spot.plus(offset)
        start = function.start
        if place.file is not start.file:  # it has jumped into the middle of something else
            place, sources = start, NOWHERE
        file, into = place.file, place.address - start.address
        *inlined, real = sources
        frame = Frame(
            block.address + offset,
            Kind.SIGNAL if function.traits & _TRAMPOLINE else Kind.CALL,
            Method.CONTEXT,
            function=function.name,
            function_offset=into if into >= 0 else None,
            file=real.file,
            line=real.line,
            module=file.path if file else "//anon",
            build_id=file.binary.elf.build_id if file else None,
            module_address=place.address if file else None,
            function_address=start.address,
        )
        if not inlined:
            return [frame]
        bare = frame._replace(kind=Kind.INLINE, function_offset=None, function_address=None)
        return [*(bare._replace(**source._asdict()) for source in inlined), frame]

    def _step(self, function: int, block: Block, offset: int, is_call: bool = False) -> int:
        sources = self._sources(block, offset - is_call)
        key = function, block.end_spot if is_call else sources
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = len(self.steps)
            self.steps.append(tuple(self._frames(function, block, offset, sources)))
        return number

    def _share_out(self, function: int, number: int, skipped: int = 0) -> dict[int, int]:
        """How many of a block's instructions each step has, after some bytes."""
        block = self._code.blocks[number]
        starts, file = block.translation.starts(), block.spot.file
        del starts[: bisect_left(starts, skipped)]
        if not (self._code.lines and file and file.has_dwarf):
            return {self._step(function, block, 0): len(starts)}
        return Counter(self._step(function, block, at) for at in starts)

    def samples(self, comm: str) -> list[Sample]:
        nodes = self._tracker.nodes()
        above, calls = self._stacks_and_calls(nodes)
        events = {INSTRUCTIONS: self._instructions(nodes, above), CALLS: calls}
        return [
            Sample(None, None, comm, None, None, event, weight, stack)
            for event, weights in events.items()
            for stack, weight in weights.items()
            if weight
        ]

    def instruction_counts(self) -> Counts:
        return Counting(self._code, self._tracker, self._is_hidden, self._shows_tail_calls).counts()

    def _is_hidden(self, node: CallPath) -> bool:
        return self._code.functions[node.function].is_stub and not self._keeps_stubs

    def _stacks_and_calls(self, nodes: list[CallPath]) -> tuple[list[int], dict[int, int]]:
        """By node, the stack of its callers; and by stack, the calls that made it."""
        above, extend = [self.stacks.add([], End.OUTERMOST)] * len(nodes), self.stacks.extend
        calls = defaultdict[int, int](int)
        for n, node in enumerate(nodes):
            if node.by_jump and not self._shows_tail_calls:
                above[n] = above[node.parent]
            elif node.parent:
                caller, call = nodes[node.parent].function, self._code.blocks[node.origin]
                step = self._step(caller, call, call.end - call.address, is_call=True)
                above[n] = extend(above[node.parent], step)
            if node.calls and not self._is_hidden(node):
                step = self._step(node.function, self._code.blocks[node.entry], 0)
                calls[extend(above[n], step)] += node.calls
        return above, calls

    def _instructions(self, nodes: list[CallPath], above: list[int]) -> dict[int, int]:
        """By stack."""
        blocks, extend, cuts = self._code.blocks, self.stacks.extend, self._tracker.cuts
        hidden, counts = list(map(self._is_hidden, nodes)), defaultdict[int, int](int)
        for runs in self._tracker.cells():
            node, callers = nodes[runs.node], above[runs.node]
            if hidden[runs.node]:  # its cost is that of the call
                call, size = blocks[node.origin], len(blocks[runs.block].translation.sizes)
                step = self._step(nodes[node.parent].function, call, call.ending.at)
                counts[extend(above[node.parent], step)] += runs.times * size
                continue
            for step, count in self._shares[node.function][runs.block].items():
                counts[extend(callers, step)] += runs.times * count
            for address, times in cuts[runs.cell].items() if runs.cell in cuts else ():
                run = address - blocks[runs.block].address
                for step, count in self._share_out(node.function, runs.block, run).items():
                    counts[extend(callers, step)] -= times * count
        return counts

    def stack(self, thread: Thread) -> list[Frame]:
        """Innermost first, from the system call or else the start of the block that ran last."""
        frames: list[Frame] = []
        known = Memo(self._waiting_frames)
        for entry in self._tracker.stack(thread):
            frames += known[entry] if frames else self._running_frames(entry)
        return frames

    def _running_frames(self, entry: StackEntry) -> list[Frame]:
        block = self._code.blocks[entry.block]
        code = block.translation
        at = code.starts()[-1] if code.ends_in_system_call(self._code.arch) else 0
        return self._frames(entry.function, block, at, self._sources(block, at))

    def _waiting_frames(self, entry: StackEntry) -> list[Frame]:
        block, traits = self._code.blocks[entry.block], self._code.functions[entry.function].traits
        if entry.has_left and traits & (Trait.STUB | Trait.BINDER):
            return []
        jumped = entry.has_left and block.ending.exit is not Exit.RETURN  # or a signal has come
        if jumped and not self._shows_tail_calls:
            return []
        size = block.end - block.address
        *inlined, real = self._frames(entry.function, block, size, self._sources(block, size - 1))
        return [*inlined, real._replace(kind=Kind.TAIL_CALL) if jumped else real]
