import logging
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
from unspool.errors import UnspoolError
from unspool.outputs.difference import difference_graph, difference_table, figures
from unspool.profile.comparison import Comparison
from unspool.profile.filters import Filters
from unspool.profile.model import CALLS, FOLDED, short_names
from unspool.profile.runs import Run, Samples
from unspool.session import Session
from unspool.writing import writing

log = logging.getLogger(__name__)

_FORMATS = {".txt": "top", ".svg": "svg"}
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


def _stem(event: str) -> str:
    return min([event.partition(":")[0], *short_names(event)], key=len)


def _runs(sides: list[tuple[Samples, list[str]]]) -> list[Run]:
    """Of the first event that both have, with its modifiers or without, or else of each's first."""
    (_, before), (_, after) = sides
    pairs = [(a, b) for a in before for b in after]
    alike = [(a, b) for a, b in pairs if _stem(a) == _stem(b)]
    stem = next((_stem(a) for a, _ in alike), None)
    equal = [(a, b) for a, b in alike if a == b and _stem(a) == stem]
    pair = (equal or alike or pairs)[0]
    if not alike and FOLDED not in pair:
        log.warning("the profiles have no event in common; comparing %s with %s", *pair)
    elif len(pairs) > 1:
        _, later = pair
        log.warning("comparing %s only; --event selects another", later)
    return [samples.run(event) for (samples, _), event in zip(sides, pair, strict=True)]


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@output_option
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(_FORMATS.values())),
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
        and not (kind := _FORMATS.get(output.suffix.lower()))
    ):
        raise click.UsageError(f"{output}: end the name in {', '.join(_FORMATS)}, or give --format")
    if str(before) == str(after) == "-":
        raise click.UsageError("only one of BEFORE and AFTER can be standard input")
    unwindings = [_session_of(side, context.params)._unwinding() for side in _SIDES]
    with writing(output) as write:
        sides = []
        for side, path, chosen in zip(_SIDES, (before, after), unwindings, strict=True):
            with reading(path, chosen, output, filters=filters, lead=f"{side}: ") as recording:
                recording.ignore_load_addresses()
                samples = Samples(recording.profile, weight == "period")
            order = {name: n for n, name in enumerate(recording.events)}
            events = sorted(samples.events, key=lambda name: order.get(name, 0))
            if not events:
                raise UnspoolError(recording.name, "it holds no samples", "record for longer")
            if recording.profile.exact:
                events = [event for event in events if event != CALLS] or events
            sides.append((samples, events))
        comparison = Comparison(*_runs(sides))
        write(difference_graph(comparison) if kind == "svg" else difference_table(comparison, top))
    if fail_over is not None and (found := list(comparison.regressions(fail_over / 100))):
        for name, cost, change in found[:_NAMED]:
            old, new, growth = figures(change, comparison.exact)
            say(f"over {fail_over:g}%: {name}, {cost} cost from {old} to {new} ({growth})")
        if found[_NAMED:]:
            say(f"and {len(found) - _NAMED:,} more")
        context.exit(_REGRESSED)
