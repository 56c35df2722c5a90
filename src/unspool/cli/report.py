from dataclasses import replace
from pathlib import Path

import click

from unspool.cli.filtering import filter_options
from unspool.cli.formats import chosen_format, format_options
from unspool.cli.options import PATH, percent, unwinding_options
from unspool.cli.output import say
from unspool.cli.reading import reading
from unspool.profile.filters import Filters
from unspool.reports.formats import FORMATS
from unspool.reports.request import Request
from unspool.session import Session

_LEAST = 0.5  # percent


@click.command()
@click.argument("file", type=PATH)
@format_options
@click.option("--tree", is_flag=True, help="Print the call tree.")
@click.option(
    "--min-share",
    type=percent,
    metavar="PERCENT",
    help=f"Leave smaller branches out of the tree: {_LEAST} by default.",
)
@click.option("--callers", metavar="NAME", help="Print this function's callers and callees.")
@filter_options
@unwinding_options
def report(
    file: Path,
    request: Request,
    tree: bool,
    min_share: float | None,
    callers: str | None,
    filters: Filters,
    session: Session,
) -> None:
    """List the top functions, or write a flame graph or another format.

    FILE is a recording, folded stacks, or - for standard input.
    """
    output, kind = request.output, chosen_format(request)
    if tree + (callers is not None) + (kind != "top") > 1:
        raise click.UsageError("give only one of --tree, --callers and a format other than top")
    if min_share is not None and not tree:
        raise click.UsageError("--min-share goes with --tree")
    least = (_LEAST if min_share is None else min_share) / 100 if tree else None
    request = replace(request, event=filters.event, tree=least, callers=callers)
    with reading(
        file, session._unwinding(), output, filters=filters, by_period=request.by_period
    ) as recording:
        say(*FORMATS[kind].write(recording, request))
