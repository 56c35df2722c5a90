"""A command's messages."""

import contextlib

import click

from unspool.frames import printable
from unspool.origins import as_given


def say(*lines: str) -> None:
    """To standard error. If that is full or closed, the command's data is still written."""
    with contextlib.suppress(OSError):
        text = "".join(f"{printable(as_given(line))}\n" for line in lines)
        click.echo(text, nl=False, err=True)
