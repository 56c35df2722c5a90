from pathlib import Path

import click

from unspool.cli.filtering import filter_options
from unspool.cli.formats import source_dir_option, weight_option
from unspool.cli.options import PATH, output_option, unwinding_options
from unspool.cli.output import say
from unspool.cli.reading import reading
from unspool.profile.filters import Filters
from unspool.reports.annotating import write_annotation
from unspool.reports.request import Request
from unspool.session import Session

_FUNCTIONS = 5


@click.command()
@click.argument("file", type=PATH)
@click.argument("function")
@source_dir_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@output_option
@weight_option
@click.option(
    "--top",
    type=click.IntRange(0),
    default=_FUNCTIONS,
    metavar="N",
    help=f"How many of the functions that match are shown: {_FUNCTIONS} by default, 0 for all.",
)
@filter_options
@unwinding_options
def annotate(
    file: Path,
    function: str,
    source_dirs: tuple[Path, ...],
    as_json: bool,
    output: Path | None,
    weight: str | None,
    top: int,
    filters: Filters,
    session: Session,
) -> None:
    """Show a function's source and instructions, with what each costs.

    FILE is a recording, or the callgrind file of a trace. FUNCTION is a name as `report` prints
    it, in which * is a wildcard, or MODULE+0xSTART.
    """
    suffix = output.suffix.lower() if output else ""
    if suffix in (".html", ".htm"):
        raise click.UsageError("for a page, give that name to `unspool report --with-source -o`")
    as_json = as_json or suffix == ".json"
    unwinding, by_period = session._unwinding(), weight == "period"
    request = Request(
        output, None, filters.event, by_period, top, as_json=as_json, source_dirs=source_dirs
    )
    with reading(file, unwinding, output, filters=filters, by_period=by_period) as recording:
        say(*write_annotation(recording, request, function, unwinding.lines))
