import logging
from pathlib import Path

import click

from unspool.cli.options import PATH, Unwinding, unwinding_options
from unspool.cli.output import writing
from unspool.cli.reading import reading
from unspool.errors import UnspoolError
from unspool.outputs.folded import folded_lines
from unspool.outputs.top import top_table
from unspool.profile.totals import Totals, totals_by_event

log = logging.getLogger(__name__)

_FORMATS = {".txt": "top", ".folded": "folded", ".collapsed": "folded", ".svg": "svg"}


def _format_for(output: Path | None) -> str:
    if output is None or str(output) == "-":
        return "top"
    if found := _FORMATS.get(output.suffix.lower()):
        return found
    raise click.UsageError(f"{output}: end the name in {', '.join(_FORMATS)}, or give --format")


def _chosen(events: list[Totals], name: str, source: str) -> list[Totals]:
    """An event's name may be given without its modifiers."""
    found = [totals for totals in events if name == totals.event]
    found = found or [totals for totals in events if name == totals.event.rpartition(":")[0]]
    if not found:
        names = ", ".join(totals.event for totals in events)
        raise UnspoolError(source, f"it has no samples of {name}", f"give --event one of {names}")
    return found


@click.command()
@click.argument("file", type=PATH)
@click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="Write here, not to standard output."
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(dict.fromkeys(_FORMATS.values()))),
    help="By default, what the name of OUT implies, or top.",
)
@click.option("--event", metavar="NAME", help="Which event, if several were recorded.")
@click.option(
    "--weight",
    type=click.Choice(["samples", "period"]),
    default="samples",
    help="Count each sample once (the default), or by the events that it stands for.",
)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=30,
    metavar="N",
    help="How many functions the table lists: 30 by default, 0 for all.",
)
@unwinding_options
def report(
    file: Path,
    output: Path | None,
    kind: str | None,
    event: str | None,
    weight: str,
    top: int,
    unwinding: Unwinding,
) -> None:
    """List the top functions, or write folded stacks or a flame graph.

    FILE is a perf.data recording, or - for standard input.
    """
    kind = kind or _format_for(output)
    with reading(file, unwinding, output) as recording, writing(output) as write:
        events = totals_by_event(recording.profile, by_period=weight == "period")
        recording.close()
        order = {event.name: n for n, event in enumerate(recording.header.events)}
        events.sort(key=lambda totals: order.get(totals.event, 0))
        events = _chosen(events, event, recording.name) if event else events
        if kind == "top":
            write(["\n".join("".join(top_table(totals, top)) for totals in events)])
            return
        first, *others = events
        if others:
            names = ", ".join(totals.event for totals in others)
            log.warning("showing %s only; --event selects another of %s", first.event, names)
        if kind == "svg":
            from unspool.outputs.svg import flame_graph

            write(flame_graph(first, recording.name))
        else:
            write(folded_lines(first))
