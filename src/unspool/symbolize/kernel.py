"""Kernel function names, from a copy of /proc/kallsyms."""

import logging
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from unspool.background import begun
from unspool.binary.elf import text

log = logging.getLogger(__name__)

_CODE_SYMBOL = re.compile(rb"\n[ \t]*([0-9a-fA-F]+[ \t]+[tTwW][ \t]+[^\s$]\S*)")
_ENDS = (b"_etext", b"_einittext")
_LONGEST_FUNCTION = 1 << 20


def _address(line: bytes) -> int:
    return int(line.split()[0], 16)


class Kallsyms:
    """`anchor`: a symbol and its address when recorded, since each boot moves the kernel."""

    def __init__(self, path: Path, anchor: tuple[str, int] | None) -> None:
        self.path, self._anchor = path, anchor
        self._read: Callable[[], bytes] = path.read_bytes

    def read_ahead(self) -> None:
        """The kernel takes a twentieth of a second to write them out."""
        self._read = begun(self.path.read_bytes)

    @cached_property
    def _table(self) -> tuple[list[bytes], int]:
        """The lines, parsed only as a search meets them; and how far the kernel has moved."""
        try:
            data = self._read()
        except OSError as error:
            log.warning("%s: %s; kernel frames have no names", self.path, error.strerror)
            return [], 0
        lines = sorted(_CODE_SYMBOL.findall(b"\n" + data))  # the addresses are of one width
        del lines[: bisect_right(lines, 0, key=_address)]  # as an unprivileged reader sees them
        if not lines:
            advice = "copy /proc/kallsyms as root on the target and give it with --kallsyms"
            log.warning("%s: no addresses, so kernel frames have no names; %s", self.path, advice)
        wanted, recorded = self._anchor or ("", 0)
        found = (line for line in lines if wanted and line.split()[2] == wanted.encode())
        return lines, next((recorded - _address(line) for line in found), 0)

    def at(self, address: int, moves: bool) -> tuple[str, int] | None:
        """The name and start of the function. Modules do not move with the kernel's image."""
        lines, slide = self._table
        slide *= moves
        if not (index := bisect_right(lines, address - slide, key=_address)):
            return None
        aliases = lines[bisect_left(lines, lines[index - 1].split()[0]) : index]
        start, name = _address(aliases[0]) + slide, min([at.split()[2] for at in aliases], key=len)
        return None if name in _ENDS or address - start > _LONGEST_FUNCTION else (text(name), start)
