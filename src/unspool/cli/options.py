"""The options that several commands share."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unspool.errors import UnspoolError
from unspool.rules.candidates import DEFAULT_METHODS, Methods, methods_named
from unspool.session import Session

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

log = logging.getLogger(__name__)

PATH = click.Path(path_type=Path, allow_dash=True, readable=False)
WORD = click.Path(allow_dash=True, readable=False)  # of a command; completed as a file
Command = Callable[..., None]


class _Folder(click.Path):
    """Unlike `file_okay=False`, it leaves the refusal of a file to the command."""

    def shell_complete(self, *arguments: Any) -> "list[CompletionItem]":
        return click.Path(file_okay=False).shell_complete(*arguments)


FOLDER = _Folder(path_type=Path, allow_dash=True, readable=False)


def completing(words: Iterable[str], separator: str = "") -> Callable[..., list[str]]:
    """For `shell_complete`. With a separator, it completes the last item of a list."""

    def complete(context: click.Context, option: click.Parameter, text: str) -> list[str]:
        head = text[: text.rfind(separator) + 1] if separator else ""
        return [head + word for word in words if (head + word).startswith(text)]

    return complete


def percent(text: str) -> float:
    """The type of an option."""
    with contextlib.suppress(ValueError):
        if (number := float(text.removesuffix("%"))) >= 0:
            return number
    raise click.BadParameter(f"{text!r} is no percentage, such as 5 or 0.5")


class Seconds(click.FloatRange):
    """The type of an option. A plain range lets `nan` through."""

    def __init__(self, longest: float) -> None:
        super().__init__(0, longest, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (seconds := super().convert(value, param, ctx)) > 0:
            self.fail(f"{value!r} is not a number of seconds", param, ctx)
        return seconds


def _methods(context: click.Context, option: click.Parameter, text: str | None) -> Methods:
    try:
        return methods_named(None if text is None else [name.strip() for name in text.split(",")])
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_LOCATING = (
    click.option(
        "--sysroot",
        type=PATH,
        metavar="DIR",
        multiple=True,
        help="The target's files, at their own paths: a folder, tar file, .deb, .ipk or squashfs."
        " Its .debug is read as perf's cache.",
    ),
    click.option(
        "--debug-dir",
        type=PATH,
        metavar="DIR",
        multiple=True,
        help="Debug files or a build tree, searched at any depth. It may be packed, as a sysroot.",
    ),
    click.option(
        "--symbols",
        type=WORD,
        metavar="[MODULE=]FILE",
        multiple=True,
        help="Names for a stripped binary: its linker map, or what nm printed before stripping.",
    ),
    click.option("--vdso", type=PATH, metavar="FILE", help="The vDSO, if the recording lacks it."),
)
methods_option = click.option(
    "--methods",
    metavar="LIST",
    callback=_methods,
    shell_complete=completing(DEFAULT_METHODS, ","),
    help=f"Unwind by these only, in this order. The default is {','.join(DEFAULT_METHODS)}.",
)
no_inline_option = click.option(
    "--no-inline", is_flag=True, help="Leave out source lines and inline frames."
)
no_tail_calls_option = click.option(
    "--no-tail-calls", is_flag=True, help="Leave out the functions that left by a jump."
)
_UNWINDING = (
    click.option("--kallsyms", type=PATH, metavar="FILE", help="The target's /proc/kallsyms."),
    methods_option,
    no_inline_option,
    no_tail_calls_option,
)


output_option = click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="Write here; - is stdout."
)
order_option = click.option(
    "--order",
    "caller_first",
    type=click.Choice(["callee-first", "caller-first"]),
    callback=lambda context, option, order: order == "caller-first",
    help="Which end of a stack comes first: by default the callee, its innermost frame.",
)


def with_options(options: tuple[Callable[[Command], Command], ...], command: Command) -> Command:
    return functools.reduce(lambda f, option: option(f), reversed(options), command)


def locating_options(command: Command) -> Command:
    """Gives the command a `session` argument, which also has any of the unwinding options."""

    @functools.wraps(command)
    def wrapper(
        sysroot: tuple[Path, ...],
        debug_dir: tuple[Path, ...],
        symbols: tuple[str, ...],
        vdso: Path | None,
        kallsyms: Path | None = None,
        methods: Methods | None = None,
        no_inline: bool = False,
        no_tail_calls: bool = False,
        **others: Any,
    ) -> None:
        session = Session(
            sysroot=sysroot,
            debug_dir=debug_dir,
            symbols=symbols,
            vdso=vdso,
            kallsyms=checked_kallsyms(kallsyms),
            methods=methods,
            inline=not no_inline,
            tail_calls=not no_tail_calls,
        )
        try:
            command(session=session, **others)
        except click.exceptions.Exit:  # it has done its work, and has a status to give
            session._warn_of_unused_listings()
            raise
        except UnspoolError:  # as when a name that the listing has matches nothing
            if (listings := session._locator.listings) and listings.were_compared:
                listings.warn_of_unused()
            raise
        session._warn_of_unused_listings()

    return with_options(_LOCATING, wrapper)


def checked_kallsyms(path: Path | None) -> Path | None:
    if path and (path.is_dir() or not path.exists()):
        raise UnspoolError(path, "no such file", "give a copy of the target's /proc/kallsyms")
    return path


def unwinding_options(command: Command) -> Command:
    """Likewise, with all of them."""
    return locating_options(with_options(_UNWINDING, command))
