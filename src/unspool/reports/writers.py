"""Joins a recording to each of our own formats. Those of other viewers are in exports.py."""

from collections import Counter
from dataclasses import replace

from unspool.profile.model import OFF_CPU, is_time
from unspool.profile.totals import Totals, totals_by_event, wall_time
from unspool.reports.request import Request, first_event, wanted_events
from unspool.sources.recording import Recording
from unspool.writing import writing, writing_binary, writing_bytes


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


def write_top(recording: Recording, request: Request) -> list[str]:
    from unspool.reports.tables import Tables

    with writing(request.output) as write:
        tables = Tables(recording, _totals(recording, request), request)
        write(tables.json() if request.as_json else tables.text())
    return tables.remarks


def write_folded(recording: Recording, request: Request) -> None:
    from unspool.outputs.folded import folded_lines

    with writing_bytes(request.output) as file:
        file.writelines(folded_lines(_one_event(recording, request)))


def write_svg(recording: Recording, request: Request) -> None:
    from unspool.outputs.svg import flame_graph

    with writing(request.output) as write:
        write(flame_graph(_one_event(recording, request), recording.name))


def write_html(recording: Recording, request: Request) -> list[str]:
    from unspool.annotation.code import Code
    from unspool.outputs.columns import Columns
    from unspool.outputs.html import page
    from unspool.outputs.page_code import PageCode
    from unspool.reports.annotating import missing_sources, source_files
    from unspool.reports.summary import advice_by_end, notes

    profile, code = recording.profile, None
    files = source_files(recording, request) if request.with_source else None
    with writing(request.output) as write:
        columns = Columns(profile, request.by_period)
        recording.close()
        names = columns.events or recording.events[:1]
        events = list(dict.fromkeys(wanted_events(names, recording, request) + names))
        trust = advice_by_end(recording), notes(recording)
        if request.with_code:
            found = Code(profile, recording.binary_of, with_sources=columns.has_lines)
            code = PageCode(profile, found, columns.steps, files, request.cores)
        write([page(columns, recording.name, events, bool(request.event), *trust, code)])
    return list(missing_sources(files)) if files else []


def write_perf(recording: Recording, request: Request) -> None:
    from unspool.sources.perf.chains import is_live, write_chains

    sampled = recording.sampled("the perf format")
    with writing_binary(request.output, is_live(sampled)) as file:
        write_chains(sampled, file)
