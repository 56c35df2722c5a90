"""Other programs that read DWARF, for the files that symbolic cannot."""

import json
import logging
import os
import re
import subprocess
import weakref
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)

_PLACE = re.compile(r"(.*?):([1-9]\d*)(?::\d+)?")  # file, line and column


class Source(NamedTuple):
    symbol: str | None
    file: str | None
    line: int | None


class _Symbolizer(ABC):
    """A process that answers each address as it is written to it."""

    def __init__(self, path: Path, program: str, *options: str) -> None:
        self._path, self._program, pipe = path, program, subprocess.PIPE
        process = subprocess.Popen(
            [program, *options], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        assert process.stdin and process.stdout
        self._questions, self._answers = process.stdin, process.stdout
        self._stop = weakref.finalize(self, process.communicate, b"\n")

    def __call__(self, address: int) -> list[Source]:
        if self._stop.alive:
            try:
                return self._look_up(address)
            except (OSError, EOFError, ValueError):
                log.warning("%s: no more lines, as %s has failed on it", self._path, self._program)
                self._stop()
        return []

    def _ask(self, *addresses: int) -> None:
        # What a buffer kept of a failed write would fail again when the pipe is closed.
        os.write(self._questions.fileno(), b"".join(b"%#x\n" % address for address in addresses))

    def _line(self) -> str:
        if not (line := self._answers.readline()):
            raise EOFError
        return line.decode(errors="replace").rstrip("\n")

    @abstractmethod
    def _look_up(self, address: int) -> list[Source]: ...


class LlvmSymbolizer(_Symbolizer):
    """Reads .dwo and .dwp files."""

    PROGRAM = "llvm-symbolizer"

    def __init__(self, path: Path) -> None:
        options = f"--obj={path.absolute()}", "--output-style=JSON", "--no-demangle"
        super().__init__(path, self.PROGRAM, *options)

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

    def __init__(self, path: Path, shared: Path) -> None:
        options = f"--executable={path.absolute()}", f"--debuginfo-path={shared.absolute().parent}"
        super().__init__(path, self.PROGRAM, *options, "--addresses", "--functions", "--inlines")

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
