"""From the tracker's tree to samples and frames."""

from collections import Counter

from unspool.frames import End, Frame, Kind, Method
from unspool.memo import Memo
from unspool.profile.model import CALLS, INSTRUCTIONS, Sample
from unspool.profile.stacks import StackTree
from unspool.symbolize.lines import NOWHERE, Sources
from unspool.trace.blocks import Code
from unspool.trace.tracker import Exit, Thread, Tracker, Trait
from unspool.trace.translation import Block, Spot


class Results:
    """A step is a line of a function, at the address of its first instruction to run; or a call."""

    def __init__(self, code: Code, tracker: Tracker, keeps_stubs: bool, tail_calls: bool) -> None:
        self._code, self._tracker, self._lines = code, tracker, code.lines
        self._hidden = 0 if keeps_stubs else Trait.STUB
        self._shows_tail_calls = tail_calls
        self.stacks, self.steps = StackTree(), list[tuple[Frame, ...]]()
        self._numbers: dict[tuple[int, Sources | Spot], int] = {}
        self._sources = Memo(self._sources_at)
        self._pieces = Memo(self._pieces_of)

    def _sources_at(self, spot: Spot) -> Sources:
        return (
            spot.file.binary.names.sources_at(spot.address)
            if self._lines and spot.file
            else NOWHERE
        )

    def _frames(
        self, function: int, block: Block, offset: int, sources: Sources
    ) -> tuple[Frame, ...]:
        start, name, traits = self._code.functions[function]
        address, (file, own) = block.translation.address + offset, block.spot.plus(offset)
        if file is not start.file:  # it has jumped into the middle of something else
            (file, own), sources = start, NOWHERE
        frame = Frame(address, Kind.INLINE, Method.CONTEXT, module=file.path if file else "//anon")
        if file:
            frame = frame._replace(build_id=file.binary.elf.build_id, module_address=own)
        *inlined, real = (frame._replace(function=s, file=f, line=n) for s, f, n in sources)
        return *inlined, real._replace(
            kind=Kind.SIGNAL if traits & Trait.TRAMPOLINE else Kind.CALL,
            function=name,
            function_offset=own - start.address if own >= start.address else None,
            function_address=start.address,
        )

    def _step(self, function: int, block: Block, offset: int, is_call: bool = False) -> int:
        sources = self._sources[block.spot.plus(offset - is_call)]
        key = function, block.end if is_call else sources
        if key not in self._numbers:
            self._numbers[key] = len(self.steps)
            self.steps.append(self._frames(function, block, offset, sources))
        return self._numbers[key]

    def _call(self, function: int, number: int) -> int:
        block = self._code.blocks[number]
        return self._step(function, block, sum(block.translation.sizes), is_call=True)

    def _steps_from(self, function: int, number: int, address: int) -> Counter[int]:
        block = self._code.blocks[number]
        first, starts = address - block.translation.address, block.translation.starts()
        file = block.spot.file
        if not (self._lines and file and file.binary.debug.has(".debug_info")):
            return Counter({self._step(function, block, 0): sum(at >= first for at in starts)})
        return Counter(self._step(function, block, at) for at in starts if at >= first)

    def _pieces_of(self, key: tuple[int, int]) -> list[tuple[int, int]]:
        """How many of a block's instructions each step has."""
        return list(self._steps_from(*key, 0).items())

    def samples(self, comm: str) -> list[Sample]:
        nodes, functions, extend = self._tracker.nodes(), self._code.functions, self.stacks.extend
        above = [self.stacks.add([], End.OUTERMOST)] * len(nodes)  # the stack of a node's callers
        hidden = [functions[node[3]].traits & self._hidden for node in nodes]
        calls, instructions = Counter[int](), Counter[int]()
        replacing_parent = set() if self._shows_tail_calls else self._tracker.entered_by_jumps()
        for n, (parent, origin, entry, function, count) in enumerate(nodes):
            if n in replacing_parent:
                above[n] = above[parent]
            elif parent:
                above[n] = extend(above[parent], self._call(nodes[parent][3], origin))
            if count and not hidden[n]:
                calls[extend(above[n], self._step(function, self._code.blocks[entry], 0))] += count
        cuts: dict[int, list[tuple[int, int]]] = {}
        for (cell, address), times in self._tracker.cuts.items():
            cuts.setdefault(cell, []).append((address, times))
        for cell, (n, block, runs) in enumerate(self._tracker.cells()):
            if not runs:
                continue
            if hidden[n]:  # its cost is that of the call
                parent, call = nodes[n][0], self._code.blocks[nodes[n][1]]
                step = self._step(nodes[parent][3], call, call.translation.starts()[-1])
                count = len(self._code.blocks[block].translation.sizes)
                instructions[extend(above[parent], step)] += runs * count
                continue
            function = nodes[n][3]
            for step, count in self._pieces[function, block]:
                instructions[extend(above[n], step)] += runs * count
            for address, times in cuts.get(cell, ()):
                for step, count in self._steps_from(function, block, address).items():
                    instructions[extend(above[n], step)] -= times * count
        return [
            Sample(None, None, comm, None, None, event, weight, stack)
            for event, weights in ((INSTRUCTIONS, instructions), (CALLS, calls))
            for stack, weight in weights.items()
            if weight
        ]

    def stack(self, thread: Thread) -> list[Frame]:
        """Innermost first, from the system call or else the start of the block that ran last."""
        frames: list[Frame] = []
        known = Memo(self._waiting_frames)
        for place in self._tracker.stack(thread):
            if frames:
                frames += known[place]
            else:
                block = self._code.blocks[place[1]]
                code = block.translation
                at = code.starts()[-1] if code.ends_in_system_call(self._code.arch) else 0
                frames += self._frames(place[0], block, at, self._sources[block.spot.plus(at)])
        return frames

    def _waiting_frames(self, place: tuple[int, int, bool]) -> tuple[Frame, ...]:
        function, number, has_left = place
        if has_left and self._code.functions[function].traits & (Trait.STUB | Trait.BINDER):
            return ()
        block = self._code.blocks[number]
        size = sum(block.translation.sizes)
        *inlined, real = self._frames(function, block, size, self._sources[block.end.plus(-1)])
        jumped = has_left and block.ending.exit is not Exit.RETURN  # or else a signal has come
        if jumped and not self._shows_tail_calls:
            return ()
        return *inlined, real._replace(kind=Kind.TAIL_CALL) if jumped else real
