"""The formats that `report` and `record` write, and the options that choose among them."""

import functools
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import click

from unspool.cli.options import PATH, Command, with_options
from unspool.cli.output import writing, writing_binary, writing_bytes
from unspool.errors import UnspoolError
from unspool.frames import printable
from unspool.profile.model import OFF_CPU
from unspool.profile.totals import Totals, totals_by_event, wall_time
from unspool.sources.recording import Recording

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the user wants written."""

    output: Path | None
    kind: str | None
    event: str | None
    by_period: bool
    top: int
    verbose: bool = False


class Format(NamedTuple):
    """`writer` imports what it needs, and opens its output before it takes the first sample."""

    suffixes: tuple[str, ...]
    writer: Callable[[Recording, Request], None]

    def write(self, recording: Recording, request: Request) -> None:
        if not request.verbose:
            self.writer(recording, request)
            return
        from unspool.cli.processes import ProcessTable

        table = ProcessTable(recording.sampled("--verbose"))
        recording.profile.watchers.append(table.take)
        self.writer(recording, request)
        for line in table.lines("pid / sample counts"):
            click.echo(printable(line), err=True)


def chosen_events(names: list[str], name: str, source: str) -> list[str]:
    """An event's name may be given without its modifiers."""
    found = [event for event in names if name == event]
    found = found or [event for event in names if name == event.rpartition(":")[0]]
    if not found:
        advice = f"give --event one of {', '.join(names)}"
        raise UnspoolError(source, f"it has no samples of {name}", advice)
    return found


def wanted_events(names: list[str], recording: Recording, request: Request) -> list[str]:
    order = {name: n for n, name in enumerate(recording.events)}
    names = sorted(names, key=lambda name: order.get(name, 0))
    return chosen_events(names, request.event, recording.name) if request.event else names


def first_event(names: list[str], recording: Recording, request: Request) -> str:
    """For a format that holds one."""
    first, *others = wanted_events(names, recording, request)
    if others:
        log.warning("showing %s only; --event selects another of %s", first, ", ".join(others))
    return first


def _by_event(recording: Recording, request: Request) -> dict[str, Totals]:
    events = totals_by_event(recording.profile, request.by_period)
    recording.close()
    events = events or [Totals(name, "samples", [], Counter()) for name in recording.events[:1]]
    return {totals.event: totals for totals in events}


def _totals(recording: Recording, request: Request) -> list[Totals]:
    events = _by_event(recording, request)
    return [events[name] for name in wanted_events(list(events), recording, request)]


def _one_event(recording: Recording, request: Request) -> Totals:
    events = _by_event(recording, request)
    times = [totals for name, totals in events.items() if totals.unit == "ns" and name != OFF_CPU]
    if OFF_CPU in events and times and not request.event:
        return wall_time(times[0], events[OFF_CPU])
    return events[first_event(list(events), recording, request)]


def _top(recording: Recording, request: Request) -> None:
    from unspool.outputs.top import top_table

    with writing(request.output) as write:
        tables = (top_table(totals, request.top) for totals in _totals(recording, request))
        write(["\n".join(map("".join, tables))])


def _folded(recording: Recording, request: Request) -> None:
    from unspool.outputs.folded import folded_lines

    with writing_bytes(request.output) as file:
        file.writelines(folded_lines(_one_event(recording, request)))


def _svg(recording: Recording, request: Request) -> None:
    from unspool.outputs.svg import flame_graph

    with writing(request.output) as write:
        write(flame_graph(_one_event(recording, request), recording.name))


def _export(name: str) -> Callable[[Recording, Request], None]:
    return lambda *arguments: resolve_name(f"unspool.cli.exports:write_{name}")(*arguments)


def _html(recording: Recording, request: Request) -> None:
    from unspool.cli.summary import advice_by_end, notes
    from unspool.outputs.columns import Columns
    from unspool.outputs.html import page

    with writing(request.output) as write:
        columns = Columns(recording.profile, request.by_period)
        recording.close()
        names = columns.events or recording.events[:1]
        events = list(dict.fromkeys(wanted_events(names, recording, request) + names))
        trust = advice_by_end(recording), notes(recording)
        write([page(columns, recording.name, events, bool(request.event), *trust)])


def _gmon(recording: Recording, request: Request) -> None:
    from unspool.cli.gmon import write_gmon

    write_gmon(recording.sampled("the gmon format"), request)


def _perf(recording: Recording, request: Request) -> None:
    from unspool.sources.perf.chains import write_chains

    sampled = recording.sampled("the perf format")
    with writing_binary(request.output) as file:
        write_chains(sampled, file)


FORMATS = {
    "top": Format((".txt",), _top),
    "folded": Format((".folded", ".collapsed"), _folded),
    "html": Format((".html", ".htm"), _html),
    "svg": Format((".svg",), _svg),
    "pprof": Format((".pb.gz", ".pprof"), _export("pprof")),
    "firefox": Format((".json", ".json.gz"), _export("firefox")),
    "callgrind": Format((".callgrind",), _export("callgrind")),
    "gmon": Format((), _gmon),
    "perf": Format((".data", ".perf"), _perf),
}
SUFFIXES = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}


def _implied(output: Path | None) -> str | None:
    name = output.name.lower() if output else ""
    by_suffix = (kind for suffix, kind in SUFFIXES.items() if name.endswith(suffix))
    return next(by_suffix, "callgrind" if name.startswith("callgrind.out") else None)


_OPTIONS = (
    click.option("-o", "--output", type=PATH, metavar="OUT", help="Write here; - is stdout."),
    click.option(
        "--format",
        "kind",
        type=click.Choice(list(FORMATS)),
        help="By default, what the name of OUT implies.",
    ),
    click.option(
        "--weight",
        type=click.Choice(["samples", "period"]),
        help="Count each sample once (the default), or by the events that it stands for.",
    ),
    click.option(
        "--top",
        type=click.IntRange(0),
        default=30,
        metavar="N",
        help="How many functions the table lists: 30 by default, 0 for all.",
    ),
    click.option("-v", "--verbose", is_flag=True, help="Also print a table of the processes."),
)


def format_options(command: Command) -> Command:
    """Gives the command a `request` argument, whose `kind` is None if nothing implies one."""

    @functools.wraps(command)
    def wrapper(
        output: Path | None,
        kind: str | None,
        weight: str | None,
        top: int,
        verbose: bool,
        **others: Any,
    ) -> None:
        kind = kind or _implied(output)
        command(request=Request(output, kind, None, weight == "period", top, verbose), **others)

    return with_options(_OPTIONS, wrapper)
