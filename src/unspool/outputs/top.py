"""The dearest functions, as a table."""

from collections.abc import Iterator

from unspool.profile.totals import Totals


def top_table(totals: Totals, limit: int) -> Iterator[str]:
    """`limit` 0 lists every function."""
    costs, whole = totals.costs(), totals.paths.total()
    shown = costs[: limit or None]
    digits = max(len(totals.unit), len(f"{whole:,}"))
    width = max((len(cost.function.module) for cost in shown), default=0)
    yield f"{totals.event}: {whole:,} {totals.unit}\n"
    yield f"{'self':>7} {'total':>7}  {totals.unit:>{digits}}  {'module':{width}}  function\n"
    for function, own, total in shown:
        shares = f"{own / (whole or 1):7.2%} {total / (whole or 1):7.2%}"
        yield f"{shares}  {own:{digits},}  {function.module:{max(width, 6)}}  {function.label}\n"
    if hidden := len(costs) - len(shown):
        yield f"and {hidden:,} more; --top 0 lists all\n"
