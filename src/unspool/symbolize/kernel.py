"""Kernel function names, from a copy of /proc/kallsyms."""

import logging
import re
from bisect import bisect_right
from functools import cached_property
from pathlib import Path

from unspool.binary.elf import text

log = logging.getLogger(__name__)

_CODE_SYMBOL = re.compile(rb"[0-9a-fA-F]{8,16}[ \t]+[tTwW][ \t]+[^\s$]\S*")
_ENDS = (b"_etext", b"_einittext")
_LONGEST_FUNCTION = 1 << 20


class Kallsyms:
    """`anchor`: a symbol and its address when recorded, since each boot moves the kernel."""

    def __init__(self, path: Path, anchor: tuple[str, int] | None) -> None:
        self._path, self._anchor = path, anchor

    @cached_property
    def _table(self) -> tuple[dict[int, bytes], list[int], int]:
        try:
            listed = _CODE_SYMBOL.findall(self._path.read_bytes())
        except OSError as error:
            log.warning("%s: %s; kernel frames have no names", self._path, error.strerror)
            return {}, [], 0
        names = {int(address, 16): name for address, name in listed}
        names.pop(0, None)  # what a reader without the privilege sees
        if not names:
            advice = "copy /proc/kallsyms as root on the target and give it with --kallsyms"
            log.warning("%s: no addresses, so kernel frames have no names; %s", self._path, advice)
        slide = 0
        if self._anchor:
            wanted, recorded = self._anchor[0].encode(), self._anchor[1]
            slide = next((recorded - int(at, 16) for at, name in listed if name == wanted), 0)
        return names, sorted(names), slide

    def at(self, address: int, moves: bool) -> tuple[str, int] | None:
        """The name and start of the function. Modules do not move with the kernel's image."""
        names, starts, slide = self._table
        slide *= moves
        index = bisect_right(starts, address - slide) - 1
        if index < 0 or names[start := starts[index]] in _ENDS:
            return None
        if address - slide - start > _LONGEST_FUNCTION:
            return None
        return text(names[start]), start + slide
