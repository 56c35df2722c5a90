import sys
from pathlib import Path

import click

from unspool.cli.filtering import filter_options
from unspool.cli.options import PATH, order_option, output_option, unwinding_options
from unspool.cli.reading import reading, usual_recording
from unspool.outputs.script import json_lines, text_lines
from unspool.profile.filters import Filters
from unspool.session import Session
from unspool.writing import writing_bytes


@click.command()
@click.argument("file", type=PATH, required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, an object a sample.")
@output_option
@order_option
@filter_options
@unwinding_options
def script(
    file: Path | None,
    as_json: bool,
    output: Path | None,
    caller_first: bool,
    filters: Filters,
    session: Session,
) -> None:
    """Print every sample's stack.

    FILE is a perf.data recording, or - for standard input: by default unspool.data,
    or else perf.data.
    """
    file = file or usual_recording()
    progress = output is not None or not sys.stdout.isatty()
    lines = json_lines if as_json else text_lines
    with (
        reading(file, session._unwinding(), output, progress, filters) as recording,
        writing_bytes(output) as out,
    ):
        out.writelines(lines(recording.sampled("`script`").profile, caller_first))
