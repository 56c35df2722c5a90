from pathlib import Path
from typing import Any

import click

from unspool.cli.filtering import filter_options
from unspool.cli.formats import top_option, weight_option
from unspool.cli.options import (
    FOLDER,
    PATH,
    Command,
    checked_kallsyms,
    output_option,
    percent,
    unwinding_options,
    with_options,
)
from unspool.cli.output import say
from unspool.cli.reading import reading
from unspool.outputs.difference import figures
from unspool.profile.filters import Filters
from unspool.reports.differences import SUFFIXES, comparison_of, difference_text, read_to_compare
from unspool.session import Session
from unspool.writing import writing

_SIDES = ("before", "after")
_REGRESSED = 3  # the exit status
_NAMED = 10  # regressions


def _side_options(command: Command) -> Command:
    options = tuple(
        click.option(
            f"--{side}-{name}",
            type=FOLDER if name == "sysroot" else PATH,
            metavar="DIR" if name == "sysroot" else "FILE",
            multiple=name == "sysroot",
            help=f"As --{name}, for {side.upper()} alone.",
        )
        for name in ("sysroot", "kallsyms", "vdso")
        for side in _SIDES
    )
    return with_options(options, command)


def _session_of(side: str, given: dict[str, Any]) -> Session:
    return Session(
        sysroot=[*given[f"{side}_sysroot"], *given["sysroot"]],
        debug_dir=given["debug_dir"],
        vdso=given[f"{side}_vdso"] or given["vdso"],
        kallsyms=checked_kallsyms(given[f"{side}_kallsyms"]) or given["kallsyms"],
        methods=given["methods"],
        inline=not given["no_inline"],
        tail_calls=not given["no_tail_calls"],
    )


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@output_option
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(SUFFIXES.values())),
    help="A table or a flame graph. By default, what the name of OUT implies.",
)
@click.option(
    "--fail-over",
    type=percent,
    metavar="PERCENT",
    help="Exit with status 3 if a function's cost grew by more than this, beyond noise.",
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
    fail_over: float | None,
    weight: str | None,
    top: int,
    filters: Filters,
    **_: object,
) -> None:
    """Show which functions grew and shrank between two profiles.

    Each is a recording, a trace or folded stacks, of any build and architecture.
    """
    if (
        not kind
        and output
        and str(output) != "-"
        and not (kind := SUFFIXES.get(output.suffix.lower()))
    ):
        raise click.UsageError(f"{output}: end the name in {', '.join(SUFFIXES)}, or give --format")
    if str(before) == str(after) == "-":
        raise click.UsageError("only one of BEFORE and AFTER can be standard input")
    unwindings = [_session_of(side, context.params)._unwinding() for side in _SIDES]
    with writing(output) as write:
        sides, by_period = [], weight == "period"
        for side, path, chosen in zip(_SIDES, (before, after), unwindings, strict=True):
            with reading(
                path, chosen, output, filters=filters, lead=f"{side}: ", by_period=by_period
            ) as recording:
                sides.append(read_to_compare(recording, by_period))
        comparison = comparison_of(*sides)
        write(difference_text(comparison, kind, top))
    if fail_over is not None and (found := list(comparison.regressions(fail_over / 100))):
        for name, cost, change in found[:_NAMED]:
            old, new, growth = figures(change, comparison.exact)
            say(f"over {fail_over:g}%: {name}, {cost} cost from {old} to {new} ({growth})")
        if found[_NAMED:]:
            say(f"and {len(found) - _NAMED:,} more")
        context.exit(_REGRESSED)
