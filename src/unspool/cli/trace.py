import signal
from dataclasses import replace
from pathlib import Path

import click

from unspool.cli.filtering import live_filter_options
from unspool.cli.formats import chosen_format, format_options
from unspool.cli.options import (
    PATH,
    WORD,
    locating_options,
    no_inline_option,
    no_tail_calls_option,
)
from unspool.cli.output import say
from unspool.cli.reading import summarized
from unspool.frames import End
from unspool.profile.filters import Filters
from unspool.profile.model import CALLS, INSTRUCTIONS
from unspool.reports.formats import FORMATS
from unspool.reports.gmon import write_exact_gmon
from unspool.reports.request import Request
from unspool.session import Session
from unspool.trace.qemu import Qemu
from unspool.trace.recording import TracedRecording, Tracing


def _tell_where_it_stopped(recording: TracedRecording) -> None:
    from unspool.outputs.threads import frame_lines

    names = {number.value: number.name for number in signal.Signals}
    name = names.get(recording.signal, f"signal {recording.signal}")
    say(f"{recording.name} was ended by {name}")
    for number, frames in recording.stacks().items():
        say(f"Thread {number}", *frame_lines(frames, End.OUTERMOST, caller_first=False))


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", type=WORD, nargs=-1, required=True, metavar="-- PROGRAM [ARGS]...")
@format_options
@click.option(
    "--event",
    type=click.Choice([INSTRUCTIONS, CALLS]),
    help="What a format that holds one figure shows: instructions by default.",
)
@click.option(
    "--start-at", metavar="NAME", multiple=True, help="Collect from each call of this function on."
)
@click.option(
    "--stop-at", metavar="NAME", multiple=True, help="Stop collecting at each call of it."
)
@click.option(
    "--keep-stubs", is_flag=True, help="Show PLT stubs and the linker's other stubs as functions."
)
@click.option("--qemu", type=PATH, metavar="PATH", help="The emulator, if not the usual one.")
@live_filter_options
@locating_options
@no_inline_option
@no_tail_calls_option
@click.pass_context
def trace(
    context: click.Context,
    command: tuple[str, ...],
    request: Request,
    event: str | None,
    start_at: tuple[str, ...],
    stop_at: tuple[str, ...],
    keep_stubs: bool,
    qemu: Path | None,
    filters: Filters,
    session: Session,
) -> None:
    """Run a program of any architecture under QEMU, and count every call and instruction.

    Prints a table, unless -o or --format asks for something else. The exit status is PROGRAM's.
    """
    kind = chosen_format(request)
    if kind == "perf" or request.verbose:
        wish = "--verbose" if request.verbose else "the perf format"
        raise click.UsageError(f"{wish} needs samples, and a trace has sums; try -o OUT.callgrind")
    locator = session._locator
    emulator = Qemu.for_command(command, qemu, locator.sysroots, context.meta.get("open files"))
    output = request.output
    if output and output.is_file() and output.samefile(emulator.program):
        raise click.UsageError(f"{output} is the program itself; name another file with -o")
    if emulator.sysroot and not locator.sysroots:
        locator = locator.with_sysroots([emulator.sysroot])
    unwinding = replace(session._unwinding(), locator=locator)
    recording = TracedRecording(emulator, Tracing(start_at, stop_at, keep_stubs), unwinding)
    with summarized(recording):
        recording.filter(filters, strict=False)
        if kind == "gmon":
            binary_of = recording.files.binaries.get
            say(*write_exact_gmon(recording.profile, binary_of, locator, request))
        else:
            say(*FORMATS[kind].write(recording, replace(request, event=event)))
    if recording.signal:
        _tell_where_it_stopped(recording)
    context.exit(recording.status)
