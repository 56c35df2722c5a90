"""What the script of an SVG flame graph needs to give the true share of a search.

Boxes that are too narrow are not drawn, but their samples count. So the file carries the stacks
that pass through them, deflated. assets/flame_search.js reads that.
"""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.memo import Memo, numbering
from unspool.outputs.flame_layout import Box
from unspool.outputs.quantities import multiples_of
from unspool.profile.amounts import Amount
from unspool.profile.tree import CallTree, Rooted, last_of


class Searched(NamedTuple):
    """A run whose share a search gives. A diff has two."""

    tree: CallTree
    label: str = ""
    cost: Amount | None = None  # of all of it, if a search is to give an amount too


def _described(run: Searched, boxes: list[Box]) -> dict[str, object]:
    multiples = multiples_of(run.cost.unit) if run.cost else []
    return {
        "label": run.label,
        "weights": [run.tree.total(box.node) for box in boxes],
        "cost": run.cost.value if run.cost else None,
        "multiples": [multiple._asdict() for multiple in multiples],
    }


def _stacks(tree: CallTree, box: Box, child: Box) -> Counter[tuple[int, ...]]:
    """The weights of those through an undrawn child, by the functions that they add to the box's.

    A search counts a sample once, so only a function's first place in a stack matters. That
    shortens and joins the stacks of a deep recursion.
    """
    known, stacks = len(set(memoryview(box.node).cast("I"))), Counter[tuple[int, ...]]()
    for path in tree.within(child.node):
        functions = tuple(dict.fromkeys(memoryview(path).cast("I")))
        if added := functions[known:]:
            stacks[added] += tree.own(path)
    return stacks


def _undrawn(
    boxes: list[Box], runs: Sequence[Searched], numbers: Memo[int, int]
) -> Iterator[dict[str, object]]:
    for place, box in enumerate(boxes):
        for child in box.undrawn:
            stacks = [
                {"run": n, "weight": weight, "functions": [numbers[f] for f in functions]}
                for n, run in enumerate(runs)
                for functions, weight in _stacks(run.tree, box, child).items()
            ]
            if stacks:
                yield {"on": place, "left": child.left, "weight": child.weight, "stacks": stacks}


def search_index(rooted: Rooted, boxes: list[Box], runs: Sequence[Searched]) -> str:
    """In base64. `boxes` are those that are drawn, in the order of the file."""
    numbers: Memo[int, int] = numbering()  # of the functions that are in some stack
    index = {
        "runs": [_described(run, boxes) for run in runs],
        "boxes": [numbers[last_of(box.node)] if box.node else None for box in boxes],
        "undrawn": list(_undrawn(boxes, runs, numbers)),
        "functions": [
            {"name": rooted.functions[n].label, "isRoot": n >= rooted.first_root} for n in numbers
        ],
    }
    text = json.dumps(index, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()
