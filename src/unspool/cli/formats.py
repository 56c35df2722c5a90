"""The formats that `report` and `record` write, and the options that choose among them."""

import functools
import logging
from collections import Counter
from collections.abc import Callable, Iterator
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
from unspool.profile.patterns import Pattern, hint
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
    tree: float | None = None  # in place of the table, with branches of at least this share
    callers: str | None = None  # in place of the table, those of this function


class Format(NamedTuple):
    """`writer` imports what it needs, and opens its output before it takes the first sample."""

    suffixes: tuple[str, ...]
    writer: Callable[[Recording, Request], None]
    has_load_addresses: bool = False

    def write(self, recording: Recording, request: Request) -> None:
        if not self.has_load_addresses:
            recording.ignore_load_addresses()
        if not request.verbose:
            self.writer(recording, request)
            return
        from unspool.cli.processes import ProcessTable

        table = ProcessTable(recording.sampled("--verbose"))
        recording.profile.whole.watchers.append(table.take)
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
    if others and not recording.profile.exact:
        log.warning("showing %s only; --event selects another of %s", first, ", ".join(others))
    return first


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


def _top(recording: Recording, request: Request) -> None:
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
    "perf": Format((".data", ".perf"), _perf, has_load_addresses=True),
}
SUFFIXES = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}


def _implied(output: Path | None) -> str | None:
    name = output.name.lower() if output else ""
    by_suffix = (kind for suffix, kind in SUFFIXES.items() if name.endswith(suffix))
    return next(by_suffix, "callgrind" if name.startswith("callgrind.out") else None)


def chosen_format(request: Request) -> str:
    """For a command that prints the table by default."""
    output = request.output
    if not request.kind and output and str(output) != "-":
        raise click.UsageError(f"{output}: end the name in {', '.join(SUFFIXES)}, or give --format")
    return request.kind or "top"


output_option = click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="Write here; - is stdout."
)
weight_option = click.option(
    "--weight",
    type=click.Choice(["samples", "period"]),
    help="Count each sample once (the default), or by the events that it stands for.",
)
top_option = click.option(
    "--top",
    type=click.IntRange(0),
    default=30,
    metavar="N",
    help="How many functions the table lists: 30 by default, 0 for all.",
)
_OPTIONS = (
    output_option,
    click.option(
        "--format",
        "kind",
        type=click.Choice(list(FORMATS)),
        help="By default, what the name of OUT implies.",
    ),
    weight_option,
    top_option,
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
