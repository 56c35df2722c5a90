from itertools import chain, islice
from pathlib import Path

import click

from unspool.binary.elf import ET_EXEC
from unspool.cli.options import PATH, locating_options
from unspool.errors import UnspoolError
from unspool.fleet.dumps import Stopped, crash_of, lines_of
from unspool.logs.annotate import Annotator
from unspool.logs.naming import LogNamer
from unspool.logs.places import Places
from unspool.logs.reading import logged_stacks
from unspool.outputs.groups import grouped
from unspool.outputs.threads import View
from unspool.session import Session
from unspool.sources.log.entries import entries_in, pieces_of
from unspool.sources.maps import parse_maps
from unspool.walk.mappings import Mapping
from unspool.writing import writing, writing_bytes


def _code_mappings(path: Path) -> list[Mapping]:
    advice = "give a copy of the process's /proc/PID/maps"
    try:
        text = path.read_text("utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise UnspoolError(path, str(error.strerror), advice) from error
    text = "\n".join(line.rstrip() for line in text.splitlines())  # as a terminal pads it
    if not (found := [mapping for mapping, executable in parse_maps(text) if executable]):
        raise UnspoolError(path, "it lists no executable mapping", advice)
    return found


def _show_stacks(file: Path, name: str, namer: LogNamer, as_json: bool, group: bool) -> None:
    view, found = View(as_json), logged_stacks(file, name, namer)
    first = list(islice(found, 1))
    stopped = (
        Stopped(each.arch, [each.stack], is_bystander=each.is_bystander)
        for each in chain(first, found)
    )
    with writing(None) as write:
        if group:
            write(grouped((crash_of(each) for each in stopped if not each.is_bystander), view))
        else:
            for each in stopped:
                write(lines_of(each, view))
    if not first:
        advice = "bare addresses are named only without --json and --group"
        namer.places.warn(f"{name}: it holds no backtrace; {advice}")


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
    name = "standard input" if str(file) == "-" else str(file)
    moves = exe and session._locator.open(exe).elf.type != ET_EXEC
    places = Places(session._unwinder(), exe, _code_mappings(maps) if maps else [])
    namer = LogNamer(places)
    if as_json or group:
        _show_stacks(file, name, namer, as_json, group)
        return
    entries = entries_in(pieces_of(file, name), name, places.warn)
    with writing_bytes(None) as out:
        for lines in Annotator(name, namer).lines(entries):
            out.write(lines)
            out.flush()
    if not namer.named and not places.has_warned:
        advice = "check that it is of this program" if exe or maps else "bare ones need --exe"
        if moves and not maps:
            advice = f"{exe} is position-independent, so addresses at run time need --maps"
        places.warn(f"{name}: no address was named; {advice}")
