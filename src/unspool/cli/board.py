"""The options that lead to a board."""

import contextlib
import functools
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from unspool.cli.options import Command, with_options
from unspool.cli.output import say

if TYPE_CHECKING:
    from unspool.board.link import Link

_OPTIONS = (
    click.option("--ssh", metavar="DESTINATION", help="On this board, which needs only a shell."),
    click.option(
        "--via",
        metavar="COMMAND",
        help="The same through any command that runs a command line, such as 'adb shell'.",
    ),
)


class Board(NamedTuple):
    name: str
    words: list[str]

    @contextlib.contextmanager
    def log_in(self) -> "Iterator[Link]":
        from unspool.board.login import logged_in

        with logged_in(self.name, self.words) as link:
            if sys.stderr.isatty():
                link.tell = say
            yield link


def _board(ssh: str | None, via: str | None) -> Board | None:
    if ssh is not None and via is not None:
        raise click.UsageError("give either --ssh or --via")
    if ssh is not None:
        if not ssh or ssh.startswith("-") or len(ssh.split()) > 1:
            raise click.UsageError("--ssh takes USER@HOST; for options, use --via 'ssh -p 22 HOST'")
        return Board(ssh, ["ssh", ssh])
    if via is None:
        return None
    try:
        words = shlex.split(via)
    except ValueError as error:
        raise click.UsageError(f"--via: {str(error).lower()}; quote it as for a shell") from None
    if not words:
        raise click.UsageError("--via needs a command, such as 'adb shell'")
    return Board(f"`{via}`", words)


def board_options(command: Command) -> Command:
    """Gives the command a `board` argument, which is None for this machine."""

    @functools.wraps(command)
    def wrapper(ssh: str | None, via: str | None, **others: Any) -> None:
        command(board=_board(ssh, via), **others)

    return with_options(_OPTIONS, wrapper)
