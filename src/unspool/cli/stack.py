from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from pathlib import Path

import click

from unspool.cli.board import Board, board_options
from unspool.cli.options import (
    PATH,
    Seconds,
    Unwinding,
    order_option,
    output_option,
    unwinding_options,
)
from unspool.cli.output import say, spare, writing
from unspool.diagnosis.threads import explained
from unspool.errors import UnspoolError
from unspool.outputs.threads import View
from unspool.profile.signature import Buckets
from unspool.sources.target import Target
from unspool.sources.threads import Space, Unwinder, code_at_fault


def _endpoint(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 1 << 16):
        raise click.BadParameter("give HOST:PORT, such as board:2345")
    return host.strip("[]") or "localhost", int(port)


@click.command()
@click.argument("dumps", metavar="[DUMP]...", type=PATH, nargs=-1)
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="A live process.")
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
@click.option("--group", is_flag=True, help="Count the dumps by crash signature.")
@click.option("--registers", is_flag=True, help="Show each thread's registers.")
@click.option("--disassemble", is_flag=True, help="Show the code around the fault.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, an object a thread.")
@output_option
@order_option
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
    group: bool,
    disassemble: bool,
    output: Path | None,
    unwinding: Unwinding,
    **view_options: bool,
) -> None:
    """Show the stack of every thread of a crash or a live program.

    A DUMP is an ELF core or a minidump, which may be compressed with zstd, xz, lz4 or gzip,
    or an archive of one. It may also be a log with backtraces, as `symbolize` reads.
    """
    if board and not pid:
        raise click.UsageError("--ssh and --via go with --pid")
    if bool(dumps) + bool(pid) + bool(gdb) != 1:
        raise click.UsageError("give either dumps, --pid or --gdb")
    if (resume or timeout) and not gdb:
        raise click.UsageError("--continue and --timeout go with --gdb")
    if detach and not gdb:
        raise click.UsageError("--detach goes with --gdb")
    if group and (disassemble or view_options["registers"]):
        raise click.UsageError("--registers and --disassemble do not go with --group")
    spare(output, dumps, "one of the dumps")
    spare(output, [exe] if exe else [], "the program itself")
    context, locator, view = click.get_current_context(), unwinding.locator, View(**view_options)
    if exe:
        locator.open(exe)
    openers: list[Callable[[], Target]]
    if board and pid:
        from unspool.board import process as on_board

        link = context.with_resource(board.log_in())
        openers = [partial(on_board.open_process, link, pid, locator, exe)]
    elif pid:
        from unspool.sources.process import open_process, root_of

        process, locator = open_process(pid, exe), locator.with_sysroots(root_of(pid))
        openers = [lambda: process]
    elif gdb:
        from unspool.sources.gdb.stub import Stub

        stub = context.with_resource(Stub(*gdb, timeout, detach))
        openers = [lambda: stub.target(locator, exe, resume)]
    else:
        from unspool.sources.dump.opening import open_dump

        openers = [partial(open_dump, dump, locator, exe) for dump in dumps]

    unwinder = Unwinder(locator, unwinding.methods, unwinding.lines, unwinding.tail_calls)
    buckets, failures = Buckets(), 0
    with writing(output) as write:
        for opener, dump in zip_longest(openers, dumps):
            try:
                space = Space(unwinder, opener())
                if gdb:
                    stub.leave_early(space, explained)
                stacks = list(explained(space, 1 if group else None))
            except UnspoolError as error:
                from unspool.cli.logged import shown, stacks_if_log

                if dump and (in_log := stacks_if_log(dump, unwinder, unwinding, exe)):
                    for logged in in_log:
                        write(shown(logged, view, buckets if group else None, disassemble))
                    continue
                if (failures := failures + 1) == len(openers):
                    raise
                say(f"unspool: {error}")
                continue
            if group:
                buckets.add(stacks[0])
            else:
                fault = code_at_fault(stacks[0]) if disassemble else None
                write(view.threads(space.target.arch, stacks, fault))
        write(map(view.bucket, buckets.commonest()))
    if board and link.loss:
        cause = f"the connection was lost ({link.loss}), so stacks may be short"
        raise UnspoolError(link.name, cause, "try again")
    context.exit(1 if failures else 0)
