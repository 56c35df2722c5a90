"""The machine code of a profile's functions, and the instruction at which each frame stands."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from typing import NamedTuple

from unspool.analysis.listing import Line, branch_before
from unspool.annotation.instructions import function_listing
from unspool.annotation.uses import Uses, uses_of
from unspool.arch.instruction import Flow
from unspool.frames import Frame, Kind, Method, printable
from unspool.memo import Memo
from unspool.modules.analysed import AnalysedBinary
from unspool.profile.counts import Body
from unspool.profile.model import Profile
from unspool.rule import Place
from unspool.symbolize.lines import NOWHERE, Sources
from unspool.symbolize.names import Function

BinaryOf = Callable[[str, str | None], AnalysedBinary | None]  # by module and build-id


class Listing:
    """A body's instructions. `sampled` are addresses that are known to start one."""

    def __init__(
        self, binary: AnalysedBinary, body: Body, sampled: Collection[int], with_sources: bool
    ) -> None:
        self.binary, self.body, self._with_sources = binary, body, with_sources
        self.lines: list[Line] = function_listing(binary, body.start, sampled)
        self._addresses = [line.address for line in self.lines]

    @cached_property
    def function(self) -> Function:
        return self.binary.names.function_at(Place(self.body.start, interrupted=True))

    @property
    def label(self) -> str:
        """As that of a frame in it."""
        module_name = self.body.module.rpartition("/")[2]
        return printable(self.function.name or f"{module_name}+{self.body.start:#x}")

    def index_of(self, address: int) -> int | None:
        """Of the instruction that holds this byte."""
        index = bisect_right(self._addresses, address) - 1
        is_held = index >= 0 and address < self._addresses[index] + len(self.lines[index].code)
        return index if is_held else None

    def call_at(self, address: int) -> int | None:
        """The index of the call that ends with this byte, which may be its delay slot's."""
        index = self.index_of(address)
        return (
            index - 1 if index and branch_before(self.binary.decoder, self.lines, index) else index
        )

    def jump_to(self, callee: str) -> int | None:
        """The index of the tail call to a function, unless several instructions could be it."""
        found = [
            index
            for index, line in self._leaving
            if line.target and line.target.partition("@")[0] == callee.partition("@")[0]
        ]
        found = found or [index for index, _ in self._leaving]
        return found[0] if len(found) == 1 else None

    @cached_property
    def _leaving(self) -> list[tuple[int, Line]]:
        jumps = ((n, line) for n, line in enumerate(self.lines) if line.flow is Flow.JUMP)
        return [(n, line) for n, line in jumps if line.target]

    @cached_property
    def sources(self) -> list[Sources]:
        """What each instruction was compiled from."""
        names, found = self.binary.names, [NOWHERE] * len(self.lines)
        if not (self._with_sources and names.has_sources):
            return found
        holds_until, sources = 0, NOWHERE
        for index, line in enumerate(self.lines):
            if line.address >= holds_until:
                end = self._addresses[-1] + 1
                stretch, sources = next(names.sources_between(line.address, end))
                holds_until = stretch.stop
            found[index] = NOWHERE if line.is_data else sources
        return found

    @cached_property
    def uses(self) -> Uses:
        return uses_of(self.binary, self.lines)


class Position(NamedTuple):
    """Where a frame stands."""

    body: Body
    address: int | None  # of a byte of its instruction; None if it has left by a tail call
    is_interrupted: bool = False  # and so the address starts the instruction


