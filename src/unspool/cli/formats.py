"""The options that choose the format in which `report`, `record` and `trace` write."""

import functools
from pathlib import Path
from typing import Any

import click

from unspool.cli.options import Command, output_option, with_options
from unspool.reports.formats import FORMATS, SUFFIXES, implied_format
from unspool.reports.request import TOP, Request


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
    default=TOP,
    metavar="N",
    help=f"How many functions the table lists: {TOP} by default, 0 for all.",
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
        kind = kind or implied_format(output)
        if kind == "gmon" and str(output) == "-":
            raise click.UsageError("gmon is a folder of files: name one with -o")
        command(request=Request(output, kind, None, weight == "period", top, verbose), **others)

    return with_options(_OPTIONS, wrapper)
