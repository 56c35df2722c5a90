"""The dearest source lines, as a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from unspool.frames import printable
from unspool.outputs.tables import Row, aligned, share
from unspool.profile.places import Costs, SourceLine, order_of_line


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """Each file's name, with as many of its folders as tell it from the others."""
    pending, short, depth = set(paths), dict[str, str](), 0
    while pending:
        alike, depth = defaultdict[str, list[str]](list), depth + 1
        for path in pending:
            alike["/".join(path.split("/")[-depth:])].append(path)
        short |= {found[0]: printable(end) for end, found in alike.items() if len(found) == 1}
        pending -= short.keys()
    return short


def line_table(costs: Costs[SourceLine], event: str, unit: str, limit: int) -> Iterator[str]:
    """`limit` 0 lists every line. What a function has in code with no lines is one row."""
    lines = costs.dearest_first(order_of_line)
    shown = lines[: limit or None]
    short = short_paths(line.file for line in lines if line.file)
    rows: list[Row] = [("self", "total", unit, "module", "line", "function")]
    for line in shown:
        own, place = costs.own[line], f"{short[line.file]}:{line.line}" if line.file else "?"
        shares = share(own, costs.whole), share(costs.total[line], costs.whole)
        rows.append((*shares, f"{own:,}", line.function.module, place, line.function.label))
    yield f"{event}: {costs.whole:,} {unit}\n"
    yield from aligned(rows, texts=3)
    if hidden := len(lines) - len(shown):
        yield f"and {hidden:,} more; --top 0 lists all\n"
