"""One side of a comparison: an event's samples, summed for each stretch of the run."""

import logging
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from math import gcd, inf

from unspool.frames import printable
from unspool.memo import Memo
from unspool.profile import noise
from unspool.profile.model import CALLS, INSTRUCTIONS, OFF_CPU, Profile
from unspool.profile.totals import Path, Paths, Totals

log = logging.getLogger(__name__)


@dataclass
class Run:
    source: str
    parts: list[Totals]  # in the order of time; just one if that is unknown or the run is short
    samples: float  # how many independent ones it is worth at most: infinitely many if it is exact
    builds: dict[str | None, str | None]  # the build-ids of modules with code that has no name
    calls: Totals | None


def _one_sample(counts: list[int], are_periods: bool) -> int:
    """What a sample adds to a sum. Some tools add its period, and do not say so."""
    if (common := gcd(*counts)) >= 100_000:
        return common
    small = sorted(counts)[len(counts) // 4]  # most profiles have many stacks of one sample
    return max(small, 1) if are_periods or (len(counts) >= 20 and small >= 1000) else 1


class Samples:
    """Reads a profile, and keeps 12 bytes of each sample."""

    def __init__(self, profile: Profile, by_period: bool) -> None:
        self._profile, self._by_period = profile, by_period
        self._stacks = defaultdict[str, "array[int]"](lambda: array("I"))
        self._weights = defaultdict[str, "array[float]"](lambda: array("d"))
        for batch in profile.batches():
            weighted = profile.weighs_periods(by_period)
            for sample in batch:
                self._stacks[sample.event].append(sample.stack)
                self._weights[sample.event].append(sample.period if weighted else 1)
        self._paths = Paths(profile)
        self.events = list(self._stacks)

    def _sums(self, event: str, count: int) -> list[Totals]:
        stacks, weights = self._stacks[event], self._weights[event]
        path = Memo[int, Path](lambda stack: self._paths.of(stack, event))
        unit, parts = self._profile.unit(event, self._by_period), []
        for start, end in pairwise(len(stacks) * n // count for n in range(count + 1)):
            paths = Counter[Path]()
            for stack, weight in zip(stacks[start:end], weights[start:end], strict=True):
                paths[path[stack]] += int(weight)
            parts.append(Totals(printable(event), unit, self._paths.functions, paths))
        return parts

    def run(self, event: str) -> Run:
        profile, weights, calls = self._profile, self._weights[event], None
        timed = not profile.summed and len(weights) >= 2 * noise.PARTS
        if profile.exact:
            samples = inf
            if event == INSTRUCTIONS and CALLS in self.events:
                (calls,) = self._sums(CALLS, 1)
        elif profile.summed and event != OFF_CPU:  # a nanosecond of waiting is no sample
            has_unit = event in profile.whole.units
            if (one := _one_sample(list(map(int, weights)), has_unit)) > 1 and not has_unit:
                log.warning("%s: its counts look like periods of %d a sample", profile.source, one)
            samples = sum(weights) / one
        else:  # unequal weights are worth fewer
            samples = sum(weights) ** 2 / (sum(weight**2 for weight in weights) or 1) or 1
        parts = self._sums(event, noise.PARTS if timed else 1)
        worth = noise.independent(samples, timed)
        return Run(profile.source, parts, worth, self._paths.builds, calls)
