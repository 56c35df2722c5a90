"""Who calls whom, as text: the whole tree, or the neighbours of one function."""

from collections import Counter
from collections.abc import Iterator

from unspool.outputs.tables import Row, aligned, share
from unspool.outputs.top import heading
from unspool.profile.totals import Cost, Function, Totals
from unspool.profile.tree import Rooted


def call_tree(totals: Totals, least: float) -> Iterator[str]:
    """Leaves out branches under the `least` share. An only callee is not indented further."""
    rooted = Rooted(totals.functions)
    tree, calls = rooted.tree(totals), rooted.tree(totals.calls) if totals.calls else None
    whole, hidden = tree.total(b""), 0
    rows: list[Row] = [("total", "self", totals.unit, "calls" if calls else None, "function")]
    pending = [(b"", "", "")]  # a node, what precedes its name, and what precedes its callees'
    while pending:
        node, lead, indent = pending.pop()
        if node:
            total, count = tree.total(node), f"{calls.own(node):,}" if calls else None
            shares = share(total, whole), share(tree.own(node), whole)
            rows.append((*shares, f"{total:,}", count, lead + rooted.function(node).label))
        children = sorted((-tree.total(c), rooted.function(c), c) for c in tree.children(node))
        shown = [child for weight, _, child in children if -weight >= least * whole]
        hidden += len(children) - len(shown)
        if len(shown) == 1:
            pending.append((shown[0], indent, indent))
        elif shown:
            pending.append((shown[-1], f"{indent}└─ ", f"{indent}   "))
            pending += [(child, f"{indent}├─ ", f"{indent}│  ") for child in shown[-2::-1]]
    yield heading(totals)
    yield from aligned(rows)
    if hidden:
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


def callers_and_callees(totals: Totals, cost: Cost, limit: int) -> Iterator[str]:
    """`limit` 0 lists all of them."""
    function, whole = cost.function, totals.paths.total()
    number = totals.functions.index(function)
    counts = _neighbours(totals.calls, number, True) if totals.calls else (Counter(), Counter())
    rows: list[Row] = []
    for title, weights, calls in zip(
        ("caller", "callee"), _neighbours(totals, number), counts, strict=True
    ):
        rows += [
            (),
            ("of all", "of it", totals.unit, "calls" if totals.calls else None, "module", title),
        ]
        ranked = sorted({*weights, *calls}, key=lambda other: (-weights[other], other))
        for other in ranked[: limit or None]:
            weight, count = weights[other], f"{calls[other]:,}" if totals.calls else None
            shares = share(weight, whole), share(weight, cost.total)
            rows.append((*shares, f"{weight:,}", count, other.module, other.label))
        hidden = len(ranked[limit:]) if limit else 0
        if hidden or not ranked:
            note = f"and {hidden:,} more; --top 0 lists all" if hidden else "none"
            rows.append(("", "", "", "" if totals.calls else None, "", note))
    where = f" in {function.module}" if function.module else ""
    called = f", {counts[0].total():,} calls" if totals.calls else ""
    yield heading(totals)
    yield (
        f"{function.label}{where}: self {cost.own / whole:.2%} ({cost.own:,}), "
        f"total {cost.total / whole:.2%} ({cost.total:,}){called}\n"
    )
    yield from aligned(rows, texts=2)
