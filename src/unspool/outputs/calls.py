"""Who calls whom, as text: the whole tree, or the neighbours of one function."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from unspool.outputs.tables import Row, aligned, share
from unspool.outputs.top import heading
from unspool.profile.totals import Cost, Function, Totals
from unspool.profile.tree import WIDTH, Rooted


class TreeRow(NamedTuple):
    function: Function
    depth: int
    lead: str  # the lines that precede its name. An only callee is not indented further
    own: int
    total: int
    calls: int | None
    left_out: int  # how many of its callees are too small to show


def _rows_and_root(totals: Totals, least: float) -> Iterator[TreeRow]:
    rooted = Rooted(totals.functions)
    tree, calls = rooted.tree(totals), rooted.tree(totals.calls) if totals.calls else None
    whole = tree.total(b"")
    pending = [(b"", "", "")]  # a node, what precedes its name, and what precedes its callees'
    while pending:
        node, lead, indent = pending.pop()
        children = sorted((-tree.total(c), rooted.function(c), c) for c in tree.children(node))
        shown = [child for weight, _, child in children if -weight >= least * whole]
        yield TreeRow(
            function=rooted.function(node),
            depth=len(node) // WIDTH - 1,
            lead=lead,
            own=tree.own(node),
            total=tree.total(node),
            calls=calls.own(node) if calls else None,
            left_out=len(children) - len(shown),
        )
        if len(shown) == 1:
            pending.append((shown[0], indent, indent))
        elif shown:
            pending.append((shown[-1], f"{indent}└─ ", f"{indent}   "))
            pending += [(child, f"{indent}├─ ", f"{indent}│  ") for child in shown[-2::-1]]


def tree_rows(totals: Totals, least: float) -> list[TreeRow]:
    """Each caller before its callees, without the branches under the `least` share."""
    return list(_rows_and_root(totals, least))[1:]


def call_tree(totals: Totals, least: float) -> Iterator[str]:
    root, *nodes = _rows_and_root(totals, least)
    rows: list[Row] = [
        ("total", "self", totals.unit, "calls" if totals.calls else None, "function")
    ]
    for node in nodes:
        shares = share(node.total, root.total), share(node.own, root.total)
        count = None if node.calls is None else f"{node.calls:,}"
        rows.append((*shares, f"{node.total:,}", count, node.lead + node.function.label))
    yield heading(totals)
    yield from aligned(rows)
    if hidden := sum(node.left_out for node in (root, *nodes)):
        yield f"and {hidden:,} branches under {least * 100:g}%; --min-share 0 shows all\n"


def _neighbours(
    totals: Totals, number: int, last_only: bool = False
) -> tuple[Counter[Function], Counter[Function]]:
    """The weights of a function's callers and of its callees. A path counts once for each."""
    callers, callees = Counter[Function](), Counter[Function]()
    for path, weight in totals.paths.items():
        functions = list(path.functions)
        if number not in functions:
            continue
        arcs = list(zip([None, *functions], functions, strict=False))
        for caller, callee in set(arcs[-1:] if last_only else arcs):
            if callee == number and caller is None:
                callers[Function(path.roots[-1] if path.roots else "[root]", "")] += weight
            elif callee == number and caller is not None:
                callers[totals.functions[caller]] += weight
            if caller == number:
                callees[totals.functions[callee]] += weight
    return callers, callees


class Neighbour(NamedTuple):
    function: Function
    weight: int
    calls: int | None


class Neighbours(NamedTuple):
    """The heaviest first."""

    callers: list[Neighbour]
    callees: list[Neighbour]

    @classmethod
    def of(cls, totals: Totals, function: Function) -> "Neighbours":
        number = totals.functions.index(function)
        counts = _neighbours(totals.calls, number, True) if totals.calls else (Counter(), Counter())
        return cls._make(
            [
                Neighbour(other, weights[other], calls[other] if totals.calls else None)
                for other in sorted({*weights, *calls}, key=lambda other: (-weights[other], other))
            ]
            for weights, calls in zip(_neighbours(totals, number), counts, strict=True)
        )


def callers_and_callees(totals: Totals, cost: Cost, limit: int) -> Iterator[str]:
    """`limit` 0 lists all of them."""
    function, whole = cost.function, totals.paths.total()
    found, rows = Neighbours.of(totals, function), list[Row]()
    for title, ranked in ("caller", found.callers), ("callee", found.callees):
        rows += [
            (),
            ("of all", "of it", totals.unit, "calls" if totals.calls else None, "module", title),
        ]
        for other, weight, calls in ranked[: limit or None]:
            shares = share(weight, whole), share(weight, cost.total)
            count = None if calls is None else f"{calls:,}"
            rows.append((*shares, f"{weight:,}", count, other.module, other.label))
        hidden = len(ranked[limit:]) if limit else 0
        if hidden or not ranked:
            note = f"and {hidden:,} more; --top 0 lists all" if hidden else "none"
            rows.append(("", "", "", "" if totals.calls else None, "", note))
    where = f" in {function.module}" if function.module else ""
    entered = sum(caller.calls or 0 for caller in found.callers)
    called = f", {entered:,} calls" if totals.calls else ""
    yield heading(totals)
    yield (
        f"{function.label}{where}: self {cost.own / whole:.2%} ({cost.own:,}), "
        f"total {cost.total / whole:.2%} ({cost.total:,}){called}\n"
    )
    yield from aligned(rows, texts=2)
