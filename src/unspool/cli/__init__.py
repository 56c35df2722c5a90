"""The `unspool` command: a thin module for each subcommand, imported only when it runs."""

import atexit
import contextlib
import logging
import os
import resource
import sys
from importlib import import_module
from pathlib import Path

import click

from unspool import __version__
from unspool.errors import UnspoolError
from unspool.frames import printable

_COMMANDS = (
    "archive",
    "check",
    "diff",
    "record",
    "report",
    "script",
    "selftest",
    "stack",
    "symbolize",
    "sysprof",
    "trace",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"unspool.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except UnspoolError as error:
            click.echo(f"unspool: {printable(str(error))}", err=True)
            ctx.exit(1)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"unspool: warning: {printable(record.getMessage())}", file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="unspool", message="%(prog)s %(version)s")
def main() -> None:
    """Unwind and profile Linux programs of any architecture, from any workstation."""
    logging.basicConfig(handlers=[_Warnings()])
    # Each binary stays open, and a recording of a whole system maps thousands.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    click.get_current_context().meta["open files"] = soft  # for a command that we run
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard), hard))


def run() -> None:
    """`main` as a whole process, which does not spend a tenth of its time on freeing memory."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    try:
        main(prog_name="unspool")
    except SystemExit as done:
        if not isinstance(done.code, int):
            raise
        atexit._run_exitfuncs()
        with contextlib.suppress(OSError):  # a command has flushed its data, and told of a failure
            sys.stdout.flush()
        os._exit(done.code)
