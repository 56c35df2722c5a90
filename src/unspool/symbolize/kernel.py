"""Kernel function names, from a copy of /proc/kallsyms."""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from unspool.background import begun
from unspool.binary.elf import text

log = logging.getLogger(__name__)

_CODE_SYMBOL = re.compile(rb"^([ \t]*)([0-9a-fA-F]+)[ \t]+[tTwW][ \t]+([^\s$]\S*)", re.M)
_ENDS = (b"_etext", b"_einittext")
_LONGEST_FUNCTION = 1 << 20


class _Table(NamedTuple):
    lines: list[bytes]  # sorted, and parsed only as a search meets them
    form: bytes = b"%x"  # of an address. They are all of one width
    slide: int = 0  # how far the kernel has moved


class Kallsyms:
    """`anchor`: a symbol and its address when recorded, since each boot moves the kernel."""

    def __init__(self, path: Path, anchor: tuple[str, int] | None) -> None:
        self.path, self._anchor = path, anchor
        self._read: Callable[[], bytes] = path.read_bytes

    def read_ahead(self) -> None:
        """The kernel takes a twentieth of a second to write them out."""
        self._read = begun(self.path.read_bytes)

    @cached_property
    def _table(self) -> _Table:
        try:
            data = self._read()
        except OSError as error:
            log.warning("%s: %s; kernel frames have no names", self.path, error.strerror)
            return _Table([])
        # An unprivileged reader sees zeros.
        first = next((at for at in _CODE_SYMBOL.finditer(data) if int(at[2], 16)), None)
        if not first:
            advice = "copy /proc/kallsyms as root on the target and give it with --kallsyms"
            log.warning("%s: no addresses, so kernel frames have no names; %s", self.path, advice)
            return _Table([])
        wanted, recorded = self._anchor or ("", 0)
        found = (at for at in _CODE_SYMBOL.finditer(data) if at[3] == wanted.encode())
        slide = next((recorded - int(at[2], 16) for at in found), 0) if wanted else 0
        form = b"%b%%0%d%b" % (first[1], len(first[2]), b"X" if first[2].isupper() else b"x")
        return _Table(sorted(data.split(b"\n")), form, slide)

    def at(self, address: int, moves: bool) -> tuple[str, int] | None:
        """The name and start of the function. Modules do not move with the kernel's image."""
        lines, form, slide = self._table
        address -= slide * moves
        low = bisect_left(lines, form % max(address - _LONGEST_FUNCTION, 1))
        end = bisect_left(lines, form % max(address + 1, 1), low)
        before = filter(None, (_CODE_SYMBOL.match(lines[n]) for n in reversed(range(low, end))))
        for start, aliases in groupby(before, key=itemgetter(2)):
            name = min(sorted(alias[3] for alias in aliases), key=len)
            return None if name in _ENDS else (text(name), int(start, 16) + slide * moves)
        return None
