"""The comparison of two profiles, for the library."""

from pathlib import Path
from typing import Literal

from unspool.profile import comparison
from unspool.reports.difference_rows import Difference as Difference
from unspool.reports.difference_rows import TotalDifference, row_of, total_of
from unspool.reports.differences import (
    FORMATS,
    SUFFIXES,
    comparison_of,
    difference_text,
    read_to_compare,
)
from unspool.reports.library import Profile
from unspool.reports.recordings import spare_recordings
from unspool.reports.request import checked_top, named_format
from unspool.walk.snapshot import StrPath
from unspool.writing import writing


class Comparison:
    """What grew and what shrank. `compare` makes one. It pickles."""

    def __init__(self, _found: comparison.Comparison, _inputs: list[Path]) -> None:
        self._found, self._inputs = _found, _inputs

    def __repr__(self) -> str:
        return f"<Comparison of {self._found.before.source} with {self._found.after.source}>"

    def total(self) -> TotalDifference | None:
        """None if the costs of the runs cannot be compared, as cycles and time cannot."""
        return total_of(self._found)

    def functions(self) -> list[Difference]:
        """Those that changed beyond noise first, and among them the largest change."""
        return list(map(row_of, self._found.differences))

    def regressions(self, percent: float) -> list[Difference]:
        """Those for which `unspool diff --fail-over PERCENT` fails.

        If the total of an absolute comparison fails, it comes first, as the function `[total]`.
        """
        if not percent >= 0:
            raise ValueError(f"{percent!r} is no percentage, such as 5 or 0.5")
        rows = {row.function: row for row in self.functions()}
        if total := self._found.total:
            no_cost = comparison.Change(0, 0, real=False)
            whole = comparison.Difference(comparison.TOTAL, no_cost, total.change, calls=None)
            rows.setdefault(whole.name, row_of(whole))
        return [rows[found.name] for found in self._found.regressions(percent / 100)]

    def write(
        self,
        path: StrPath,
        format: Literal["top", "svg", "html", "json"] | None = None,
        *,
        top: int | None = None,
    ) -> None:
        """Writes what `unspool diff -o PATH` does. By default the name implies the format."""
        output = Path(path)
        implied = SUFFIXES.get(output.suffix.lower())
        kind = named_format(output, format or implied, FORMATS, SUFFIXES)
        spare_recordings(output, self._inputs, "the recording itself")
        with writing(output) as write:
            write(difference_text(self._found, kind, top and checked_top(top)))


def compare(before: Profile, after: Profile, *, absolute: bool = False) -> Comparison:
    """As `unspool diff`: of the first event that both have, with functions matched by name.

    It compares shares of each run or, if `absolute`, amounts such as CPU time.
    """
    if not (isinstance(before, Profile) and isinstance(after, Profile)):
        raise TypeError("compare takes two Profiles, which `Session.profile` reads")
    old, new = (
        read_to_compare(each._replay(), absolute or each._contents.by_period)
        for each in (before, after)
    )
    paths = [*before._contents.paths, *after._contents.paths]
    return Comparison(comparison_of(old, new, absolute), paths)
