"""What a whole run cost, and the unit in which two runs can be compared."""

from collections.abc import Sequence
from typing import NamedTuple

from unspool.profile.model import FOLDED, OFF_CPU, is_time, short_names

SAMPLES = "samples"  # as a unit
ONE_RATE = "both runs were sampled at one rate"


class Amount(NamedTuple):
    """A run's cost in one unit. A recording can be told in nanoseconds, say, or in samples."""

    value: int
    unit: str
    samples: float  # how many independent ones it is worth: infinitely many if it is exact
    assumptions: tuple[str, ...] = ()  # each completes "assuming that …"
    lost: float = 0  # the share of the run's samples that never reached the recording


def stem(event: str) -> str:
    """Without its modifiers, and a clock without its terms."""
    return min([event.partition(":")[0], *short_names(event)], key=len)


def count_alike(first: str, second: str) -> bool:
    """Whether two events measure one thing. Folded stacks and Sysprof's `samples` may be of any."""
    are_cpu_time = all(is_time(event) and event != OFF_CPU for event in (first, second))
    is_unknown = not {first, second}.isdisjoint((FOLDED, SAMPLES))
    return are_cpu_time or is_unknown or stem(first) == stem(second)


def in_one_unit(before: Sequence[Amount], after: Sequence[Amount]) -> tuple[Amount, Amount] | None:
    """Each side's amounts come with the best first."""
    return next(((old, new) for old in before for new in after if old.unit == new.unit), None)
