from pathlib import Path

import click

from unspool.cli.options import PATH, locating_options
from unspool.fleet.dumps import crashes_of, lines_of, stopped_in_log
from unspool.logs.symbolizing import Log
from unspool.outputs.groups import grouped
from unspool.outputs.threads import View
from unspool.session import Session
from unspool.writing import writing, writing_bytes


def _show_stacks(log: Log, view: View, group: bool) -> None:
    stopped = map(stopped_in_log, log.stacks())
    with writing(None) as write:
        if group:
            write(grouped(crashes_of(stopped), view))
        else:
            for each in stopped:
                write(lines_of(each, view))


@click.command()
@click.argument("file", type=PATH, default="-")
@click.option("--exe", type=PATH, metavar="FILE", help="The program. Bare addresses are in it.")
@click.option("--maps", type=PATH, metavar="FILE", help="The process's /proc/PID/maps.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, an object a backtrace.")
@click.option("--group", is_flag=True, help="Count the backtraces by crash signature.")
@locating_options
def symbolize(
    file: Path, exe: Path | None, maps: Path | None, as_json: bool, group: bool, session: Session
) -> None:
    """Name the addresses in a log, and pass the rest through.

    FILE, or else standard input, may hold the lines of unspool.h, the kernel, Android, glibc's
    backtrace_symbols and the sanitizers, and with --exe or --maps bare addresses.
    """
    log = Log(file, session._unwinder(), exe, maps)
    if as_json or group:
        _show_stacks(log, View(as_json), group)
        return
    with writing_bytes(None) as out:
        for piece in log.annotated():
            out.write(piece)
            out.flush()
