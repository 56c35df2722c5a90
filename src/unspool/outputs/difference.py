"""What grew and what shrank, as a table and as a flame graph."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from math import inf
from typing import NamedTuple

from unspool.frames import printable
from unspool.outputs.flame_layout import Box, laid_out
from unspool.outputs.quantities import quantity, quantity_with_unit
from unspool.outputs.searching import Searched
from unspool.outputs.svg import drawn
from unspool.outputs.tables import Row, aligned
from unspool.profile.comparison import TOTAL, Change, Comparison, Regression, Side, Trees
from unspool.profile.model import FOLDED

_SCALE = 10**12  # a share of 1, in a box's weight
_DEEPEST_AT = 0.5  # the change, against the larger side, that has the full colour


def growth(change: Change) -> str:
    """~ marks what is within noise."""
    if change.before == change.after:
        return "="
    figure = "new" if change.growth == inf else f"{change.growth:+.1%}" if change.after else "gone"
    return figure if change.real else f"~{figure}"


def figures(change: Change, unit: str | None) -> tuple[str, str, str]:
    """Before, after and the growth. With no unit they are shares."""
    before, after = (
        quantity(cost, unit) if unit else f"{cost:.2%}" for cost in (change.before, change.after)
    )
    return before, after, growth(change)


def _of_event(side: Side, unit: str) -> str:
    return "" if side.event in (unit, FOLDED) else f" of {side.event}"


def _cost(side: Side) -> str:
    unit = side.cost.unit
    return printable(quantity_with_unit(side.cost.value, unit)) + _of_event(side, unit)


def described(comparison: Comparison, side: Side) -> str:
    size = f"{side.whole:,} {side.unit}{_of_event(side, side.unit)}"
    if comparison.absolute:
        size = _cost(side)
        if side.count and side.cost.unit != "samples":
            size += f" in {side.count:,} samples"
    return f"{printable(side.source)}, {size}"


def total_line(comparison: Comparison) -> str:
    """What each run cost, which shares do not show."""
    before, after, total = comparison.before, comparison.after, comparison.total
    if not total:
        return f"total: {_cost(before)} before and {_cost(after)} after, which cannot be compared"
    old = (
        quantity(total.change.before, total.unit) if before.event == after.event else _cost(before)
    )
    line = f"total: from {old} to {_cost(after)} ({growth(total.change)})"
    if total.assumptions:
        line += f", assuming that {' and that '.join(total.assumptions)}"
    if total.change.real and not comparison.unit:
        line += "; shares hide this, so compare with --absolute"
    return line


def regression_line(comparison: Comparison, regression: Regression) -> str:
    name, cost, change = regression
    old, new, relative = figures(change, comparison.unit)
    subject = "the total," if name == TOTAL else f"{name}, {cost} cost"
    return f"{subject} from {old} to {new} ({relative})"


def _whole(comparison: Comparison) -> str:
    before, after = comparison.before.whole, comparison.after.whole
    return f" ({growth(Change(before, after, True))})" if comparison.exact else ""


def difference_table(comparison: Comparison, limit: int) -> Iterator[str]:
    """`limit` 0 lists every function. Between exact runs, those that are the same are left out."""
    exact = comparison.exact
    differences = [d for d in comparison.differences if d.deciding or not exact]
    shown = differences[: limit or None]
    yield f"before: {described(comparison, comparison.before)}\n"
    yield f"after:  {described(comparison, comparison.after)}{_whole(comparison)}\n"
    if shown:
        titles = ["self", "total", *["calls"] * bool(shown[0].calls)]
        columns = [word for title in titles for word in (f"{title}: before", "after", "change")]
        rows: list[Row] = [(*columns, "verdict", "function")]
        for difference in shown:
            changes = filter(None, (difference.own, difference.total, difference.calls))
            cells = [cell for change in changes for cell in figures(change, comparison.unit)]
            rows.append((*cells, difference.verdict, difference.name))
        yield from aligned(rows, texts=2)
    if hidden := len(differences) - len(shown):
        yield f"and {hidden:,} more; --top 0 lists all\n"
    verdicts = Counter(each.verdict for each in differences)
    counts = f"{verdicts['grew']:,} grew and {verdicts['shrank']:,} shrank"
    if not verdicts["grew"] + verdicts["shrank"]:
        counts = "no change"
    yield f"{counts}\n" if exact else f"{counts} beyond sampling noise; ~ marks what is within it\n"
    if comparison.absolute or not exact:  # between exact runs, the second line has the total
        yield f"{total_line(comparison)}\n"


def _colour(change: Change) -> str:
    if not change.real:
        return "#dcdcdc"
    depth = min(change.size / max(change.before, change.after) / _DEEPEST_AT, 1)
    pale = round(195 - 100 * depth)
    if change.after > change.before:
        return f"#fa{pale:02x}{pale:02x}"
    return f"#{pale:02x}{(pale + 235) // 2:02x}fa"


class Judged(NamedTuple):
    box: Box
    change: Change


def judged_boxes(comparison: Comparison, trees: Trees) -> list[Judged]:
    """A box is as wide as it is in both runs together, so that what is gone is seen too."""
    sides = comparison.before, comparison.after

    def width(node: bytes) -> int:
        weights = trees.weights(node)
        if comparison.exact:
            return sum(weights)
        if comparison.absolute:
            scale = _SCALE // sum(side.cost.value for side in sides) + 1  # against rounding
            pairs = zip(weights, sides, strict=True)
            return sum(w * scale * side.cost.value // (side.whole or 1) for w, side in pairs)
        return sum(w * _SCALE // (side.whole or 1) for w, side in zip(weights, sides, strict=True))

    boxes = list(laid_out(trees.rooted, trees.children, width))
    level = comparison.level(sum(comparison.is_tested(*trees.weights(box.node)) for box in boxes))
    root, *others = (
        Judged(
            box, comparison.change(level, trees.weights(box.node), partial(trees.by_part, box.node))
        )
        for box in boxes
    )
    if comparison.absolute and comparison.total:  # so that it agrees with the line on the total
        root = root._replace(change=comparison.total.change)
    return [root, *others]


def difference_graph(comparison: Comparison) -> Iterator[str]:
    trees, sides = Trees(comparison), (comparison.before, comparison.after)
    judged = judged_boxes(comparison, trees)
    boxes, changes = [each.box for each in judged], {box.node: change for box, change in judged}

    def look(box: Box) -> tuple[str, str]:
        change = changes[box.node]
        before, after, relative = figures(change, comparison.unit)
        note = ", within noise" if change.size and not change.real else ""
        return f"{before} before, {after} after, {relative.lstrip('~')}{note}", _colour(change)

    title = " → ".join(described(comparison, side) for side in sides)
    key = {
        "grew": _colour(Change(1, 1.5, real=True)),
        "shrank": _colour(Change(1.5, 1, real=True)),
        "the same" if comparison.exact else "within noise": _colour(Change(1, 1, real=False)),
    }
    runs = [
        Searched(tree, label, side.cost if comparison.unit else None)
        for tree, label, side in zip(trees.whole, ("before", "after"), sides, strict=True)
    ]
    yield drawn([title, total_line(comparison)], trees.rooted, boxes, look, key, runs)
