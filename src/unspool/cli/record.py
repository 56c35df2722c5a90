import shutil
from dataclasses import replace
from pathlib import Path

import click

from unspool.binary.elf import open_all
from unspool.binary.go import is_go
from unspool.cli.board import Board, board_options
from unspool.cli.filtering import live_filter_options
from unspool.cli.formats import format_options
from unspool.cli.options import WORD, Seconds, completing, unwinding_options
from unspool.cli.output import say
from unspool.cli.reading import summarized
from unspool.profile.filters import Filters
from unspool.reports.formats import FORMATS
from unspool.reports.request import Request
from unspool.session import Session
from unspool.sources.live.local import LocalRecording
from unspool.sources.live.plan import Counter, Sampling
from unspool.sources.live.recording import LiveRecording
from unspool.sources.live.session import Session as LiveSession
from unspool.sources.perf.container import container
from unspool.sources.perf.events import COUNTERS
from unspool.sources.recording import LARGEST_COPY
from unspool.writing import writing_binary

_DEFAULT_OUTPUT = Path("unspool.data")
_PID = click.IntRange(1, 2**31 - 1)
_EVENTS = [name for name in COUNTERS if name not in ("dummy", "bpf-output")]


def _counter(name: str) -> Counter:
    try:
        return Counter.named(name)
    except ValueError:
        raise click.BadParameter(f"{name!r} is not one of {', '.join(_EVENTS)}, or rHEX") from None


def _counters(
    context: click.Context, option: click.Parameter, lists: tuple[str, ...]
) -> tuple[Counter, ...]:
    return tuple(map(_counter, dict.fromkeys(",".join(lists).split(","))))


def _pids(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> set[int]:
    return {_PID(word, option, context) for words in lists for word in words.split(",")}


def _runs_go(command: tuple[str, ...], pids: set[int]) -> bool:
    programs = [shutil.which(command[0])] if command else [f"/proc/{pid}/exe" for pid in pids]
    return any(map(is_go, open_all(Path(program) for program in programs if program)))


def _record_raw(recording: LiveRecording, request: Request) -> None:
    with (
        recording,
        writing_binary(request.output, live=True) as file,
        container(file, recording.header) as records,
    ):
        count = recording.copy(records)
    say(f"{count:,} samples, with their stack copies")
    if recording.lost:
        say(f"{recording.lost:,} samples were lost; {recording.loss_advice}")
    say(*recording.remarks())


def _record(recording: LiveRecording, kind: str, request: Request, filters: Filters) -> None:
    if recording.is_raw:
        _record_raw(recording, request)
    else:
        recording.filter(filters, strict=False)
        with summarized(recording):
            say(*FORMATS[kind].write(recording, request))


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", type=WORD, nargs=-1)
@click.option(
    "-p",
    "--pid",
    "pids",
    multiple=True,
    callback=_pids,
    metavar="PID",
    help="A running process. Repeat it, or use commas, for several.",
)
@click.option("-a", "--all", "everything", is_flag=True, help="Every process, on every CPU.")
@click.option(
    "-F",
    "--frequency",
    type=click.IntRange(1, 10**9),
    default=999,
    metavar="HZ",
    help="Samples a second of each running thread: 999 by default.",
)
@click.option(
    "-e",
    "--event",
    "counters",
    multiple=True,
    default=["cpu-clock"],
    callback=_counters,
    shell_complete=completing(_EVENTS),
    metavar="NAME",
    help="What to sample: cpu-clock by default, or cycles, page-faults and so on. "
    "Repeat it, or use commas, for several.",
)
@click.option(
    "--stack-size",
    type=click.IntRange(0, LARGEST_COPY),
    default=8192,
    metavar="BYTES",
    help="How much of each stack the kernel copies: 8192 by default.",
)
@click.option(
    "-d",
    "--duration",
    type=Seconds(1e9),
    metavar="SECONDS",
    help="Stop after this long. A COMMAND that is still running gets SIGTERM.",
)
@click.option("--off-cpu", is_flag=True, help="Also record where threads wait, and for how long.")
@click.option("--raw", is_flag=True, help="Keep the stack copies, and unwind nothing.")
@board_options
@format_options
@live_filter_options
@unwinding_options
@click.pass_context
def record(
    context: click.Context,
    command: tuple[str, ...],
    pids: set[int],
    everything: bool,
    frequency: int,
    counters: tuple[Counter, ...],
    stack_size: int,
    duration: float | None,
    off_cpu: bool,
    raw: bool,
    board: Board | None,
    request: Request,
    filters: Filters,
    session: Session,
) -> None:
    """Sample a command, processes or the whole system, and unwind as it runs.

    Writes unspool.data, a perf.data with call chains, unless -o or --format asks for
    something else. With --ssh it samples a board, and unwinds here. Ctrl-C ends the
    recording. The exit status is COMMAND's.
    """
    if bool(command) + bool(pids) + everything != 1:
        raise click.UsageError("give one of `-- COMMAND`, --pid and --all")
    kind = request.kind or "perf"
    if raw and kind != "perf":
        raise click.UsageError(f"--raw writes a perf.data, not {kind}; use `unspool report` on it")
    if raw and filters:
        raise click.UsageError("--raw keeps every sample; give the filters to `unspool report`")
    if kind == "perf" and not request.output:
        request = replace(request, output=_DEFAULT_OUTPUT)
    # In a raw recording, perf shows the kernel's chain and then the one that it unwinds itself.
    # That is worth bearing only for Go, whose changes of stack nothing else leads across.
    user_chains = not raw or (not board and _runs_go(command, pids))
    stack_size = -(-stack_size // 8) * 8
    sampling = Sampling(counters, frequency, stack_size, off_cpu, duration, raw, user_chains)
    unwinding = session._unwinding()
    if board:
        from unspool.board.recording import BoardRecording
        from unspool.board.session import BoardSession

        with board.log_in() as link:
            on_board = BoardSession(link, command or pids, sampling)
            _record(BoardRecording(on_board, unwinding), kind, request, filters)
        context.exit(on_board.status)
    with LiveSession(command or pids, sampling, context.meta.get("open files")) as local:
        _record(LocalRecording(local, unwinding), kind, request, filters)
    context.exit(local.status)
