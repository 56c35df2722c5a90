import codecs
import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import click

from unspool.binary.elf import ET_EXEC
from unspool.cli.annotate import Annotator
from unspool.cli.options import PATH, locating_options
from unspool.cli.output import writing_bytes
from unspool.errors import UnspoolError
from unspool.modules.locate import Locator
from unspool.sources.log.places import Places
from unspool.sources.maps import parse_maps
from unspool.walk.mappings import Mapping

_LONGEST_LINE = 1 << 20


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


def _pieces(path: Path, name: str) -> Iterator[bytes]:
    """Whole lines, as soon as they have arrived."""
    try:
        with contextlib.ExitStack() as files:
            file = sys.stdin.buffer if str(path) == "-" else files.enter_context(path.open("rb"))
            reader, rest = cast(io.BufferedReader, file), b""
            if reader.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UnspoolError(name, "it is in UTF-16", "convert it with `iconv -f UTF-16`")
            while more := reader.read1(_LONGEST_LINE):
                lines, ending, rest = (rest + more).rpartition(b"\n")
                yield lines + ending
                if len(rest) > _LONGEST_LINE:
                    yield rest
                    rest = b""
            yield rest
    except OSError as error:
        raise UnspoolError(name, str(error.strerror), "give a log, or pipe one in") from error


@click.command()
@click.argument("file", type=PATH, default="-")
@click.option("--exe", type=PATH, metavar="FILE", help="The program. Bare addresses are in it.")
@click.option("--maps", type=PATH, metavar="FILE", help="The process's /proc/PID/maps.")
@locating_options
def symbolize(file: Path, exe: Path | None, maps: Path | None, locator: Locator) -> None:
    """Name the addresses in a log, and pass the rest through.

    FILE, or else standard input, may hold the lines of unspool.h, of glibc's
    backtrace_symbols and of the sanitizers, and with --exe or --maps bare addresses.
    """
    name = "standard input" if str(file) == "-" else str(file)
    moves = exe and locator.open(exe).elf.type != ET_EXEC
    places = Places(locator, exe, _code_mappings(maps) if maps else [])
    annotator = Annotator(name, locator, places)
    with writing_bytes(None) as out:
        for lines in annotator.lines(_pieces(file, name)):
            out.write(lines)
            out.flush()
    if not annotator.named and not places.has_warned:
        advice = "check that it is of this program" if exe or maps else "bare ones need --exe"
        if moves and not maps:
            advice = f"{exe} is position-independent, so addresses at run time need --maps"
        places.warn(f"{name}: no address was named; {advice}")
