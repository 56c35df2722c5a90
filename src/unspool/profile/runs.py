"""One side of a comparison: an event's samples, summed for each stretch of the run."""

import logging
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import gcd, inf

from unspool.frames import printable
from unspool.memo import Memo
from unspool.profile import noise
from unspool.profile.amounts import ONE_RATE, SAMPLES, Amount
from unspool.profile.model import CALLS, INSTRUCTIONS, OFF_CPU, Profile, is_time
from unspool.profile.totals import Path, Paths, Totals

log = logging.getLogger(__name__)

_SURELY_A_PERIOD = 100_000  # as the common divisor of a sum's counts


@dataclass
class Run:
    source: str
    parts: list[Totals]  # in the order of time; just one if that is unknown or the run is short
    samples: float  # how many independent ones it is worth at most: infinitely many if it is exact
    builds: dict[str | None, str | None]  # the build-ids of modules with code that has no name
    calls: Totals | None
    count: int | None  # of its samples, unless they come as sums
    amounts: list[Amount]  # its cost in each unit that it can be told in, the best first


def _one_sample(counts: list[int], are_periods: bool) -> int:
    """What a sample adds to a sum. Some tools add its period, and do not say so."""
    if (common := gcd(*counts)) >= _SURELY_A_PERIOD:
        return common
    small = sorted(counts)[len(counts) // 4]  # most profiles have many stacks of one sample
    return max(small, 1) if are_periods or (len(counts) >= 20 and small >= 1000) else 1


def _worth(weights: Sequence[float]) -> float:
    """How many equal samples they are as good as: unequal ones are worth fewer."""
    return sum(weights) ** 2 / (sum(weight**2 for weight in weights) or 1) or 1


class Samples:
    """Reads a profile, and keeps 12 bytes of each sample."""

    def __init__(self, profile: Profile, by_period: bool) -> None:
        self._profile, self._by_period = profile, by_period
        self._stacks = defaultdict[str, "array[int]"](lambda: array("I"))
        self._periods = defaultdict[str, "array[float]"](lambda: array("d"))
        for batch in profile.batches():
            for sample in batch:
                self._stacks[sample.event].append(sample.stack)
                self._periods[sample.event].append(sample.period)
        self._paths = Paths(profile)
        self.events = list(self._stacks)

    def _weights(self, event: str) -> Sequence[float]:
        periods = self._periods[event]
        return periods if self._profile.weighs_periods(self._by_period) else [1] * len(periods)

    def _sums(self, event: str, count: int) -> list[Totals]:
        stacks, weights = self._stacks[event], self._weights(event)
        path = Memo[int, Path](lambda stack: self._paths.of(stack, event))
        unit, parts = self._profile.unit(event, self._by_period), []
        for start, end in pairwise(len(stacks) * n // count for n in range(count + 1)):
            paths = Counter[Path]()
            for stack, weight in zip(stacks[start:end], weights[start:end], strict=True):
                paths[path[stack]] += int(weight)
            parts.append(Totals(printable(event), unit, self._paths.functions, paths))
        return parts

    def _sampled_amounts(self, event: str, timed: bool, lost: float) -> Iterator[Amount]:
        """They make up for lost samples, but not for lost waits, which take several records."""
        periods, source = self._periods[event], printable(self._profile.source)
        kept, assumed = 1.0, list[str]()
        if lost and self._profile.has_waits:
            assumed.append(f"what {source} lost holds little of its cost")
        elif lost:
            kept = 1 - lost
            assumed.append(f"the {lost:.1%} of its samples that {source} lost were like the rest")
        total, may_count_ones = sum(periods), not is_time(event) and event != SAMPLES
        has_periods = total > len(periods) or may_count_ones  # a source with none gives each a 1
        if has_periods:
            unit, worth = "ns" if is_time(event) else "events", _worth(periods)
            worth = noise.independent(worth, timed)
            yield Amount(round(total / kept), unit, worth, tuple(assumed), lost)
        if event != OFF_CPU or not has_periods:
            worth = noise.independent(len(periods), timed)
            yield Amount(round(len(periods) / kept), SAMPLES, worth, (ONE_RATE, *assumed), lost)

    def _summed_amounts(self, event: str, one_sample: int, worth: float) -> Iterator[Amount]:
        profile, total = self._profile, round(sum(self._periods[event]))
        if (unit := profile.unit(event, self._by_period)) != SAMPLES:
            yield Amount(total, unit, worth)
            return
        if sample_ns := profile.whole.sample_ns.get(event):
            yield Amount(round(total * sample_ns), "ns", worth)
        if one_sample > 1:
            assumption = f"the counts of {printable(profile.source)} are periods"
            for unit in ["ns"] if is_time(event) else ["events", "ns"]:
                yield Amount(total, unit, worth, (assumption,))
        if one_sample < _SURELY_A_PERIOD:
            yield Amount(total, SAMPLES, worth, (ONE_RATE,))

    def run(self, event: str, lost: float = 0) -> Run:
        """`lost` is the share of the recording's samples that never reached it."""
        profile, weights, calls, one = self._profile, self._weights(event), None, 1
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
        else:
            samples = _worth(weights)
        parts = self._sums(event, noise.PARTS if timed else 1)
        worth = noise.independent(samples, timed)
        if profile.summed:
            count, amounts = None, self._summed_amounts(event, one, worth)
        else:
            count, amounts = len(weights), self._sampled_amounts(event, timed, lost)
        return Run(profile.source, parts, worth, self._paths.builds, calls, count, list(amounts))
