"""A comparison in the viewer. assets/page/comparison.js is the other end.

The page sums each run as it would any profile. What is beyond noise is decided here, as for the
table and the SVG, and the page is told which functions and boxes that is.
"""

from collections.abc import Iterator

from unspool.frames import End, Frame, Kind, Method, printable
from unspool.outputs.columns import Columns
from unspool.outputs.difference import described, judged_boxes, total_line
from unspool.outputs.html import page
from unspool.outputs.quantities import multiples_of
from unspool.profile.comparison import Comparison, Trees
from unspool.profile.model import Profile
from unspool.profile.summed import Sums
from unspool.profile.tree import WIDTH

_SIDES = ("before", "after")  # the page's events


def _as_profile(comparison: Comparison) -> Profile:
    """A stack that is not cut is taken for whole, since only the cut ones hang apart in `Trees`."""
    sums = Sums()
    frames = (Frame(0, Kind.CALL, Method.CALLCHAIN, each.label) for each in comparison.functions)
    steps = [sums.step[(frame,)] for frame in frames]
    for event, side in zip(_SIDES, (comparison.before, comparison.after), strict=True):
        for part in side.parts:
            for path, weight in part.paths.items():
                innermost_first = map(steps.__getitem__, reversed(path.functions))
                sums.add(innermost_first, event, weight, path.end if path.roots else End.OUTERMOST)
    return sums.profile(f"{comparison.before.source} → {comparison.after.source}")


def _changed_boxes(comparison: Comparison, inverted: bool) -> list[dict[str, object]]:
    """Those beyond noise and the boxes that lead to them, each after its parent. The root is 0."""
    trees, numbers = Trees(comparison, inverted), {b"": 0}
    rows: list[dict[str, object]] = [{"real": False}]
    for box, change in () if comparison.exact else judged_boxes(comparison, trees):
        if not change.real:
            continue
        unlisted = [box.node]
        while unlisted[-1] not in numbers:
            unlisted.append(unlisted[-1][:-WIDTH])
        for node in reversed(unlisted[:-1]):
            numbers[node], name = len(rows), trees.rooted.function(node).label
            rows.append({"parent": numbers[node[:-WIDTH]], "name": name, "real": False})
        rows[numbers[box.node]]["real"] = True
    return rows


def difference_page(comparison: Comparison) -> Iterator[str]:
    sides, differences = (comparison.before, comparison.after), comparison.differences
    about = {
        "exact": comparison.exact,
        "unit": comparison.unit and printable(comparison.unit),
        "multiples": [each._asdict() for each in multiples_of(comparison.unit or "")],
        "costs": [comparison.measured(side, side.whole) for side in sides],
        "runs": [described(comparison, side) for side in sides],
        "total": total_line(comparison),
        "changed": {
            "self": [each.name for each in differences if each.own.real],
            "total": [each.name for each in differences if each.total.real],
            "boxes": _changed_boxes(comparison, inverted=False),
            "invertedBoxes": _changed_boxes(comparison, inverted=True),
        },
        "calls": [
            {"name": each.name, "before": each.calls.before, "after": each.calls.after}
            for each in differences
            if each.calls
        ],
    }
    profile = _as_profile(comparison)
    columns = Columns(profile, by_period=True)
    yield page(columns, profile.source, list(_SIDES), False, {}, (), comparison=about)
