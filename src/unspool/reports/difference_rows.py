"""A comparison as plain values: the library's rows, and the JSON that has the same fields."""

import json
from collections.abc import Iterator
from math import inf
from typing import Literal, NamedTuple

from unspool.frames import printable
from unspool.profile import comparison
from unspool.profile.comparison import Comparison, Regression, Side


class Difference(NamedTuple):
    """A row of the table that `unspool diff` prints.

    Costs are shares from 0 to 1. In an absolute comparison, and between exact profiles, they are
    amounts in the unit of the total. A growth of 0.1 is 10%, and that of a new cost is infinite.
    A change is significant if it is beyond sampling noise.
    """

    function: str
    verdict: Literal["grew", "shrank", "noise", "same"]
    self_before: float
    self_after: float
    self_growth: float
    self_significant: bool
    total_before: float
    total_after: float
    total_growth: float
    total_significant: bool
    calls_before: int | None  # known only between exact profiles
    calls_after: int | None


class TotalDifference(NamedTuple):
    """What each run cost in all, as on the last line of `unspool diff`."""

    before: float
    after: float
    unit: str
    growth: float
    significant: bool
    assumptions: tuple[str, ...]  # on which the figures rest


def row_of(found: comparison.Difference) -> Difference:
    own, total, calls = found.own, found.total, found.calls
    return Difference(
        function=found.name,
        verdict=found.verdict,
        self_before=own.before,
        self_after=own.after,
        self_growth=own.growth,
        self_significant=own.real,
        total_before=total.before,
        total_after=total.after,
        total_growth=total.growth,
        total_significant=total.real,
        calls_before=int(calls.before) if calls else None,
        calls_after=int(calls.after) if calls else None,
    )


def total_of(found: Comparison) -> TotalDifference | None:
    if not found.total:
        return None
    change = found.total.change
    return TotalDifference(
        before=change.before,
        after=change.after,
        unit=found.total.unit,
        growth=change.growth,
        significant=change.real,
        assumptions=found.total.assumptions,
    )


def _finite(fields: dict[str, object]) -> dict[str, object]:
    """JSON has no infinity, which is the growth of a new cost."""
    return {key: None if value == inf else value for key, value in fields.items()}


def _side(side: Side) -> dict[str, object]:
    return {
        "source": printable(side.source),
        "event": side.event,
        "samples": side.count,
        "cost": side.cost.value,
        "unit": side.cost.unit,
    }


def _regression(found: Regression) -> dict[str, object]:
    change = found.change
    figures = {"before": change.before, "after": change.after, "growth": change.growth}
    return _finite({"function": found.name, "cost": found.cost, **figures})


def difference_json(found: Comparison, top: int, fail_over: float | None) -> Iterator[str]:
    """`top` 0 lists every function. `fail_over` is a percentage."""
    total = total_of(found)
    document: dict[str, object] = {
        "before": _side(found.before),
        "after": _side(found.after),
        "absolute": found.absolute,
        "exact": found.exact,
        "unit": found.unit or "share",
        "total": _finite(total._asdict()) if total else None,
        "functions": [_finite(row_of(each)._asdict()) for each in found.differences[: top or None]],
    }
    if fail_over is not None:
        document["regressions"] = list(map(_regression, found.regressions(fail_over / 100)))
    yield json.dumps(document, allow_nan=False) + "\n"