class Code:
    """For a profile that has been read. Listings are made as they are asked for."""

    def __init__(self, profile: Profile, binary_of: BinaryOf, with_sources: bool = True) -> None:
        self._profile, self._with_sources = profile, with_sources
        self._binaries = Memo[tuple[str, str | None], AnalysedBinary | None](
            lambda file: binary_of(*file)
        )
        by_task = profile.tally.by_task(by_period=False).values()
        self._tree = profile.stacks.excerpt(array("I", {s for stacks in by_task for s in stacks}))
        self.steps = self._tree.steps  # those that some sample has
        self.counts = profile.instruction_counts()
        self.positions = Memo(self._positions)  # of each frame of a step
        self.listing = Memo(self._listing)

    def binary_of(self, frame: Frame | Body) -> AnalysedBinary | None:
        return self._binaries[frame.module, frame.build_id] if frame.module else None

    def index_of(self, step: int, depth: int) -> int | None:
        """Which line of its body's listing the frame at this depth of a step stands at."""
        position = self.positions[step][depth]
        if not position or not (listing := self.listing[position.body]):
            return None
        if position.address is not None:
            find = listing.index_of if position.is_interrupted else listing.call_at
            return find(position.address)
        frames = self._profile.frames_of(step)
        if depth:
            return listing.jump_to(frames[depth - 1].label)
        callee = self._callees.get(step)
        return None if callee is None else listing.jump_to(self._frames(callee)[-1].label)

    def _frames(self, step: int) -> tuple[Frame, ...]:
        return self._profile.frames_of(step)

    def _positions(self, step: int) -> tuple[Position | None, ...]:
        frames = self._frames(step)
        running = self._running(step, frames[-1])
        return tuple(_left(frame) if frame.kind is Kind.TAIL_CALL else running for frame in frames)

    def _running(self, step: int, frame: Frame) -> Position | None:
        """A frame that calls has the return address, which is just past its instruction."""
        if frame.module is None or frame.module_address is None:
            return None
        is_interrupted = self._is_interrupted(step, frame)
        address, start = frame.module_address - (not is_interrupted), frame.function_address
        if start is None and (binary := self.binary_of(frame)):  # as in pprof
            start = binary.names.function_at(Place(address, interrupted=True)).start
        if start is None:
            return None
        return Position(Body(frame.module, frame.build_id, start), address, is_interrupted)

    def _is_interrupted(self, step: int, frame: Frame) -> bool:
        if frame.method is Method.CALLCHAIN and self._profile.summed:
            return step in self._innermost  # pprof does not say how its frames were found
        return frame.method in (Method.CONTEXT, Method.SIGNAL) or frame.kind is Kind.SIGNAL

    @cached_property
    def _innermost(self) -> set[int]:
        """The steps in which some stack leaves user space, or ends."""
        tree, found = self._tree, set[int]()
        for node in tree.stacks:
            while tree.back[node]:
                step = tree.steps[tree.values[node]]
                if self._frames(step)[-1].kind is not Kind.KERNEL:
                    found.add(step)
                    break
                node -= tree.back[node]
        return found

    @cached_property
    def _callees(self) -> dict[int, int]:
        """A step beneath each. Beneath one with tail calls, all are in the same function."""
        back, values, steps = self._tree.back, self._tree.values, self._tree.steps
        return {
            steps[values[node - distance]]: steps[values[node]]
            for node, distance in enumerate(back)
            if distance and back[node - distance]
        }

    @cached_property
    def _sampled(self) -> defaultdict[Body, set[int]]:
        """A trace's stacks have only an address for each line, and its counts have all."""
        found = defaultdict[Body, set[int]](set)
        for body, by_address in self.counts.items():
            found[body].update(by_address)
        for step in () if self._profile.exact else self.steps:
            position = self.positions[step][-1]
            if position and position.is_interrupted and position.address is not None:
                found[position.body].add(position.address)
        return found

    def _listing(self, body: Body) -> Listing | None:
        binary = self.binary_of(body)
        if not binary or not binary.is_code(body.start):
            return None
        listing = Listing(binary, body, self._sampled[body], self._with_sources)
        return listing if listing.lines else None


def _left(frame: Frame) -> Position | None:
    if frame.module is None or frame.function_address is None:
        return None
    return Position(Body(frame.module, frame.build_id, frame.function_address), None)
