"""Joins a recording to each of our own formats. Those of other viewers are in exports.py."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from unspool.errors import UnspoolError
from unspool.profile.model import OFF_CPU, is_time
from unspool.profile.patterns import Pattern, hint
from unspool.profile.totals import Totals, totals_by_event, wall_time
from unspool.reports.request import Request, first_event, wanted_events
from unspool.sources.recording import Recording
from unspool.writing import writing, writing_binary, writing_bytes

log = logging.getLogger(__name__)


def _by_event(recording: Recording, request: Request) -> dict[str, Totals]:
    events = totals_by_event(recording.profile, request.by_period)
    recording.close()
    events = events or [Totals(name, "samples", [], Counter()) for name in recording.events[:1]]
    return {totals.event: totals for totals in events}


def _totals(recording: Recording, request: Request) -> list[Totals]:
    events = _by_event(recording, request)
    wanted = [events[name] for name in wanted_events(list(events), recording, request)]
    return [totals for totals in wanted if totals.calls] or wanted


def _one_event(recording: Recording, request: Request) -> Totals:
    events = _by_event(recording, request)
    times = [totals for name, totals in events.items() if totals.unit == "ns" and name != OFF_CPU]
    clocks = [name for name in recording.events if is_time(name) and name != OFF_CPU]
    if OFF_CPU in events and clocks and not times:  # a filter has left only waits
        times = [replace(events[OFF_CPU], event=clocks[0], paths=Counter())]
    if OFF_CPU in events and times and not request.event:
        return wall_time(times[0], events[OFF_CPU])
    return events[first_event(list(events), recording, request)]


def _callers(events: list[Totals], name: str, limit: int, source: str) -> list[Iterator[str]]:
    """A table for each function that the name matches, the dearest first."""
    from unspool.outputs.calls import callers_and_callees

    pattern = Pattern(name)
    costs = [(t, cost) for t in events for cost in sorted(t.costs(), key=lambda c: -c.total)]
    found = [(totals, cost) for totals, cost in costs if pattern.matches(cost.function.label)]
    if not found:
        advice = hint(name, (cost.function.label for _, cost in costs))
        raise UnspoolError(source, f"--callers {name} matches nothing", advice)
    if limit and found[limit:]:
        log.warning("%s matches %d functions; --top 0 shows all", name, len(found))
    return [callers_and_callees(totals, cost, limit) for totals, cost in found[: limit or None]]


def write_top(recording: Recording, request: Request) -> None:
    from unspool.outputs.calls import call_tree
    from unspool.outputs.top import top_table

    with writing(request.output) as write:
        events = _totals(recording, request)
        if request.callers is not None:
            tables = _callers(events, request.callers, request.top, recording.name)
        elif request.tree is not None:
            tables = [call_tree(totals, request.tree) for totals in events]
        else:
            tables = [top_table(totals, request.top) for totals in events]
        write(["\n".join(map("".join, tables))])


def write_folded(recording: Recording, request: Request) -> None:
    from unspool.outputs.folded import folded_lines

    with writing_bytes(request.output) as file:
        file.writelines(folded_lines(_one_event(recording, request)))


def write_svg(recording: Recording, request: Request) -> None:
    from unspool.outputs.svg import flame_graph

    with writing(request.output) as write:
        write(flame_graph(_one_event(recording, request), recording.name))


def write_html(recording: Recording, request: Request) -> None:
    from unspool.outputs.columns import Columns
    from unspool.outputs.html import page
    from unspool.reports.summary import advice_by_end, notes

    with writing(request.output) as write:
        columns = Columns(recording.profile, request.by_period)
        recording.close()
        names = columns.events or recording.events[:1]
        events = list(dict.fromkeys(wanted_events(names, recording, request) + names))
        trust = advice_by_end(recording), notes(recording)
        write([page(columns, recording.name, events, bool(request.event), *trust)])


def write_perf(recording: Recording, request: Request) -> None:
    from unspool.sources.perf.chains import is_live, write_chains

    sampled = recording.sampled("the perf format")
    with writing_binary(request.output, is_live(sampled)) as file:
        write_chains(sampled, file)
