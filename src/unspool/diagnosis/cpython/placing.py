"""Puts each evaluation's frames just inside the native frame that runs them."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from unspool.diagnosis.cpython import EVALUATION_LOOP
from unspool.diagnosis.cpython.memory import Broken
from unspool.diagnosis.cpython.objects import Objects, Source
from unspool.diagnosis.cpython.states import Chain
from unspool.diagnosis.process import Process
from unspool.frames import End, Frame, Kind, Method
from unspool.memo import Memo
from unspool.stacks import Stack

_START = attrgetter("start")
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

    def __init__(self, stack: Stack, module: str, spans: list[Span]) -> None:
        self.stack, self._frames = stack, stack.frames
        self.spans = spans
        self.is_in_interpreter = any(frame.module == module for frame in stack.frames[:1])

    def span_at(self, anchor: int | None) -> Span | None:
        """Of the frame whose local variables include the anchor."""
        if anchor is None or not (index := bisect_right(self.spans, anchor, key=_START)):
            return None
        span = self.spans[index - 1]
        return span if anchor < span.end else None

    def _numbers(self, evaluations: Sequence[Named]) -> list[int]:
        """Before which frame each goes. They stay in their order.

        One whose anchor is in no frame goes with the next that has a place. If none has, it goes
        to the next frame that is named as the evaluation loop, or else after all.
        """
        numbers, latest = list[int](), -1
        for index, evaluation in enumerate(evaluations):
            if (span := self.span_at(evaluation.anchor)) and span.number > latest:
                numbers += [latest := span.number] * (index + 1 - len(numbers))
        loops = (n for n in self._loops if n > latest)
        return numbers + [next(loops, len(self._frames)) for _ in evaluations[len(numbers) :]]

    @cached_property
    def _loops(self) -> list[int]:
        frames = enumerate(self._frames)
        return [n for n, f in frames if f.function == EVALUATION_LOOP and f.kind is Kind.CALL]

    def lacks_frames(self, chains: Sequence[NamedChain]) -> bool:
        """Whether the evaluation loop has a frame further out than all that the chains fill."""
        filled = (number for chain in chains for number in self._numbers(chain.evaluations))
        return max(self._loops, default=-1) > max(filled, default=-1)

    def merged(self, chains: Sequence[NamedChain]) -> tuple[Frame, ...]:
        inside: dict[int, list[Source]] = {}
        for chain in sorted(chains, key=_first_anchor):
            numbers = self._numbers(chain.evaluations)
            for number, evaluation in zip(numbers, chain.evaluations, strict=True):
                inside.setdefault(number, []).extend(evaluation.sources)
        frames, done, native = list[Frame](), 0, self._frames
        for number in sorted(inside):
            runner = native[min(number, len(native) - 1)] if native else _NO_FRAME
            frames += native[done:number]
            frames += _python_frames(inside[number], runner)
            done = number
        return (*frames, *native[done:])


def _first_anchor(chain: NamedChain) -> int:
    return next((each.anchor for each in chain.evaluations if each.anchor), 0)


def _python_frames(sources: list[Source], runner: Frame) -> Iterator[Frame]:
    def frame(source: Source) -> Frame:
        function, file, line = source
        return Frame(runner.address, Kind.PYTHON, runner.method, function, file=file, line=line)

    return map(Memo(frame).__getitem__, sources)


class Measurer:
    """Finds where a thread's frames lie, by a second walk. `module` is the interpreter's."""

    def __init__(self, process: Process, module: str) -> None:
        self._process, self._module = process, module
        self._from_sp: dict[tuple[tuple[Frame, ...], tuple[int, ...]], list[Span]] = {}

    def frames_of(self, stack: Stack, chains: Sequence[NamedChain] = ()) -> NativeFrames:
        """A pool's threads share one walk: the same frames, with anchors at the same distances."""
        registers = stack.snapshot.registers if stack.snapshot else {}
        sp = registers.get(self._process.arch.abi.stack_pointer, 0)
        anchors = tuple(e.anchor - sp for chain in chains for e in chain.evaluations if e.anchor)
        if (known := self._from_sp.get((stack.frames, anchors))) is not None:
            return NativeFrames(stack, self._module, _shifted(known, sp))
        spans = sorted(_spans(self._process, stack, self._module))
        if anchors:
            self._from_sp[stack.frames, anchors] = _shifted(spans, -sp)
        return NativeFrames(stack, self._module, spans)


def _shifted(spans: list[Span], by: int) -> list[Span]:
    return [Span(span.start + by, span.end + by, span.number) for span in spans]


def _spans(process: Process, stack: Stack, module: str) -> Iterator[Span]:
    """A frame reaches from its own stack pointer to its caller's."""
    if not stack.snapshot or all(frame.module != module for frame in stack.frames):
        return
    space, slot, number = process.space, process.arch.sp, -1
    walk = space.walk(stack.snapshot.registers, len(stack.frames), keep=True)
    for step, (own, callers) in zip(walk.steps, pairwise(walk.registers), strict=False):
        frames = space.unwinder.frames_of[step]
        number += len(frames)
        if stack.frames[number : number + 1] != frames[-1:]:
            return  # the thread runs, and has changed what lies beyond the copy of its stack
        if frames[-1].module == module and slot in own and own[slot] < callers.get(slot, 0):
            yield Span(own[slot], callers[slot], number)
