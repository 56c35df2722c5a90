"""The comparison of two profiles, for the library."""

from pathlib import Path
from typing import Literal, NamedTuple

from unspool.profile import comparison
from unspool.reports.differences import SUFFIXES, comparison_of, difference_text, read_to_compare
from unspool.reports.library import Profile
from unspool.reports.recordings import spare_recordings
from unspool.reports.request import TOP, checked_top, named_format
from unspool.walk.snapshot import StrPath
from unspool.writing import writing


class Difference(NamedTuple):
    """A row of the table that `unspool diff` prints.

    Costs are shares from 0 to 1 or, between exact profiles, counts. A growth of 0.1 is 10%, and
    that of a new cost is infinite. A change is significant if it is beyond sampling noise.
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


def _row(found: comparison.Difference) -> Difference:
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


class Comparison:
    """What grew and what shrank. `compare` makes one. It pickles."""

    def __init__(self, _found: comparison.Comparison, _inputs: list[Path]) -> None:
        self._found, self._inputs = _found, _inputs

    def __repr__(self) -> str:
        return f"<Comparison of {self._found.before.source} with {self._found.after.source}>"

    def functions(self) -> list[Difference]:
        """Those that changed beyond noise first, and among them the largest change."""
        return list(map(_row, self._found.differences))

    def regressions(self, percent: float) -> list[Difference]:
        """Those for which `unspool diff --fail-over PERCENT` fails."""
        if not percent >= 0:
            raise ValueError(f"{percent!r} is no percentage, such as 5 or 0.5")
        names = {name for name, _cost, _change in self._found.regressions(percent / 100)}
        return [row for row in self.functions() if row.function in names]

    def write(
        self, path: StrPath, format: Literal["top", "svg"] | None = None, *, top: int = TOP
    ) -> None:
        """Writes the table or the flame graph of `unspool diff -o PATH`."""
        output = Path(path)
        implied = SUFFIXES.get(output.suffix.lower())
        kind = named_format(output, format or implied, SUFFIXES.values(), SUFFIXES)
        spare_recordings(output, self._inputs, "the recording itself")
        with writing(output) as write:
            write(difference_text(self._found, kind, checked_top(top)))


def compare(before: Profile, after: Profile) -> Comparison:
    """As `unspool diff`: of the first event that both have, with functions matched by name."""
    if not (isinstance(before, Profile) and isinstance(after, Profile)):
        raise TypeError("compare takes two Profiles, which `Session.profile` reads")
    sides = [read_to_compare(each._replay(), each._contents.by_period) for each in (before, after)]
    return Comparison(comparison_of(*sides), [*before._contents.paths, *after._contents.paths])
