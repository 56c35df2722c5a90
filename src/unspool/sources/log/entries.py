"""Reads a log as it arrives, and tells what each line is."""

import codecs
import contextlib
import io
import re
import select
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

from unspool.errors import FormatError, UnspoolError
from unspool.sources.log import printed
from unspool.sources.log.kernel import Fault, fault_begun_by

_LONGEST_LINE = 1 << 20
_LINE = re.compile(rb"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+")
_LONGEST_REPORT = 32  # lines, with those of others between them
_PAUSE_SECONDS = 0.5  # the kernel's lines about one crash come closer together than this


class Entry(NamedTuple):
    number: int
    text: bytes
    # A Fault is at its report's first line, with all that the later ones say.
    content: printed.Line | Fault | None = None
    is_foreign: bool = False  # it is left to foreign.py


def pieces_of(path: Path, name: str) -> Iterator[bytes | None]:
    """Whole lines, as soon as they have arrived, and None whenever the writer pauses."""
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
                if not select.select([reader], [], [], _PAUSE_SECONDS)[0]:
                    yield None
            yield rest
    except OSError as error:
        raise UnspoolError(name, str(error.strerror), "give a log, or pipe one in") from error


class _Reader:
    """It holds lines back while a report of the kernel's is open: the pc may be on a later one."""

    def __init__(self, name: str, warn: Callable[[str], None]) -> None:
        self._name, self._warn = name, warn
        self._number, self._is_damaged = 0, False
        self._held: list[Entry] = []
        self._open: Fault | None = None
        self._previous: Fault | None = None

    def add(self, text: bytes) -> Iterator[Entry]:
        self._number += 1
        entry = self._printed(text)
        if not entry and (fault := fault_begun_by(text)):
            yield from self.release()
            entry, self._open = Entry(self._number, text, fault), fault
        elif not entry:
            is_taken = self._open and self._open.take(text)
            entry = Entry(self._number, text, is_foreign=not is_taken)
        self._held.append(entry)
        if not self._open or self._open.is_whole or len(self._held) >= _LONGEST_REPORT:
            yield from self.release()

    def release(self) -> list[Entry]:
        held, fault, self._held, self._open = self._held, self._open, [], None
        if fault:
            if self._previous and fault.repeats(self._previous):
                held[0] = held[0]._replace(content=None)
            self._previous = fault
        return held

    def _printed(self, text: bytes) -> Entry | None:
        try:
            line = printed.parse(text)
        except FormatError as error:
            if not self._is_damaged:
                where = f"{self._name}, line {self._number}"
                self._warn(f"{where}: {error}; such lines are left as they are")
            self._is_damaged = True
            return Entry(self._number, text)
        return Entry(self._number, text, line) if line else None


def entries_in(
    pieces: Iterable[bytes | None], name: str, warn: Callable[[str], None]
) -> Iterator[list[Entry]]:
    """A list for each piece, and one for the end."""
    reader = _Reader(name, warn)
    for piece in pieces:
        if piece is None:
            yield reader.release()
        else:
            yield [entry for line in _LINE.findall(piece) for entry in reader.add(line)]
    yield reader.release()
