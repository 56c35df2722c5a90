"""Chooses which of the recorded snapshots to score."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..corpus import Case, Snapshot, Truth

InputKind = Literal["perf", "core", "callchain", "sysprof"]
INPUT_KINDS: tuple[InputKind, ...] = ("perf", "core", "callchain", "sysprof")

_LIBRARY_VISITS = 2
_TRAMPOLINE_SIZE = 16


@dataclass(frozen=True, eq=False)
class Sample:
    case: Case
    number: int  # among the case's snapshots
    pid: int

    @property
    def truth(self) -> Truth:
        return self.case.records[self.number].truth

    @property
    def time_ns(self) -> int:
        return self.pid * 10**9 + (self.number + 1) * 1000

    @property
    def label(self) -> str:
        return f"{self.case.name}.{self.number}"

    @property
    def needs_anonymous_code(self) -> bool:
        """Whether it lies in or under a signal trampoline that no file holds."""
        frames, trampolines = self.truth
        return not all(self.case.module_at(frames[n]) for n in (0, *trampolines))


def _thinned(cases: list[Case]) -> Iterator[Sample]:
    """Keeps a library pc only twice, so that the C library does not swamp the programs."""
    visits: Counter[tuple[str, int]] = Counter()
    for pid, case in enumerate(cases, 1001):
        truths = [record.truth for record in case.records]
        trampolines = {truth.frames[n] for truth in truths for n in truth.trampolines}
        for number, truth in enumerate(truths):
            pc = truth.frames[0]
            module = case.module_at(pc)
            signal = truth.trampolines or any(0 <= pc - t < _TRAMPOLINE_SIZE for t in trampolines)
            if module and module.path != case.program and not signal:
                place = (module.path, pc - module.bias)
                visits[place] += 1
                if visits[place] > _LIBRARY_VISITS:
                    continue
            yield Sample(case, number, pid)


def choose(
    cases: list[Case], kind: InputKind = "perf", count: int | None = None, seed: int = 0
) -> list[Sample]:
    """The samples for one kind of input, in recorded order; the same at every level."""
    samples = [s for s in _thinned(cases) if kind == "core" or not s.needs_anonymous_code]
    if count is None or count >= len(samples):
        return samples
    return [samples[n] for n in sorted(random.Random(seed).sample(range(len(samples)), count))]


def replay(samples: list[Sample]) -> Iterator[tuple[Sample, Snapshot]]:
    """Use each snapshot before asking for the next."""
    case, last, snapshots = None, 0, iter(list[Snapshot]())
    for sample in samples:
        if sample.case is not case or sample.number <= last:
            case, snapshots = sample.case, sample.case.snapshots()
        last = sample.number
        yield sample, next(s for s in snapshots if s.number == sample.number)
