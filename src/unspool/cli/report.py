from dataclasses import replace
from pathlib import Path

import click

from unspool.cli.formats import FORMATS, SUFFIXES, Request, format_options
from unspool.cli.options import PATH, Unwinding, unwinding_options
from unspool.cli.reading import reading


@click.command()
@click.argument("file", type=PATH)
@format_options
@click.option("--event", metavar="NAME", help="Which event, if several were recorded.")
@unwinding_options
def report(file: Path, request: Request, event: str | None, unwinding: Unwinding) -> None:
    """List the top functions, or write a flame graph or another format.

    FILE is a recording, or - for standard input.
    """
    output = request.output
    if not request.kind and output and str(output) != "-":
        raise click.UsageError(f"{output}: end the name in {', '.join(SUFFIXES)}, or give --format")
    with reading(file, unwinding, output) as recording:
        FORMATS[request.kind or "top"].write(recording, replace(request, event=event))
