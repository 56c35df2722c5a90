"""One log with its addresses named, for `unspool symbolize` and for the library."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from unspool.binary.elf import ET_EXEC
from unspool.errors import UnspoolError
from unspool.files import name_of
from unspool.logs.annotate import Annotator
from unspool.logs.naming import LogNamer
from unspool.logs.places import Places
from unspool.logs.reading import logged_stacks
from unspool.logs.stacks import LoggedStack
from unspool.sources.log.entries import entries_in, pieces_of
from unspool.sources.maps import parse_maps
from unspool.threads.unwinder import Unwinder
from unspool.walk.mappings import Mapping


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


class Log:
    """A file or "-", to be read once. `maps` is a copy of its process's /proc/PID/maps."""

    def __init__(self, path: Path, unwinder: Unwinder, exe: Path | None, maps: Path | None) -> None:
        self._path, self._exe, self._maps = path, exe, maps
        self._name = name_of(path)
        self._exe_moves = bool(exe and unwinder.locator.open(exe).elf.type != ET_EXEC)
        self._places = Places(unwinder, exe, _code_mappings(maps) if maps else [])
        self._namer = LogNamer(self._places)

    def annotated(self) -> Iterator[bytes]:
        """Its text with the names put in, in pieces, each as soon as its lines have arrived."""
        name, places = self._name, self._places
        entries = entries_in(pieces_of(self._path, name), name, places.warn)
        yield from Annotator(name, self._namer).lines(entries)
        if not self._namer.named and not places.has_warned:
            places.warn(f"{name}: no address was named; {self._advice()}")

    def _advice(self) -> str:
        if self._exe_moves and not self._maps:
            return f"{self._exe} is position-independent, so addresses at run time need --maps"
        if self._exe or self._maps:
            return "check that it is of this program"
        return "bare ones need --exe"

    def stacks(self) -> Iterator[LoggedStack]:
        """Warns if it has none."""
        found = logged_stacks(self._path, self._name, self._namer)
        if first := next(found, None):
            yield from chain([first], found)
        else:
            advice = "bare addresses are named only without --json and --group"
            self._places.warn(f"{self._name}: it holds no backtrace; {advice}")


def named_lines(
    path: Path, unwinder: Unwinder, exe: Path | None, maps: Path | None
) -> Iterator[str]:
    """Each keeps its ending. Bytes that are not UTF-8 become surrogates, as in `os.fsdecode`."""
    pieces = Log(path, unwinder, exe, maps).annotated()
    # A file that cannot be read raises now. A pipe or a serial port may keep its reader waiting.
    first = [] if _is_stream(path) else list(islice(pieces, 1))
    return (line.decode(errors="surrogateescape") for line in _lines_in(chain(first, pieces)))


def _is_stream(path: Path) -> bool:
    try:
        return str(path) == "-" or path.is_fifo() or path.is_char_device()
    except OSError:  # reading it will say why
        return False


def _lines_in(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A very long line comes in several pieces."""
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        yield from (line + b"\n" for line in lines)
    if rest:
        yield rest
