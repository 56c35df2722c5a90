"""The dearest functions, as a table."""

from collections.abc import Iterator

from unspool.outputs.tables import aligned, share
from unspool.profile.totals import Cost, Totals


def heading(totals: Totals) -> str:
    return f"{totals.event}: {totals.paths.total():,} {totals.unit}\n"


def top_table(totals: Totals, costs: list[Cost], limit: int) -> Iterator[str]:
    """`costs` are those of `totals`. `limit` 0 lists every function."""
    whole, calls = totals.paths.total(), totals.call_counts()
    shown = costs[: limit or None]
    rows = [("self", "total", totals.unit, "calls" if calls else None, "module", "function")]
    for function, own, total in shown:
        count = f"{calls[function]:,}" if calls else None
        shares = share(own, whole), share(total, whole)
        rows.append((*shares, f"{own:,}", count, function.module, function.label))
    yield heading(totals)
    yield from aligned(rows, texts=2)
    if hidden := len(costs) - len(shown):
        yield f"and {hidden:,} more; --top 0 lists all\n"
