from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from unspool.cli.filtering import filter_options
from unspool.cli.formats import top_option, weight_option
from unspool.cli.options import (
    FOLDER,
    PATH,
    WORD,
    Command,
    checked_kallsyms,
    output_option,
    percent,
    unwinding_options,
    with_options,
)
from unspool.cli.output import say
from unspool.cli.reading import reading
from unspool.outputs.difference import regression_line, total_line
from unspool.profile.comparison import Comparison
from unspool.profile.filters import Filters
from unspool.reports.differences import (
    FORMATS,
    SUFFIXES,
    comparison_of,
    difference_text,
    read_to_compare,
)
from unspool.session import Session
from unspool.writing import writing

_SIDES = ("before", "after")
_REGRESSED = 3  # the exit status
_NAMED = 10  # regressions


def _side_options(command: Command) -> Command:
    kinds: dict[str, dict[str, Any]] = {
        "sysroot": {"type": FOLDER, "metavar": "DIR", "multiple": True},
        "symbols": {"type": WORD, "metavar": "[MODULE=]FILE", "multiple": True},
        "kallsyms": {"type": PATH, "metavar": "FILE"},
        "vdso": {"type": PATH, "metavar": "FILE"},
    }
    options = tuple(
        click.option(f"--{side}-{name}", help=f"As --{name}, for {side.upper()} alone.", **kind)
        for name, kind in kinds.items()
        for side in _SIDES
    )
    return with_options(options, command)


def _session_of(side: str, shared: Session, given: dict[str, Any]) -> Session:
    return shared._extended(
        sysroots=given[f"{side}_sysroot"],
        symbols=given[f"{side}_symbols"],
        vdso=given[f"{side}_vdso"],
        kallsyms=checked_kallsyms(given[f"{side}_kallsyms"]),
    )


def _passes(comparison: Comparison, fail_over: float) -> bool:
    """Says why not."""
    found, limit = list(comparison.regressions(fail_over / 100)), f"over {fail_over:g}%"
    for regression in found[:_NAMED]:
        say(f"{limit}: {regression_line(comparison, regression)}")
    if found[_NAMED:]:
        say(f"and {len(found) - _NAMED:,} more")
    total = comparison.total
    if not found and comparison.absolute and total and total.change.exceeds(fail_over / 100):
        say(f"the total is {limit}, but within noise; longer runs would tell")
    return not found


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@output_option
@click.option(
    "--format",
    "kind",
    type=click.Choice(FORMATS),
    help="A table, a flame graph, a page or JSON. By default, what the name of OUT implies.",
)
@click.option("--json", "as_json", is_flag=True, help="As --format json: one document.")
@click.option(
    "--absolute",
    is_flag=True,
    help="Compare amounts, such as CPU time, in place of each run's shares.",
)
@click.option(
    "--fail-over",
    type=percent,
    metavar="PERCENT",
    help="Exit with status 3 if a function's cost, or with --absolute the total, "
    "grew by more than this, beyond noise.",
)
@weight_option
@top_option
@filter_options
@unwinding_options
@_side_options
@click.pass_context
def diff(
    context: click.Context,
    /,
    before: Path,
    after: Path,
    output: Path | None,
    kind: str | None,
    as_json: bool,
    absolute: bool,
    fail_over: float | None,
    weight: str | None,
    top: int,
    filters: Filters,
    session: Session,
    **_: object,
) -> None:
    """Show which functions grew and shrank between two profiles.

    Each is a recording, a trace or folded stacks, of any build and architecture.
    """
    if as_json and kind not in (None, "json"):
        raise click.UsageError(f"give either --json or --format {kind}")
    if absolute and weight == "samples":
        raise click.UsageError("--absolute weighs each sample by its period; omit --weight")
    kind = "json" if as_json else kind
    if (
        not kind
        and output
        and str(output) != "-"
        and not (kind := SUFFIXES.get(output.suffix.lower()))
    ):
        raise click.UsageError(f"{output}: end the name in {', '.join(SUFFIXES)}, or give --format")
    if str(before) == str(after) == "-":
        raise click.UsageError("only one of BEFORE and AFTER can be standard input")
    sessions = [_session_of(side, session, context.params) for side in _SIDES]
    with writing(output) as write:
        sides, by_period = [], absolute or weight == "period"
        for side, path, own in zip(_SIDES, (before, after), sessions, strict=True):
            with reading(
                path,
                own._unwinding(),
                output,
                filters=filters,
                lead=f"{side}: ",
                by_period=by_period,
            ) as recording:
                sides.append(read_to_compare(recording, by_period))
            own._warn_of_unused_listings()
        before_side, after_side = sides
        comparison = comparison_of(before_side, after_side, absolute)
        has_top = context.get_parameter_source("top") is not ParameterSource.DEFAULT
        write(difference_text(comparison, kind, top if has_top else None, fail_over))
    if kind not in (None, "top") or (output and str(output) != "-"):  # no table is in sight
        say(total_line(comparison))
    if fail_over is not None and not _passes(comparison, fail_over):
        context.exit(_REGRESSED)
