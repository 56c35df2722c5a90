"""Other programs that read DWARF, for the files that symbolic cannot."""

import contextlib
import json
import logging
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unspool.binary.elf import ElfFile

log = logging.getLogger(__name__)

_PLACE = re.compile(r"(.*?):([1-9]\d*)(?::\d+)?")  # file, line and column


class Source(NamedTuple):
    symbol: str | None
    file: str | None
    line: int | None


Lookup = Callable[[int], list[Source]]  # innermost first: the real function is the last


def patience(elf: ElfFile) -> int:
    """How many seconds reading its DWARF may take: over ten times what it does."""
    return 10 + (elf.size >> 20)


class _Symbolizer(ABC):
    """A process that answers each address as it is written to it."""

    def __init__(self, path: Path, seconds: int, program: str, *options: str) -> None:
        import socket
        import subprocess

        self._path, self._program = path, program
        self._socket, theirs = socket.socketpair()  # unlike a pipe, it can time out
        self._socket.settimeout(seconds)
        self._answers = self._socket.makefile("rb")
        with theirs:
            both, quiet = theirs.fileno(), subprocess.DEVNULL
            process = subprocess.Popen([program, *options], stdin=both, stdout=both, stderr=quiet)
        ending = contextlib.ExitStack()
        for step in (self._socket.close, self._answers.close, process.wait, process.kill):
            ending.callback(step)
        self._stop = weakref.finalize(self, ending.close)

    def __call__(self, address: int) -> list[Source]:
        if self._stop.alive:
            try:
                return self._look_up(address)
            except (OSError, EOFError, ValueError):
                log.warning("%s: no more lines, as %s has failed on it", self._path, self._program)
                self._stop()
        return []

    def _ask(self, *addresses: int) -> None:
        self._socket.sendall(b"".join(b"%#x\n" % address for address in addresses))

    def _line(self) -> str:
        if not (line := self._answers.readline()):
            raise EOFError
        return line.decode(errors="replace").rstrip("\n")

    @abstractmethod
    def _look_up(self, address: int) -> list[Source]: ...


class LlvmSymbolizer(_Symbolizer):
    """Reads .dwo and .dwp files."""

    PROGRAM = "llvm-symbolizer"

    def __init__(self, path: Path, seconds: int) -> None:
        options = f"--obj={path.absolute()}", "--output-style=JSON", "--no-demangle"
        super().__init__(path, seconds, self.PROGRAM, *options)

    def _look_up(self, address: int) -> list[Source]:
        self._ask(address)
        return [
            Source(at["FunctionName"] or None, at["FileName"] or None, at["Line"] or None)
            for at in json.loads(self._line()).get("Symbol", ())
        ]


class Elfutils(_Symbolizer):
    """Reads the file that dwz shares. LLVM does not, and binutils misnames the innermost frame."""

    PROGRAM = "eu-addr2line"
    _NOWHERE = 2**64 - 1  # asked for after each address, since nothing else ends an answer

    def __init__(self, path: Path, seconds: int, shared: Path) -> None:
        options = f"--executable={path.absolute()}", f"--debuginfo-path={shared.absolute().parent}"
        shown = "--addresses", "--functions", "--inlines"
        super().__init__(path, seconds, self.PROGRAM, *options, *shown)

    def _look_up(self, address: int) -> list[Source]:
        self._ask(address, self._NOWHERE)
        _, *lines = iter(self._line, hex(self._NOWHERE))
        for _ in ("function", "place"):
            self._line()
        return list(map(self._source, lines[::2], lines[1::2]))

    @staticmethod
    def _source(function: str, place: str) -> Source:
        name = None if function.startswith("??") else function.partition(" inlined at ")[0]
        if found := _PLACE.fullmatch(place):
            return Source(name, found[1], int(found[2]))
        return Source(name, None, None)
