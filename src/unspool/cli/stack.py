import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from unspool.cli.board import Board, board_options
from unspool.cli.many import Run, Sharing, sharing_options
from unspool.cli.options import PATH, Seconds, order_option, output_option, unwinding_options
from unspool.diagnosis.threads import explained
from unspool.errors import UnspoolError
from unspool.fleet.dumps import Stopped, crashes_in, crashes_of, lines_of, shown, stopped_in
from unspool.fleet.inputs import InputFile, files_in, spare_in_folders
from unspool.outputs.groups import grouped
from unspool.outputs.threads import View
from unspool.profile.crashes import Crash, group
from unspool.session import Session
from unspool.sources.dump.opening import holds_dump
from unspool.threads.space import Space
from unspool.writing import spare, writing

log = logging.getLogger(__name__)

_PAGE_SUFFIXES = ".html", ".htm"
_NAMED = 3  # inputs, in the title of a page

Write = Callable[[Iterable[str]], None]


def _endpoint(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16):
        raise click.BadParameter("give HOST:PORT, such as board:2345")
    return host.strip("[]") or "localhost", int(port)


class _Printer(NamedTuple):
    """Prints threads, or else crashes by their groups."""

    write: Write
    view: View
    groups: bool
    page_title: str | None  # if the groups make a page

    def programs(self, programs: Iterable[Stopped]) -> None:
        if self.groups:
            self.crashes(crashes_of(programs))
        else:
            for stopped in programs:
                self.write(lines_of(stopped, self.view))

    def crashes(self, crashes: Iterable[Crash], failed: Callable[[], int] = lambda: 0) -> None:
        if self.page_title is None:
            self.write(grouped(crashes, self.view))
        else:
            from unspool.outputs.crash_page import crash_page

            groups = group(crashes)
            caller_first = self.view.caller_first
            self.write([crash_page(groups, self.page_title, failed(), caller_first=caller_first)])

    def threads_needed(self) -> int | None:
        return 1 if self.groups else None

    def live(self, space: Space) -> None:
        threads = list(explained(space, self.threads_needed()))
        self.programs([Stopped(space.target.arch, threads, space)])


def _print_many(
    run: Run, printer: _Printer, exe: Path | None, paths: Sequence[Path], output: Path | None
) -> None:
    exe = run.workers.path_to(exe)
    if printer.groups:
        printer.crashes(run.results(partial(crashes_in, exe=exe)), lambda: run.failed)
    else:
        is_on_terminal = str(output or "-") == "-" and sys.stdout.isatty()
        for text in run.results(partial(shown, exe=exe, view=printer.view)):
            if is_on_terminal:
                run.hide_progress()
            printer.write([text])
    if not run.read and not run.failed:
        raise UnspoolError(paths[0], "it holds no dump", "give a folder of cores or minidumps")
    if run.passed_over:
        others = f" and {run.passed_over - 1:,} more" * (run.passed_over > 1)
        log.warning("left out what is no dump: %s%s", run.first_passed_over, others)
    if not run.read:
        raise click.exceptions.Exit(1)  # and so writes no output


def _title(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:_NAMED])) + ", …" * (len(names) > _NAMED)


@click.command()
@click.argument("dumps", metavar="[DUMP|FOLDER]...", type=PATH, nargs=-1)
@click.option("-p", "--pid", type=click.IntRange(1), metavar="PID", help="A live process.")
@board_options
@click.option("--gdb", metavar="HOST:PORT", callback=_endpoint, help="gdbserver, or QEMU's stub.")
@click.option("--continue", "resume", is_flag=True, help="With --gdb: first run to a signal.")
@click.option("--detach", is_flag=True, help="With --gdb: let the program run on afterwards.")
@click.option(
    "--timeout",
    type=Seconds(1e6),
    metavar="SECONDS",
    help="With --gdb: how long to wait. By default 10, and no limit for --continue's signal.",
)
@click.option("--exe", type=PATH, metavar="FILE", help="The program, if it is not in the sysroot.")
@click.option(
    "--group", "groups", is_flag=True, help="Count the dumps by crash signature; -o may be a page."
)
@click.option("--registers", is_flag=True, help="Show each thread's registers.")
@click.option("--disassemble", is_flag=True, help="Show the code around the fault.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, an object a thread.")
@output_option
@order_option
@sharing_options
@unwinding_options
def stack(
    dumps: tuple[Path, ...],
    pid: int | None,
    board: Board | None,
    gdb: tuple[str, int] | None,
    resume: bool,
    detach: bool,
    timeout: float | None,
    exe: Path | None,
    groups: bool,
    output: Path | None,
    sharing: Sharing,
    session: Session,
    **view_options: bool,
) -> None:
    """Show the stack of every thread of a crash or a live program.

    A DUMP is an ELF core or a minidump, which may be compressed with zstd, xz, lz4 or gzip,
    or an archive of one. It may also be a log with backtraces, as `symbolize` reads.
    A FOLDER stands for the dumps in it, at any depth.
    """
    if board and not pid:
        raise click.UsageError("--ssh and --via go with --pid")
    if bool(dumps) + bool(pid) + bool(gdb) != 1:
        raise click.UsageError("give either dumps, --pid or --gdb")
    if (resume or timeout) and not gdb:
        raise click.UsageError("--continue and --timeout go with --gdb")
    if detach and not gdb:
        raise click.UsageError("--detach goes with --gdb")
    if not dumps and sharing != Sharing(None, None):
        raise click.UsageError("--jobs and --cluster go with dumps")
    context, view = click.get_current_context(), View(**view_options)
    if groups and (view.disassemble or view.registers):
        raise click.UsageError("--registers and --disassemble do not go with --group")
    spare(output, dumps, "one of the dumps")
    spare_in_folders(output, dumps, lambda file: holds_dump(Path(file.path)), "one of the dumps")
    spare(output, [exe] if exe else [], "the program itself")
    exe = session._program(exe)
    is_page = groups and not view.as_json and output and output.suffix.lower() in _PAGE_SUFFIXES
    title = _title(dumps or [f"process {pid}" if pid else "the stub"]) if is_page else None
    failed, link, live = 0, None, None
    if board and pid:
        from unspool.board.process import open_process

        link, unwinder = context.with_resource(board.log_in()), session._unwinder()
        live = Space(unwinder, open_process(link, pid, unwinder.locator, exe))
    elif pid:
        live = session._process(pid, exe)
    elif gdb:  # before the output is opened, so that --detach lets the program go in any case
        from unspool.sources.gdb.stub import Stub

        stub = context.with_resource(Stub(*gdb, timeout, detach))
    with writing(output) as write:
        printer = _Printer(write, view, groups, title)
        if not dumps:
            printer.live(live or session._behind(stub, exe, resume))
        elif dumps[1:] or os.path.isdir(dumps[0]) or sharing.cluster is not None:  # noqa: PTH112
            with Run(session, sharing, partial(files_in, dumps, but=output)) as run:
                _print_many(run, printer, exe, dumps, output)
            failed = run.failed
        else:
            file = InputFile.named(dumps[0])
            printer.programs(stopped_in(file, session._unwinder(), exe, printer.threads_needed()))
    if link and link.loss:
        cause = f"the connection was lost ({link.loss}), so stacks may be short"
        raise UnspoolError(link.name, cause, "try again")
    context.exit(1 if failed else 0)
