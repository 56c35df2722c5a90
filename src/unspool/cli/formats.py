"""The options that choose the format in which `report`, `record` and `trace` write."""

import functools
from pathlib import Path
from typing import Any

import click

from unspool.cli.options import FOLDER, Command, output_option, with_options
from unspool.errors import UnspoolError
from unspool.forking import usable_cores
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


def _folders(
    context: click.Context, option: click.Parameter, folders: tuple[Path, ...]
) -> tuple[Path, ...]:
    for folder in folders:
        if not folder.is_dir():
            raise UnspoolError(folder, "no such folder", "check --source-dir")
    return folders


source_dir_option = click.option(
    "--source-dir",
    "source_dirs",
    type=FOLDER,
    metavar="DIR",
    multiple=True,
    callback=_folders,
    help="Where the sources are, if not at the paths that they were compiled at.",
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
    click.option("--with-source", is_flag=True, help="Put the functions' source text in the page."),
    source_dir_option,
    click.option("--no-code", is_flag=True, help="Leave their instructions out of the page."),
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
        with_source: bool,
        source_dirs: tuple[Path, ...],
        no_code: bool,
        **others: Any,
    ) -> None:
        kind = kind or implied_format(output)
        if kind == "gmon" and str(output) == "-":
            raise click.UsageError("gmon is a folder of files: name one with -o")
        if (with_source or no_code) and kind != "html":
            raise click.UsageError("--with-source and --no-code go with a page: -o OUT.html")
        if with_source and no_code:
            raise click.UsageError("give only one of --with-source and --no-code")
        if source_dirs and not with_source:
            raise click.UsageError("--source-dir goes with --with-source")
        request = Request(
            output=output,
            kind=kind,
            event=None,
            by_period=weight == "period",
            top=top,
            verbose=verbose,
            with_code=not no_code,
            with_source=with_source,
            source_dirs=source_dirs,
            cores=usable_cores(),
        )
        command(request=request, **others)

    return with_options(_OPTIONS, wrapper)
