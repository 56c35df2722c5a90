"""The samples of a range of time, with each wait cut to the part that lies in it."""

import re
from typing import NamedTuple

from unspool.profile.model import OFF_CPU, Sample, start_of

_SECONDS = r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)?s?\s*"
_FOR_EVER = 2**64


class Span(NamedTuple):
    """In nanoseconds from the first sample or, if `absolute`, by the recording's clock."""

    start: int
    end: int
    absolute: bool = False

    def counted_from(self, first: int) -> "Span":
        return Span(first + self.start, first + self.end, absolute=True)


def parsed_span(text: str) -> Span:
    """From `1.5-3`, `2-`, `-0.5` or `@8021.5-8023`. Raises ValueError with advice."""
    from decimal import Decimal

    match = re.fullmatch(f"@?{_SECONDS}[-,]@?{_SECONDS}", text)
    first, last = match.groups() if match else (None, None)
    if not (first or last):
        raise ValueError("give seconds from the first sample, as in 1.5-3, 2- or -0.5")
    start, end = (int(Decimal(number or 0) * 10**9) for number in (first, last))
    if last and end <= start:
        raise ValueError("it must end after it starts")
    # A wait that ends late may have begun before the first sample.
    return Span(start if first else -_FOR_EVER, end or _FOR_EVER, "@" in text)


class Window:
    def __init__(self, span: Span) -> None:
        self._span = span
        self.first: int | None = None  # the start of the first sample
        self.latest = 0
        self.timeless = 0  # how many samples have no time, and so lie in no range

    def watch(self, batch: list[Sample]) -> None:
        """Is shown each batch, whole, before any of its samples is asked about."""
        times = [sample.time_ns for sample in batch if sample.time_ns is not None]
        self.timeless += len(batch) - len(times)
        if times and self.first is None:
            self.first = min(start for start in map(start_of, batch) if start is not None)
        self.latest = max([self.latest, *times])

    def within(self, samples: list[Sample]) -> list[Sample]:
        """Of a wait from 0 to 1 s, the range 0.3-0.7 holds one of 0.4 s that ends at 0.7."""
        origin = 0 if self._span.absolute else self.first or 0
        start, end = origin + self._span.start, origin + self._span.end
        kept = []
        for sample in samples:
            if (time := sample.time_ns) is None:
                continue
            if sample.event != OFF_CPU:
                if start <= time < end:
                    kept.append(sample)
            elif (length := min(time, end) - max(time - sample.period, start)) > 0:
                kept.append(sample.replace(time_ns=min(time, end), period=length))
        return kept
