"""The options that lead to a board."""

import functools
import shlex
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from unspool.cli.options import Command, with_options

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

    def log_in(self) -> "AbstractContextManager[Link]":
        from unspool.board.login import logged_in

        return logged_in(self.name, self.words)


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
