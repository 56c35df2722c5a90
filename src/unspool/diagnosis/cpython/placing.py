"""Puts each evaluation's frames just inside the native frame that runs them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from unspool.diagnosis.cpython import EVALUATION_LOOP
from unspool.diagnosis.cpython.memory import Broken
from unspool.diagnosis.cpython.objects import Objects, Source
from unspool.diagnosis.cpython.states import Chain
from unspool.diagnosis.process import Process
from unspool.frames import End, Frame, Kind, Method
from unspool.memo import Memo
from unspool.stacks import Stack
from unspool.threads.space import Walk

_NO_FRAME = Frame(0, Kind.CALL, Method.CONTEXT)


class Named(NamedTuple):
    """An Evaluation, with names."""

    sources: list[Source]
    anchor: int | None


class NamedChain(NamedTuple):
    evaluations: list[Named]
    end: End | None


def named(chain: Chain, objects: Objects) -> NamedChain:
    """As far as its code objects are sound."""
    evaluations = []
    try:
        for evaluation in chain.evaluations:
            evaluations.append(Named(sources := [], evaluation.anchor))
            for position in evaluation.positions:
                if source := objects.source_of(position):
                    sources.append(source)
    except Broken as broken:
        return NamedChain(evaluations, broken.reason)
    return NamedChain(evaluations, chain.end)


class Span(NamedTuple):
    """The stack memory of a real frame of the interpreter."""

    start: int
    end: int
    number: int  # in Stack.frames


class NativeFrames:
    """Those of one thread. `module` is the interpreter's."""

    def __init__(self, process: Process, module: str, stack: Stack) -> None:
        self.stack, self._frames, self._module = stack, stack.frames, module
        self.is_in_interpreter = any(frame.module == module for frame in stack.frames[:1])
        walk: Walk = stack.snapshot._walk if stack.snapshot else Walk([], stack.end, [], [])
        self._sps = sps = walk.stack_pointers
        self._by_sp = sorted(
            range(len(sps)), key=sps.__getitem__
        )  # a handler may have its own stack
        self._sorted_sps = sorted(sps)
        sizes = map(len, map(process.space.unwinder.frames_of.__getitem__, walk.steps))
        self._counts = list(accumulate(sizes))  # of the frames up to each real one
        self.extent = range(min(sps, default=0), max(sps, default=0))

    def _span(self, step: int) -> Span | None:
        """A frame reaches from its own stack pointer to its caller's."""
        number, sps = self._counts[step] - 1, self._sps
        if step + 1 == len(sps) or self._frames[number].module != self._module:
            return None
        return Span(sps[step], sps[step + 1], number) if sps[step] < sps[step + 1] else None

    @cached_property
    def reach(self) -> int:
        """Where the interpreter's outermost frame ends; 0 if it has none."""
        spans = filter(None, map(self._span, reversed(self._by_sp)))
        return next((span.end for span in spans), 0)

    def span_at(self, anchor: int | None) -> Span | None:
        """Of the frame whose local variables include the anchor."""
        if anchor is None or not (index := bisect_right(self._sorted_sps, anchor)):
            return None
        span = self._span(self._by_sp[index - 1])
        return span if span and anchor < span.end else None

    def _numbers(self, evaluations: Sequence[Named]) -> list[int]:
        """Before which frame each goes. They stay in their order.

        One whose anchor is in no frame goes with the next that has a place. If none has, it goes
        to the next frame that is named as the evaluation loop, or else after all.
        """
        numbers, latest = list[int](), -1
        for index, evaluation in enumerate(evaluations):
            if (span := self.span_at(evaluation.anchor)) and span.number > latest:
                numbers += [latest := span.number] * (index + 1 - len(numbers))
        loops = self._loops_after(latest)
        return numbers + [next(loops, len(self._frames)) for _ in evaluations[len(numbers) :]]

    def _loops_after(self, number: int) -> Iterator[int]:
        frames = enumerate(self._frames[number + 1 :], number + 1)
        return (n for n, f in frames if f.function == EVALUATION_LOOP and f.kind is Kind.CALL)

    def placed(self, chains: Sequence[NamedChain]) -> dict[int, list[Source]]:
        """The Python frames that go before each native one, by its number."""
        inside: dict[int, list[Source]] = {}
        for chain in sorted(chains, key=_first_anchor):
            numbers = self._numbers(chain.evaluations)
            for number, evaluation in zip(numbers, chain.evaluations, strict=True):
                inside.setdefault(number, []).extend(evaluation.sources)
        return inside

    def lacks_frames(self, inside: Mapping[int, list[Source]]) -> bool:
        """Whether the evaluation loop has a frame further out than all that are filled."""
        return next(self._loops_after(max(inside, default=-1)), None) is not None

    def merged(self, inside: Mapping[int, list[Source]]) -> tuple[Frame, ...]:
        python_frame = Memo(_python_frame).__getitem__
        frames, done, native = list[Frame](), 0, self._frames
        for number in sorted(inside):
            runner = native[min(number, len(native) - 1)] if native else _NO_FRAME
            frames += native[done:number]
            frames += (
                python_frame((source, runner.address, runner.method)) for source in inside[number]
            )
            done = number
        return (*frames, *native[done:])


def _first_anchor(chain: NamedChain) -> int:
    return next((each.anchor for each in chain.evaluations if each.anchor), 0)


def _python_frame(key: tuple[Source, int, Method]) -> Frame:
    """It has the address and the method of the frame that runs it."""
    (function, file, line), address, method = key
    return Frame(address, Kind.PYTHON, method, function, file=file, line=line)
