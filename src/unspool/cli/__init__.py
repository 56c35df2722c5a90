"""The `unspool` command: a thin module for each subcommand, imported only when it runs."""

import atexit
import contextlib
import logging
import os
import resource
import signal
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import click

from unspool import __version__
from unspool.cli.output import say
from unspool.errors import UnspoolError

_COMMANDS = (
    "agent",
    "annotate",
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
    "tables",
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
            say(f"unspool: {error}")
            ctx.exit(1)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"unspool: warning: {record.getMessage()}")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="unspool", message="%(prog)s %(version)s")
def main() -> None:
    """Unwind and profile Linux programs of any architecture, from any workstation."""
    logging.basicConfig(handlers=[_Warnings()])
    # Each binary stays open, and a recording of a whole system maps thousands.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    click.get_current_context().meta["open files"] = soft  # for a command that we run
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard), hard))


def _clean_up_on(number: signal.Signals) -> None:
    """The signal still ends the process, but leaves no unfinished output or scratch folder."""

    def end(*_: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        atexit._run_exitfuncs()
        signal.raise_signal(number)
        os._exit(128 + number)  # the kernel spares the first process of a container

    if signal.getsignal(number) == signal.SIG_DFL:
        signal.signal(number, end)
        os.register_at_fork(after_in_child=partial(signal.signal, number, signal.SIG_DFL))


def run() -> None:
    """`main` as a whole process, which does not spend a tenth of its time on freeing memory."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    for number in signal.SIGTERM, signal.SIGHUP:
        _clean_up_on(number)
    status = 1
    try:
        main(prog_name="unspool")
    except SystemExit as done:
        if not isinstance(done.code, int):
            raise
        status = done.code
    except MemoryError:
        say("unspool: there is not enough memory; allow more, or try --no-inline")
    except OSError as error:  # of the machine, since an input's errors are named where it is read
        subject = error.filename or "this machine"
        say(f"unspool: {subject}: {error.strerror or error}; mend that and try again")
    # Saving what was learned of a large binary can take seconds, in which Ctrl-C may come.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _clean_up_on(signal.SIGINT)
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError):  # a command has flushed its data, and told of a failure
        sys.stdout.flush()
    os._exit(status)
