"""eu-stacktrace's filter, with its flags, signals and exit statuses."""

import contextlib
import itertools
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from unspool import __version__
from unspool.background import start_thread
from unspool.cli import run
from unspool.cli.options import PATH, locating_options, methods_option
from unspool.cli.output import say
from unspool.errors import UnspoolError
from unspool.reports.processes import ProcessTable
from unspool.session import Session
from unspool.sources.holes import describe_holes
from unspool.sources.recording import Input
from unspool.sources.sysprof.capture import Capture
from unspool.sources.sysprof.filter import LONGEST_CHAIN, Filter, Passed

log = logging.getLogger(__name__)

_INTERRUPTED, _FATAL, _WRONG_USAGE = 1, 2, 64
_VARIABLE = "ELFUTILS_STACKTRACE_VERBOSE"
_QUIET, _SAMPLES, _FRAMES = range(3)
_LEVELS = {"": _QUIET, "0": _QUIET, "false": _QUIET, "2": _FRAMES, "debug": _FRAMES}
_LEVELS |= dict.fromkeys(("1", "true", "verbose"), _SAMPLES)
_FILES_NAMED = 3


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            ctx.exit(_WRONG_USAGE)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnspoolError as error:
            say(f"unspool: {error}")
            ctx.exit(_FATAL)


def _exit_at_next_interrupt() -> None:
    """Python puts off the handler of a signal that comes just before a read until the read ends.

    If the input has stalled, that is never. But it writes to its wake-up descriptor at once.
    """
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def wait() -> None:
        while signal.SIGINT not in os.read(signals, 1):
            pass
        os._exit(_INTERRUPTED)

    signal.set_wakeup_fd(wakeup)
    start_thread(wait)


def _outlast_sysprof() -> None:
    """Ctrl-C reaches Sysprof too, which then writes the rest of its stream and closes it."""
    presses = itertools.count(1)

    def interrupted(number: int, frame: object) -> None:
        if (press := next(presses)) == 1:
            os.write(2, b"Waiting for input to finish. Press ^C twice more to end now.\n")
        elif press == 2:
            _exit_at_next_interrupt()
        else:
            os._exit(_INTERRUPTED)  # nothing is buffered, and a full pipe must not hold us

    signal.signal(signal.SIGINT, interrupted)


@contextlib.contextmanager
def _input(path: Path) -> Iterator[Input]:
    if str(path) == "-":
        yield Input("standard input", sys.stdin.buffer)
        return
    try:
        file = path.open("rb")
    except OSError as error:
        raise UnspoolError(path, str(error.strerror), "give a capture or a FIFO with -i") from error
    with file:
        yield Input(str(path), file, path if path.is_file() else None)


@contextlib.contextmanager
def _output(path: Path, source: Input) -> Iterator[Callable[[bytes], None]]:
    """A stream is written as it comes, so that whatever ends it, the frames so far are kept."""
    name, descriptor = ("standard output", 1) if str(path) == "-" else (str(path), None)

    def write(data: bytes) -> None:
        nonlocal descriptor
        if descriptor is None:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o640)
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]

    try:
        if descriptor is None and path.exists():
            if not path.is_file():  # a file is not touched until the input has proved a capture
                write(b"")
            elif os.path.samestat(path.stat(), os.fstat(source.file.fileno())):
                raise UnspoolError(path, "it is the input itself", "name another file with -o")
        yield write
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        raise UnspoolError(name, cause, "name another with -o") from error
    finally:
        if descriptor is not None and descriptor != 1:
            os.close(descriptor)


def _described(capture: Capture, passed: Passed, level: int) -> Iterator[str]:
    pid, frames, sample = passed
    who = f"pid {pid} ({capture.tasks.comms.get(pid, '<unknown>')})"
    if frames is None:
        yield f"{who}: dropped a sample that is damaged or has too few registers"
    elif not sample:
        yield f"{who}: callchain sample with {frames} frames"
    else:
        stacks = capture.profile.stacks
        steps, end = stacks.steps(sample.stack), stacks.end(sample.stack)
        for n, step in enumerate(steps[:frames] if level == _FRAMES else ()):
            frame = capture.profile.frames_of(step)[-1]
            yield f"* frame {n}: pc={frame.address:x} {frame.label} [{frame.method}]"
        yield f"{who}: unwound {frames} frames ({end})"


def _unwind(capture: Capture, write: Callable[[bytes], None], level: int) -> None:
    table = ProcessTable(capture, LONGEST_CHAIN)
    for piece, samples in Filter(capture).pieces():
        write(piece)
        table.take([passed.unwound for passed in samples if passed.unwound])
        for passed in samples:
            if not passed.unwound:
                table.take_other(passed.pid, passed.frames or 0)
            if level:
                say(*_described(capture, passed, level))
    problems = [module.problem for module in capture.tasks.modules.values() if module.problem]
    for problem in problems[: None if level else _FILES_NAMED]:
        log.warning("%s", problem)
    if not level and problems[_FILES_NAMED:]:
        log.warning("%d more files are missing or do not match", len(problems) - _FILES_NAMED)
    say("", *table.lines("final summary"))


@click.command(cls=_Command, context_settings={"help_option_names": ["-h", "-?", "--help"]})
@click.option("-i", "--input", "source", type=PATH, default="-", help="A capture or a FIFO.")
@click.option("-o", "--output", type=PATH, default="-", help="A file or a FIFO.")
@click.option(
    "-m",
    "--mode",
    type=click.Choice(["none", "passthru", "naive"]),
    default="naive",
    help="Discard the frames, copy them, or (the default) unwind.",
)
@click.option(
    "-f", "--format", type=click.Choice(["sysprof"]), expose_value=False, help="The only one."
)
@click.option("-v", "--verbose", is_flag=True, help="Print a line for each sample.")
@click.option("--debug", is_flag=True, help="And one for each frame.")
@locating_options
@methods_option
@click.version_option(__version__, "-V", "--version", message="unspool %(version)s")
def sysprof(
    source: Path,
    output: Path,
    mode: str,
    verbose: bool,
    debug: bool,
    session: Session,
) -> None:
    """Turn the stack copies in a Sysprof stream into call chains.

    It filters standard input to standard output unless told otherwise, as eu-stacktrace does.
    """
    _outlast_sysprof()
    if (wish := os.environ.get(_VARIABLE, "")) not in _LEVELS:
        log.warning("ignoring %s=%s; give it verbose or debug", _VARIABLE, wish)
    level = max(_SAMPLES * verbose, _FRAMES * debug, _LEVELS.get(wish, _QUIET))
    # Opening a FIFO waits for its other end, so the order is part of the interface.
    with _input(source) as opened, _output(output, opened) as write:
        capture = Capture(opened, replace(session._unwinding(), lines=False))
        stream = capture.stream
        write(stream.header if mode == "passthru" else stream.header_without_index())
        if mode == "naive":
            _unwind(capture, write, level)
        else:
            for frames in capture.frames():
                write(b"".join(frames) if mode == "passthru" else b"")
    if stream.holes:
        cause = f"it is damaged ({describe_holes(stream.holes)})"
        raise UnspoolError(opened.name, cause, "the output has the other frames")
    if stream.damage:
        raise UnspoolError(opened.name, stream.damage, "the output has the frames before that")


def eu_stacktrace() -> None:
    """The same as one program, for a Sysprof that runs one by its name or path."""
    sys.argv.insert(1, "sysprof")
    run()
