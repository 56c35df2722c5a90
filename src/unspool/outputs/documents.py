"""The tables of `report` as JSON. docs/profiling.md describes the keys."""

import json
from collections import Counter
from typing import Any

from unspool.outputs.calls import Neighbours, tree_rows
from unspool.profile.places import Costs, SourceLine, order_of_line
from unspool.profile.totals import Cost, Function, Totals

Json = dict[str, Any]


def document_text(document: Json) -> list[str]:
    return [json.dumps(document), "\n"]


def costs_as_json(own: int, total: int, whole: int) -> Json:
    return {
        "self_cost": own,
        "total_cost": total,
        "self_share": own / (whole or 1),
        "total_share": total / (whole or 1),
    }


def _named(function: Function) -> Json:
    return {"function": function.label, "module": function.module}


def event_as_json(totals: Totals) -> Json:
    ends = Counter[str]()
    for path, weight in totals.paths.items():
        ends[path.end] += weight
    whole = {"event": totals.event, "unit": totals.unit, "cost": ends.total()}
    return whole | {"ends": dict(sorted(ends.items(), key=lambda end: (-end[1], end[0])))}


def functions_as_json(totals: Totals, costs: list[Cost]) -> list[Json]:
    whole, calls = totals.paths.total(), totals.call_counts()
    return [
        _named(function)
        | costs_as_json(own, total, whole)
        | {"calls": calls[function] if totals.calls else None}
        for function, own, total in costs
    ]


def lines_as_json(costs: Costs[SourceLine], limit: int) -> list[Json]:
    return [
        _named(line.function)
        | {"file": line.file, "line": line.line}
        | costs_as_json(costs.own[line], costs.total[line], costs.whole)
        for line in costs.dearest_first(order_of_line)[: limit or None]
    ]


def tree_as_json(totals: Totals, least: float) -> list[Json]:
    """Flat, since a stack can be deeper than a parser of JSON will nest."""
    whole = totals.paths.total()
    return [
        _named(row.function)
        | {"depth": row.depth}
        | costs_as_json(row.own, row.total, whole)
        | {"calls": row.calls}
        for row in tree_rows(totals, least)
    ]


def neighbours_as_json(totals: Totals, function: Function, limit: int) -> Json:
    whole, found = totals.paths.total() or 1, Neighbours.of(totals, function)
    return {
        title: [
            _named(each.function)
            | {"cost": each.weight, "share": each.weight / whole, "calls": each.calls}
            for each in rows[: limit or None]
        ]
        for title, rows in (("callers", found.callers), ("callees", found.callees))
    }
