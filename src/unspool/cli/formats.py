"""The formats that `report` and `record` write, and the options that choose among them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click

from unspool.cli import exports, writers
from unspool.cli.options import Command, output_option, with_options
from unspool.cli.output import say
from unspool.cli.request import Request
from unspool.sources.recording import Recording


class Format(NamedTuple):
    """A writer imports what it needs, and opens its output before the first sample."""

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
        say(*table.lines("pid / sample counts"))


FORMATS = {
    "top": Format((".txt",), writers.write_top),
    "folded": Format((".folded", ".collapsed"), writers.write_folded),
    "html": Format((".html", ".htm"), writers.write_html),
    "svg": Format((".svg",), writers.write_svg),
    "pprof": Format((".pb.gz", ".pprof"), exports.write_pprof),
    "firefox": Format((".json", ".json.gz"), exports.write_firefox),
    "callgrind": Format((".callgrind",), exports.write_callgrind),
    "gmon": Format((), exports.write_gmon),
    "perf": Format((".data", ".perf"), writers.write_perf, has_load_addresses=True),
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
