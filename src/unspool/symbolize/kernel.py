"""Kernel function names, from a copy of /proc/kallsyms."""

import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from unspool.background import begun
from unspool.binary.elf import text
from unspool.symbolize.kernel_symbols import KernelSymbols

log = logging.getLogger(__name__)

_ENDS = (b"_etext", b"_einittext")
_SECTION_END = b"_text_end"
_LONGEST_FUNCTION = 1 << 20


class Kallsyms:
    """`anchor`: a symbol and its address when recorded, since each boot moves the kernel."""

    def __init__(self, path: Path, anchor: tuple[str, int] | None) -> None:
        self.path, self._anchor = path, anchor
        self._read: Callable[[], KernelSymbols] = lambda: KernelSymbols(path.read_bytes())

    def read_ahead(self) -> None:
        """The kernel takes a twentieth of a second to write them out."""
        self._read = begun(self._read)

    @cached_property
    def _symbols(self) -> KernelSymbols:
        try:
            symbols = self._read()
        except OSError as error:
            log.warning("%s: %s; kernel frames have no names", self.path, error.strerror)
            return KernelSymbols(b"")
        if not symbols:
            advice = "copy /proc/kallsyms as root on the target and give it with --kallsyms"
            log.warning("%s: no addresses, so kernel frames have no names; %s", self.path, advice)
        return symbols

    @cached_property
    def _slide(self) -> int:
        """How far the kernel has moved."""
        name, recorded = self._anchor or ("", 0)
        listed = self._symbols.address_of(name.encode()) if name else None
        return 0 if listed is None else recorded - listed

    def at(self, address: int, moves: bool) -> tuple[str, int] | None:
        """The name and start of the function. Modules do not move with the kernel's image."""
        slide, symbols = self._slide * moves, self._symbols
        if not 0 <= (address := address - slide) < 1 << 64:
            return None
        start, aliases = symbols.before(address)
        if not aliases or address - start > _LONGEST_FUNCTION:
            return None
        name = min(sorted(aliases), key=lambda name: (name.endswith(_SECTION_END), len(name)))
        if name in _ENDS or name.endswith(_SECTION_END):
            return None
        # Under PowerPC's ELFv1, `vfs_read` is a descriptor, and its code is at `.vfs_read`.
        return text(name.removeprefix(b".")), start + slide
