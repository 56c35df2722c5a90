"""The options that choose samples and frames, alike in every command."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from unspool.cli.options import Command, with_options
from unspool.profile.filters import Filters
from unspool.profile.times import Span, parsed_span


def _span(context: click.Context, option: click.Parameter, text: str | None) -> Span | None:
    try:
        return None if text is None else parsed_span(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _numbers(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> tuple[int, ...]:
    return tuple(click.INT(word, option, context) for text in texts for word in text.split(","))


def _names(name: str, meaning: str) -> Callable[[Command], Command]:
    return click.option(name, metavar="NAME", multiple=True, help=meaning)


def _ids(name: str, meaning: str) -> Callable[[Command], Command]:
    return click.option(name, metavar="ID,…", multiple=True, callback=_numbers, help=meaning)


_OF_STORED = (  # `record` has its own --pid and --event, and no thread is known before it runs
    _ids("--pid", "Only these processes."),
    _ids("--tid", "Only these threads."),
    click.option("--event", metavar="NAME", help="Which event, if several were recorded."),
)
_OF_ANY = (
    _names("--comm", "Only threads with this command name. In any NAME, * is a wildcard."),
    click.option(
        "--time",
        metavar="FROM-TO",
        callback=_span,
        help="Only these seconds after the first sample; after @, as `script` prints them.",
    ),
    _names("--focus", "Only stacks that pass through this function."),
    _names("--focus-module", "Only stacks that pass through this program or library."),
    _names("--hide", "Leave out this function's frames. Its caller gets its cost."),
    _names("--hide-module", "Likewise for every function of a program or library."),
    click.option("--fold-recursion", is_flag=True, help="Show a recursive function once a stack."),
    click.option("--no-kernel", is_flag=True, help="Leave out the kernel's frames."),
)


def _filtering(command: Command, live: bool) -> Command:
    names = {field.name for field in dataclasses.fields(Filters)} - {"no_inline", "no_tail_calls"}
    names -= {"pid", "tid", "event"} if live else set()

    @functools.wraps(command)
    def wrapper(**others: Any) -> None:
        filters = Filters(**{name: others.pop(name) for name in names})
        command(filters=filters, **others)

    return with_options(_OF_ANY if live else _OF_STORED + _OF_ANY, wrapper)


def filter_options(command: Command) -> Command:
    """Gives the command a `filters` argument."""
    return _filtering(command, live=False)


def live_filter_options(command: Command) -> Command:
    """Likewise, for a command that makes its own recording."""
    return _filtering(command, live=True)
