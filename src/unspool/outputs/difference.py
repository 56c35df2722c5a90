"""What grew and what shrank, as a table and as a flame graph."""

from collections import Counter
from collections.abc import Iterator
from math import inf

from unspool.frames import printable
from unspool.outputs.svg import Box, drawn, laid_out
from unspool.outputs.tables import Row, aligned
from unspool.profile.comparison import Change, Comparison, Side, Trees
from unspool.profile.model import FOLDED

_SCALE = 10**12  # a share of 1, in a box's weight
_DEEPEST_AT = 0.5  # the change, against the larger side, that has the full colour


def growth(change: Change) -> str:
    """~ marks what is within noise."""
    if change.before == change.after:
        return "="
    figure = "new" if change.growth == inf else f"{change.growth:+.1%}" if change.after else "gone"
    return figure if change.real else f"~{figure}"


def figures(change: Change, exact: bool) -> tuple[str, str, str]:
    form = ",.0f" if exact else ".2%"
    return format(change.before, form), format(change.after, form), growth(change)


def _described(side: Side) -> str:
    event = "" if side.event in (side.unit, FOLDED) else f" of {side.event}"
    return f"{printable(side.source)}, {side.whole:,} {side.unit}{event}"


def _whole(comparison: Comparison) -> str:
    before, after = comparison.before.whole, comparison.after.whole
    return f" ({growth(Change(before, after, True))})" if comparison.exact else ""


def difference_table(comparison: Comparison, limit: int) -> Iterator[str]:
    """`limit` 0 lists every function. Between exact runs, those that are the same are left out."""
    exact = comparison.exact
    differences = [d for d in comparison.differences if d.deciding or not exact]
    shown = differences[: limit or None]
    yield f"before: {_described(comparison.before)}\n"
    yield f"after:  {_described(comparison.after)}{_whole(comparison)}\n"
    if shown:
        titles = ["self", "total", *["calls"] * bool(shown[0].calls)]
        columns = [word for title in titles for word in (f"{title}: before", "after", "change")]
        rows: list[Row] = [(*columns, "verdict", "function")]
        for difference in shown:
            changes = filter(None, (difference.own, difference.total, difference.calls))
            cells = [cell for change in changes for cell in figures(change, exact)]
            rows.append((*cells, difference.verdict, difference.name))
        yield from aligned(rows, texts=2)
    if hidden := len(differences) - len(shown):
        yield f"and {hidden:,} more; --top 0 lists all\n"
    verdicts = Counter(each.verdict for each in differences)
    counts = f"{verdicts['grew']:,} grew and {verdicts['shrank']:,} shrank"
    if not verdicts["grew"] + verdicts["shrank"]:
        counts = "no change"
    yield f"{counts}\n" if exact else f"{counts} beyond sampling noise; ~ marks what is within it\n"


def _colour(change: Change) -> str:
    if not change.real:
        return "#dcdcdc"
    depth = min(change.size / max(change.before, change.after) / _DEEPEST_AT, 1)
    pale = round(195 - 100 * depth)
    if change.after > change.before:
        return f"#fa{pale:02x}{pale:02x}"
    return f"#{pale:02x}{(pale + 235) // 2:02x}fa"


def difference_graph(comparison: Comparison) -> Iterator[str]:
    """A box is as wide as it is in both runs together, so that what is gone is seen too."""
    trees, sides = Trees(comparison), (comparison.before, comparison.after)

    def width(node: bytes) -> int:
        weights = trees.weights(node)
        if comparison.exact:
            return sum(weights)
        return sum(w * _SCALE // (side.whole or 1) for w, side in zip(weights, sides, strict=True))

    boxes = list(laid_out(trees.rooted, trees.children, width))
    level = comparison.level(sum(comparison.is_tested(*trees.weights(box.node)) for box in boxes))

    def look(box: Box) -> tuple[str, str]:
        node = box.node
        change = comparison.change(level, trees.weights(node), lambda: trees.by_part(node))
        before, after, relative = figures(change, comparison.exact)
        note = ", within noise" if change.size and not change.real else ""
        return f"{before} before, {after} after, {relative.lstrip('~')}{note}", _colour(change)

    title = f"{_described(comparison.before)} → {_described(comparison.after)}"
    legend = f"Red grew, blue shrank, grey is {'the same' if comparison.exact else 'noise'}. "
    yield drawn(title, trees.rooted, boxes, look, legend)
