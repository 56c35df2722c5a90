"""The table per process of eu-stacktrace and eu-stackprof, in their words, which scripts read."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from unspool.frames import Method
from unspool.memo import Memo
from unspool.profile.model import Sample
from unspool.sources.recording import SampledRecording
from unspool.walk.site import Step

_SOURCES = ("none", "initial", "eh_frame", "dwarf", "ebl")  # from best to worst
_NONE, _INITIAL, _EH_FRAME, _DWARF, _FALLBACK = range(len(_SOURCES))
_SOURCE_OF = {
    Method.CONTEXT: _INITIAL,
    Method.CALLCHAIN: _NONE,
    Method.CFI: _EH_FRAME,
    Method.EXIDX: _EH_FRAME,
    Method.SIGNAL: _EH_FRAME,
}
_LOST_UP_TO = 2  # frames


@dataclass
class _Row:
    comm: str | None = None
    samples: int = 0
    lost: int = 0
    deepest: int = 0
    last: int = _NONE
    worst: int = _NONE

    def add(self, frames: int, count: int) -> None:
        self.samples += count
        self.lost += count * (frames <= _LOST_UP_TO)
        self.deepest = max(self.deepest, frames)


def _has_only_debug_frame(step: Step) -> bool:
    site = step.site
    if not (site and site.binary and site.place):
        return False
    return not next(site.binary.frames.tables()).span(site.place.lookup)


class ProcessTable:
    """`longest`: how many frames of a stack count."""

    def __init__(self, recording: SampledRecording, longest: int | None = None) -> None:
        self._recording, self._longest = recording, longest
        self._rows = defaultdict[int | None, _Row](_Row)
        self._counts = Counter[tuple[int | None, int]]()
        self._latest: dict[int | None, Sample] = {}
        self._methods = Memo[int, Method](lambda step: recording.walker.step(step).method)
        self._in_dwarf = Memo[int, bool](lambda n: _has_only_debug_frame(recording.walker.step(n)))

    def take(self, batch: list[Sample]) -> None:
        self._counts.update(map(attrgetter("pid", "stack"), batch))
        self._latest.update(zip(map(attrgetter("pid"), batch), batch, strict=True))

    def take_other(self, pid: int, frames: int) -> None:
        """A sample that was not unwound here."""
        self._rows[pid].add(frames, 1)

    def _sources(self, stack: int) -> list[int]:
        """Of each frame, innermost first. Which table found a frame is a fact of its callee."""
        steps = self._recording.profile.stacks.steps(stack)[: self._longest]
        return [
            _DWARF
            if method is Method.CFI and self._in_dwarf[steps[n - 1]]
            else _SOURCE_OF.get(method, _FALLBACK)
            for n, method in enumerate(map(self._methods.__getitem__, steps))
        ]

    def lines(self, title: str) -> Iterator[str]:
        rows, comms = self._rows, self._recording.tasks.comms
        for (pid, stack), count in self._counts.items():
            sources = self._sources(stack)
            rows[pid].add(len(sources), count)
            rows[pid].worst = max([rows[pid].worst, *sources])
        for pid, sample in self._latest.items():
            rows[pid].comm, rows[pid].last = sample.comm, [_NONE, *self._sources(sample.stack)][-1]
        yield f"=== {title} ==="
        for pid, row in sorted({-1 if p is None else p: r for p, r in rows.items()}.items()):
            yield (
                f"{pid} {comms.get(pid) or row.comm or '<unknown>'} -- max {row.deepest} frames, "
                f"received {row.samples} samples, "
                f"lost {row.lost} samples ({row.lost / row.samples:.1%}) "
                f"(last {_SOURCES[row.last]}, worst {_SOURCES[row.worst]})"
            )
        samples, lost = sum(r.samples for r in rows.values()), sum(r.lost for r in rows.values())
        yield "==="
        yield (
            f"TOTAL -- received {samples} samples, lost {lost} samples, "
            f"loaded {len(rows)} processes"
        )
