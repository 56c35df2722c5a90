"""The units of a file's DWARF, and which of them an address is in."""

import contextlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

from unspool.binary.elf import ElfFile
from unspool.memo import Memo
from unspool.symbolize.addresses import RangeMap, read_aranges
from unspool.symbolize.compressed import open_section
from unspool.symbolize.entries import Entry, Unit
from unspool.symbolize.section import Section

DAMAGED = LookupError, OverflowError, RecursionError  # what damaged DWARF raises

_LONGEST_ROOT, _MOST_UNITS = 1 << 14, 1 << 20


class Dwarf:
    """That of one file. `shared` is the file's to which dwz has moved part of it."""

    def __init__(
        self, section: Callable[[str], Section], lowest_code: int = 0, shared: Self | None = None
    ) -> None:
        self.sections, self.lowest_code, self.shared = Memo(section), lowest_code, shared
        self.units = Memo[int, Unit](lambda offset: Unit(self, offset))
        self.abbreviations: dict[object, object] = {}  # the tables, which units can share
        self._starts = [0]  # of the units so far, and of the next

    @classmethod
    def of(cls, elf: ElfFile, shared: Self | None = None, suffix: str = "") -> Self:
        """A .dwo or .dwp file has a `suffix` on each section's name."""
        lowest = min((s.address for s in elf.sections if s.executable and s.size), default=0)
        return cls(lambda name: open_section(elf, name + suffix), lowest, shared)

    def _find_units(self, through: int) -> None:
        """Each unit's length leads to the next."""
        starts, section = self._starts, self.sections[".debug_info"]
        while starts[-1] <= through and len(starts) <= _MOST_UNITS:
            if not (length := section.length_at(starts[-1])):
                break
            starts.append(starts[-1] + length)

    def unit_offsets(self) -> list[int]:
        self._find_units(self.sections[".debug_info"].size)
        return self._starts[:-1]

    def entry_at(self, offset: int) -> Entry:
        self._find_units(offset)
        start = self._starts[bisect_right(self._starts, offset) - 1]
        return self.units[start].entry(offset - start)

    def roots(self, but: set[int]) -> Iterator[Entry]:
        """The first entry of each undamaged unit, without the cost of reading the rest."""
        for offset in self.unit_offsets():
            if offset not in but:
                with contextlib.suppress(*DAMAGED):
                    yield Unit(self, offset, most=_LONGEST_ROOT).root


class UnitFinder:
    """From an address to the offset of its unit.

    .debug_aranges is an index for this. clang writes none, so a program can have units that it
    does not list. Their roots are read only once an address is not in the index.
    """

    def __init__(self, file: Dwarf) -> None:
        self._file, self._indexed = file, RangeMap(file.lowest_code)
        self._listed = read_aranges(file.sections[".debug_aranges"], self._indexed)

    def at(self, address: int) -> int | None:
        offset = self._indexed.at(address)
        return self._unlisted.at(address) if offset is None else offset

    def holds_until(self, address: int) -> int:
        end = self._indexed.holds_until(address)
        is_listed = self._indexed.at(address) is not None
        return end if is_listed else min(end, self._unlisted.holds_until(address))

    @cached_property
    def _unlisted(self) -> RangeMap:
        code = RangeMap(self._file.lowest_code)
        for root in self._file.roots(but=self._listed):
            with contextlib.suppress(*DAMAGED):
                root.add_code(code, root.unit.offset)
        return code
