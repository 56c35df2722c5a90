"""What a function costs: as a whole, in each of its lines, and at each of its instructions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from unspool.annotation.code import Code, Listing
from unspool.frames import Frame, Kind, printable
from unspool.modules.analysed import AnalysedBinary
from unspool.profile.counts import Body, Count
from unspool.profile.model import Profile
from unspool.profile.places import Costs, K, SourceLine, costs_by, order_of_line
from unspool.profile.totals import Function


class Cost(NamedTuple):
    own: int
    total: int
    times: int | None = None  # that an instruction ran, in a trace
    recurs: bool = False  # a trace has put what this call led to under an earlier call


NO_COST = Cost(0, 0)


class LineCost(NamedTuple):
    line: SourceLine
    cost: Cost
    binary: AnalysedBinary | None  # that names its file


@dataclass
class Part:
    """The function's instructions in one body: its own, or one that it was inlined into."""

    listing: Listing
    is_inlined: bool
    cost: Cost  # `own` has the inlined code too
    costs: dict[int, Cost] | None  # by index in the listing; None if a trace tells only lines
    shown: list[int]  # the indexes of its instructions


@dataclass
class Annotation:
    function: Function
    cost: Cost
    lines: list[LineCost]  # the dearest first, with those of what is inlined into it
    parts: list[Part]
    unlisted: dict[int, Cost]  # by address, where there is no code to list
    unplaced: int  # of its total: in tail calls that more than one instruction could have made


class _Instruction(NamedTuple):
    body: Body | None
    row: int | None  # its index in the body's listing; with no body, the frame's address


class Annotator:
    """Of one event of a profile that has been read."""

    def __init__(self, profile: Profile, code: Code, event: str, by_period: bool) -> None:
        self._profile, self._code, self._event, self._by_period = profile, code, event, by_period
        self._functions = {
            step: tuple(map(Function.of, profile.frames_of(step))) for step in code.steps
        }
        self.functions = self._costs(lambda step: self._functions.get(step, ()))

    def starting_at(self, module: str, start: int) -> set[Function]:
        return {
            Function.of(frame)
            for step in self._functions
            for frame in self._profile.frames_of(step)
            if frame.function_address == start and frame.module_name == module
        }

    def _costs(self, keys_of: Callable[[int], Iterable[K]]) -> Costs[K]:
        return costs_by(self._profile, keys_of, self._by_period)[self._event]

    def annotation(self, function: Function) -> Annotation:
        depths = {
            step: [depth for depth, each in enumerate(functions) if each == function]
            for step, functions in self._functions.items()
            if function in functions
        }
        places = {
            step: [self._instruction(step, depth) for depth in found]
            for step, found in depths.items()
        }
        at = self._costs(lambda step: places.get(step, ()))
        bodies = self._costs(lambda step: [place.body for place in places.get(step, ())])
        parts = [
            self._part(function, body, _cost(bodies, body), at, depths)
            for body in bodies.dearest_first(lambda body: (body.module, body.start) if body else ())
            if body
        ]
        unlisted = {key.row: key for key in at.total if not key.body and key.row}
        return Annotation(
            function=function,
            cost=_cost(self.functions, function),
            lines=self._lines(depths),
            parts=parts,
            unlisted={
                address: _cost(at, unlisted[address])
                for address in sorted(() if self._profile.exact else unlisted)
            },
            unplaced=sum(n for key, n in at.total.items() if key.body and key.row is None),
        )

    def _instruction(self, step: int, depth: int) -> _Instruction:
        position, frame = self._code.positions[step][depth], self._profile.frames_of(step)[depth]
        if position and self._code.listing[position.body]:
            index = 0 if self._profile.exact else self._code.index_of(step, depth)
            return _Instruction(position.body, index)
        return _Instruction(None, None if frame.kind is Kind.TAIL_CALL else frame.address)

    def _lines(self, depths: dict[int, list[int]]) -> list[LineCost]:
        binaries: dict[SourceLine, AnalysedBinary | None] = {}

        def lines_of(step: int) -> Iterator[SourceLine]:
            """The function's own, and those of what is inlined into it."""
            frames = self._profile.frames_of(step)[: depths[step][-1] + 1]
            for depth, frame in enumerate(frames):
                if frame.kind is Kind.TAIL_CALL:
                    if depth not in depths[step]:
                        continue
                    frame = self._at_its_jump(frame, self._instruction(step, depth))
                binaries[line := SourceLine.of(frame)] = self._code.binary_of(frame)
                yield line

        costs = self._costs(lambda step: lines_of(step) if step in depths else ())
        known = [line for line in costs.dearest_first(order_of_line) if line.file]
        return [LineCost(line, _cost(costs, line), binaries[line]) for line in known]

    def _at_its_jump(self, frame: Frame, jump: _Instruction) -> Frame:
        """The walk gives a tail call's frame no line."""
        if not jump.body or jump.row is None or not (listing := self._code.listing[jump.body]):
            return frame
        source = listing.sources[jump.row][-1]
        return frame._replace(file=source.file, line=source.line)

    def _part(
        self,
        function: Function,
        body: Body,
        cost: Cost,
        at: Costs[_Instruction],
        steps: Iterable[int],
    ) -> Part:
        listing = self._code.listing[body]
        assert listing
        frames = (
            frame
            for step in steps
            for frame, position in zip(
                self._profile.frames_of(step), self._code.positions[step], strict=True
            )
            if position and position.body == body and Function.of(frame) == function
        )
        is_inlined = all(frame.kind is Kind.INLINE for frame in frames)
        shown = [
            index
            for index, sources in enumerate(listing.sources)
            if not is_inlined or any(printable(s.function or "") == function.label for s in sources)
        ]
        costs: dict[int, Cost] | None
        if self._profile.exact:
            costs = _counted(listing, self._code.counts.get(body), shown)
        else:
            placed = (key for key in at.total if key.body == body)
            costs = {key.row: _cost(at, key) for key in placed if key.row is not None}
        return Part(listing, is_inlined, cost, costs, sorted({*shown, *(costs or ())}))


def _cost(costs: Costs[K], key: K) -> Cost:
    return Cost(costs.own[key], costs.total[key])


def _counted(
    listing: Listing, counts: dict[int, Count] | None, shown: list[int]
) -> dict[int, Cost] | None:
    if counts is None:
        return None
    found = ((index, counts.get(listing.lines[index].address)) for index in shown)
    return {
        index: Cost(count.own, count.total, count.times, count.recursions > 0)
        for index, count in found
        if count
    }
