from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from unspool.cli.filtering import filter_options
from unspool.cli.formats import chosen_format, format_options
from unspool.cli.many import Run, Sharing, sharing_options
from unspool.cli.options import PATH, percent, unwinding_options
from unspool.cli.output import say
from unspool.cli.reading import reading, usual_recording
from unspool.errors import UnspoolError
from unspool.profile.filters import Filters
from unspool.reports.formats import FORMATS, check_for_sum
from unspool.reports.recordings import are_several, name_of_sum, recordings_in, spare_recordings
from unspool.reports.request import Request
from unspool.reports.summary import summary
from unspool.session import Session

_LEAST = 0.5  # percent


def _report_sum(
    paths: Sequence[Path],
    kind: str,
    request: Request,
    filters: Filters,
    sharing: Sharing,
    session: Session,
) -> int:
    """Returns how many files have failed."""
    from unspool.reports.kept import Kept, Replay
    from unspool.reports.summing import Total, part_of

    name, failed = name_of_sum(paths), 0
    check_for_sum(name, kind, request.verbose)
    spare_recordings(request.output, paths, "one of the recordings")

    def read() -> Kept:
        nonlocal failed
        with Run(session, sharing, partial(recordings_in, paths, but=request.output)) as run:
            total = Total(name, session._rewording(run.workers))
            for part in run.results(partial(part_of, filters=filters, by_period=request.by_period)):
                try:
                    total.add(part)
                except UnspoolError as error:
                    failed += 1
                    say(f"unspool: {error}")
        failed += run.failed
        if failed and not total.count:
            raise click.exceptions.Exit(1)  # and so writes no output
        return total.finished(failed, run.passed_over, run.first_passed_over)

    recording = Replay(read, name)
    recording.locator = session._locator
    say(*FORMATS[kind].write(recording, request), *summary(recording))
    return failed


def _for_json(request: Request) -> Request:
    """Without --json, a name that ends in .json means the Firefox Profiler's format."""
    context = click.get_current_context()
    is_implied = not context.params["kind"]
    if request.kind not in (None, "top") and not (is_implied and request.kind == "firefox"):
        raise click.UsageError(f"--json prints a table, not the {request.kind} format")
    has_top = context.get_parameter_source("top") is not ParameterSource.DEFAULT
    return replace(request, kind="top", as_json=True, top=request.top if has_top else 0)


@click.command()
@click.argument("files", metavar="[FILE|FOLDER]...", type=PATH, nargs=-1)
@format_options
@click.option("--tree", is_flag=True, help="Print the call tree.")
@click.option(
    "--min-share",
    type=percent,
    metavar="PERCENT",
    help=f"Leave smaller branches out of the tree: {_LEAST} by default.",
)
@click.option("--callers", metavar="NAME", help="Print this function's callers and callees.")
@click.option("--lines", is_flag=True, help="List source lines in place of functions.")
@click.option("--json", "as_json", is_flag=True, help="Print any of these tables as one document.")
@filter_options
@sharing_options
@unwinding_options
def report(
    files: tuple[Path, ...],
    request: Request,
    tree: bool,
    min_share: float | None,
    callers: str | None,
    lines: bool,
    as_json: bool,
    filters: Filters,
    sharing: Sharing,
    session: Session,
) -> None:
    """List the top functions, or write a flame graph or another format.

    FILE is a recording, a pprof profile, folded stacks, or - for standard input: by default
    unspool.data, or else perf.data. Several are summed, as are those in a FOLDER.
    """
    if as_json:
        request = _for_json(request)
    output, kind = request.output, chosen_format(request)
    if tree + (callers is not None) + lines + (kind != "top") > 1:
        raise click.UsageError(
            "give only one of --tree, --callers, --lines and a format other than top"
        )
    if lines and not session._settings.inline:
        raise click.UsageError("--no-inline leaves out the lines that --lines lists")
    if min_share is not None and not tree:
        raise click.UsageError("--min-share goes with --tree")
    least = (_LEAST if min_share is None else min_share) / 100 if tree else None
    request = replace(request, event=filters.event, tree=least, callers=callers, lines=lines)
    paths = files or (usual_recording(),)
    if not are_several(paths):
        unwinding, by_period = session._unwinding(), request.by_period
        with reading(paths[0], unwinding, output, filters=filters, by_period=by_period) as one:
            say(*FORMATS[kind].write(one, request))
    elif _report_sum(paths, kind, request, filters, sharing, session):
        raise click.exceptions.Exit(1)
