"""Rewrites a capture: each stack copy becomes a call chain, and all else stays as it is."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from unspool.profile.model import Sample
from unspool.profile.stacks import Pieces
from unspool.sources.sysprof.capture import Capture
from unspool.sources.sysprof.stream import TYPE_AT, Type

LONGEST_CHAIN = 257  # as Sysprof's readers have come to expect
_SAMPLE_SIZE = 32  # before its addresses


class Passed(NamedTuple):
    """What became of one sample."""

    pid: int
    frames: int | None  # None: it was dropped
    unwound: Sample | None  # None for a chain that was one already


class Filter:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        prefix = capture.stream.prefix
        self._address, self._length = Struct(prefix + "Q"), Struct(prefix + "H")
        self._pid, self._rest = Struct(prefix + "4xi"), Struct(prefix + "B7xH2xi")
        self._backward_addresses = Pieces()  # by step

    def _chain(self, stack: int) -> bytes:
        """A stack is joined outermost first, so reversing its bytes puts all of them in order."""
        stacks, known = self._capture.profile.stacks, self._backward_addresses
        try:
            backward, _ = stacks.joined(stack, known)
            return backward[: -8 * LONGEST_CHAIN - 1 : -1]
        except IndexError:
            steps = map(self._capture.walker.step, range(len(known), max(stacks.steps(stack)) + 1))
            known.extend(self._address.pack(step.address)[::-1] for step in steps)
            return self._chain(stack)

    def _unwind(self, frame: bytes) -> tuple[bytes, Passed]:
        (pid,) = self._pid.unpack_from(frame)
        if not (sample := self._capture.reader.from_copy(frame)):
            return b"", Passed(pid, None, None)
        chain = self._chain(sample.stack)
        length, count = self._length.pack(_SAMPLE_SIZE + len(chain)), len(chain) // 8
        rest = self._rest.pack(Type.SAMPLE, count, sample.tid)
        return length + frame[2:TYPE_AT] + rest + chain, Passed(pid, count, sample)

    def pieces(self) -> Iterator[tuple[bytes, list[Passed]]]:
        """The output after its header, as soon as there is some."""
        for frames in self._capture.frames():
            output, samples = [], []
            for frame in frames:
                if (kind := frame[TYPE_AT]) == Type.STACK_USER:
                    frame, passed = self._unwind(frame)
                    samples.append(passed)
                elif kind == Type.SAMPLE and len(frame) >= _SAMPLE_SIZE:
                    (count,) = self._length.unpack_from(frame, 24)
                    samples.append(Passed(self._pid.unpack_from(frame)[0], count, None))
                else:
                    self._capture.sideband.take(frame)
                output.append(frame)
            yield b"".join(output), samples
