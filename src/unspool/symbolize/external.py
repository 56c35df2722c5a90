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

_MOST_RUNNING = 24
_PLACE = re.compile(r"(.*?):([1-9]\d*)(?::\d+)?")  # file, line and column


class Source(NamedTuple):
    symbol: str | None
    file: str | None
    line: int | None


Lookup = Callable[[int], list[Source]]  # innermost first: the real function is the last


def patience(elf: ElfFile) -> int:
    """How many seconds reading its DWARF may take: over ten times what it does."""
    return 10 + (elf.size >> 20)


class _Process:
    """It ends with its last reference."""

    def __init__(self, command: list[str], seconds: int) -> None:
        import socket
        import subprocess

        self.socket, theirs = socket.socketpair()  # unlike a pipe, it can time out
        self.socket.settimeout(seconds)
        self.answers = self.socket.makefile("rb")
        ending = contextlib.ExitStack()
        weakref.finalize(self, ending.close)
        ending.callback(self.socket.close)
        ending.callback(self.answers.close)
        with theirs:
            both, quiet = theirs.fileno(), subprocess.DEVNULL
            process = subprocess.Popen(command, stdin=both, stdout=both, stderr=quiet)
        ending.callback(process.wait)
        ending.callback(process.kill)


# The one that was asked last is last. The first makes room, and starts again when it is next asked.
_running = weakref.WeakKeyDictionary["_Symbolizer", _Process]()


class _Symbolizer(ABC):
    """A program that answers each address as it is written to it."""

    def __init__(self, path: Path, seconds: int, *command: str) -> None:
        self._path, self._seconds, self._command = path, seconds, list(command)
        self._has_failed = False

    def __call__(self, address: int) -> list[Source]:
        if not self._has_failed:
            try:
                process = _running.pop(self, None)
                _running[self] = process or _Process(self._command, self._seconds)
                if len(_running) > _MOST_RUNNING:
                    del _running[next(iter(_running))]
                return self._look_up(address)
            except (OSError, EOFError, ValueError):
                program = self._command[0]
                log.warning("%s: no more lines, as %s has failed on it", self._path, program)
                self._has_failed = True
                _running.pop(self, None)
        return []

    def _ask(self, *addresses: int) -> None:
        _running[self].socket.sendall(b"".join(b"%#x\n" % address for address in addresses))

    def _line(self) -> str:
        if not (line := _running[self].answers.readline()):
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
        """`shared` is a folder in which that file has the name that the link gives it."""
        options = f"--executable={path.absolute()}", f"--debuginfo-path={shared.absolute()}"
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
