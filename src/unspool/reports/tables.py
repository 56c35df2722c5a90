"""The `top` format: the functions, the lines, the call tree or some callers, as text or JSON."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from unspool.errors import UnspoolError
from unspool.frames import printable
from unspool.profile.matching import unnamed_in
from unspool.profile.patterns import Pattern, hint
from unspool.profile.totals import Cost, Totals
from unspool.reports.request import Request
from unspool.sources.recording import Recording

if TYPE_CHECKING:
    from unspool.profile.places import Costs, SourceLine

log = logging.getLogger(__name__)


def _matching(events: list[Totals], name: str, limit: int, source: str) -> list[list[Cost]]:
    """By event: the functions that --callers names, the dearest first."""
    pattern = Pattern(name)
    costs = [sorted(totals.costs(), key=lambda cost: -cost.total) for totals in events]
    found = [[cost for cost in each if pattern.matches(cost.function.label)] for each in costs]
    if not any(found):
        advice = hint(name, (cost.function.label for each in costs for cost in each))
        raise UnspoolError(source, f"--callers {name} matches nothing", advice)
    if limit and (most := max(map(len, found))) > limit:
        log.warning("%s matches %d functions; --top 0 shows all", name, most)
    return [each[: limit or None] for each in found]


class Tables:
    """Of a recording that has been read, with a Totals for each event to show."""

    def __init__(self, recording: Recording, events: list[Totals], request: Request) -> None:
        self._recording, self._events, self._request = recording, events, request
        self.remarks: list[str] = []

    def text(self) -> list[str]:
        return ["\n".join(map("".join, self._tables()))]

    def _tables(self) -> Iterator[Iterator[str]]:
        from unspool.outputs.calls import call_tree, callers_and_callees
        from unspool.outputs.top import top_table

        request, events = self._request, self._events
        if request.callers is not None:
            found = _matching(events, request.callers, request.top, self._recording.name)
            for totals, costs in zip(events, found, strict=True):
                yield from (callers_and_callees(totals, cost, request.top) for cost in costs)
            self._describe([cost for costs in found for cost in costs])
        elif request.tree is not None:
            yield from (call_tree(totals, request.tree) for totals in events)
        elif request.lines:
            from unspool.outputs.lines import line_table

            for totals, lines in zip(events, self._lines(), strict=True):
                yield line_table(lines, totals.event, totals.unit, request.top)
        else:
            ranked = [totals.costs() for totals in events]
            for totals, costs in zip(events, ranked, strict=True):
                yield top_table(totals, costs, request.top)
            self._describe([cost for costs in ranked for cost in costs[: request.top or None]])

    def json(self) -> list[str]:
        from unspool.outputs import documents

        request, events = self._request, self._events
        found: list[dict[str, Any]] = list(map(documents.event_as_json, events))
        if request.callers is not None:
            matching = _matching(events, request.callers, request.top, self._recording.name)
            for event, totals, costs in zip(found, events, matching, strict=True):
                event["functions"] = [
                    row | documents.neighbours_as_json(totals, cost.function, request.top)
                    for row, cost in zip(
                        documents.functions_as_json(totals, costs), costs, strict=True
                    )
                ]
        elif request.tree is not None:
            for event, totals in zip(found, events, strict=True):
                event["tree"] = documents.tree_as_json(totals, request.tree)
        elif request.lines:
            for event, lines in zip(found, self._lines(), strict=True):
                event["lines"] = documents.lines_as_json(lines, request.top)
        else:
            for event, totals in zip(found, events, strict=True):
                costs = totals.costs()[: request.top or None]
                event["functions"] = documents.functions_as_json(totals, costs)
        return documents.document_text({"source": self._recording.name, "events": found})

    def _lines(self) -> "list[Costs[SourceLine]]":
        from unspool.profile.places import Costs, line_costs

        found = line_costs(self._recording.profile, self._request.by_period)
        by_event = {printable(event): costs for event, costs in found.items()}
        if found and not any(line.file for costs in found.values() for line in costs.total):
            advice = "build with -g, or give debug files with --debug-dir"
            if self._recording.profile.summed:
                advice = "this file was written without them, so give the recording itself"
            self.remarks.append(f"no sample has a source line; {advice}")
        return [by_event.get(totals.event, Costs()) for totals in self._events]

    def _describe(self, costs: list[Cost]) -> None:
        if nameless := [cost.function for cost in costs if unnamed_in(cost.function.label)]:
            from unspool.reports.nameless import descriptions

            self.remarks += descriptions(self._recording, nameless)
