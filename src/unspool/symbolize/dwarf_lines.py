"""From an address to its lines and inline frames, reading only the DWARF that they depend on.

The first address in a unit costs that unit's line table and one pass over its entries. The first
in a function costs the ranges of the calls that were inlined in it. After that it is searches.
"""

import logging
import posixpath
from collections.abc import Callable
from typing import NamedTuple

from unspool.binary.image import Binary
from unspool.binary.symbols import Symbol
from unspool.memo import Memo
from unspool.symbolize.addresses import LineTable, RangeMap
from unspool.symbolize.companions import SplitUnits, dwz_link, is_skeleton, shared_by_dwz
from unspool.symbolize.dwarf import At
from unspool.symbolize.entries import Unit
from unspool.symbolize.inlined import InlinedNames, SymbolAt
from unspool.symbolize.lines import FOREVER, NOWHERE, Source, Sources
from unspool.symbolize.units import DAMAGED, Dwarf, UnitFinder

log = logging.getLogger(__name__)

_DEEPEST = 1024  # of inlining


class _Call(NamedTuple):
    """One that was inlined."""

    callee: str | None
    file: str | None
    line: int | None


class _UnitLines:
    """`linked` has the line table and `unit` the entries. They differ only in split DWARF.

    The table's addresses may be code pointers, as MIPS16's are, which have the `mode_bits` set.
    """

    def __init__(
        self,
        linked: Unit,
        unit: Unit,
        mode_bits: int,
        symbol_at: SymbolAt,
        on_damage: Callable[[object], None],
    ) -> None:
        self._unit, self._on_damage, self._table = unit, on_damage, None
        self._mode_bits = mode_bits
        self._built_in = linked.root.string(At.COMP_DIR) or unit.root.string(At.COMP_DIR) or ""
        if (offset := linked.root.number_of(At.STMT_LIST)) is not None:
            section = linked.file.sections[".debug_line"]
            self._table = LineTable(section, offset, linked.file.lowest_code, linked.string)
        self._functions, self._inlined_in = self._code_in(None), Memo[int, RangeMap](self._code_in)
        self._names = InlinedNames(unit, self._functions, symbol_at)
        self._calls, self._paths = Memo(self._call), Memo(self._path)

    def at(self, address: int) -> Sources:
        file, line = self._table.at(address | self._mode_bits) if self._table else (None, 0)
        outermost_first: list[Source] = []
        function, scope = None, self._functions.at(address)
        while scope and (scope := self._inlined_in[scope].at(address)):
            call = self._calls[scope]
            # An inlined function whose name is in a file that is missing would only be noise.
            if function or not outermost_first:
                outermost_first.append(Source(function, call.file, call.line))
            function = call.callee
            if len(outermost_first) == _DEEPEST:
                raise LookupError("functions are inlined without end")
        if function or not outermost_first:
            outermost_first.append(Source(function, self._paths[file], line or None))
        return tuple(outermost_first[::-1])

    def holds_until(self, address: int) -> int:
        end = self._functions.holds_until(address)
        if self._table:
            end = min(end, self._table.holds_until(address | self._mode_bits) & ~self._mode_bits)
        scope, depth = self._functions.at(address), 0
        while scope and (depth := depth + 1) < _DEEPEST:
            calls = self._inlined_in[scope]
            end, scope = min(end, calls.holds_until(address)), calls.at(address)
        return end

    def _code_in(self, scope: int | None) -> RangeMap:
        """The unit's functions, or the calls inlined in an entry. Lines can do without either."""
        try:
            return self._unit.functions() if scope is None else self._unit.inlined_in(scope)
        except DAMAGED as error:
            self._on_damage(error)
            return RangeMap(0)

    def _call(self, offset: int) -> _Call:
        entry = self._unit.entry(offset)
        path, line = self._paths[entry.number_of(At.CALL_FILE)], entry.number_of(At.CALL_LINE)
        return _Call(self._names.callee_of(entry), path, line or None)

    def _path(self, number: int | None) -> str | None:
        parts = self._table.path_parts(number) if self._table and number is not None else None
        return posixpath.normpath(posixpath.join(self._built_in, *parts)) if parts else None


class DwarfLines:
    def __init__(self, binary: Binary) -> None:
        self._binary, self.lasting, self._has_warned = binary, True, False
        self._file = Dwarf.of(binary.debug, self._shared())
        self._finder, self._split = UnitFinder(self._file), SplitUnits(binary)
        self._units = Memo(self._unit_lines)
        self._mode_bits = binary.arch.address_mask ^ binary.arch.code_mask
        if not self._file.sections[".debug_info"].length_at(0):
            self._damaged("it has no unit")

    def at(self, address: int) -> Sources:
        try:
            unit = self._units[self._finder.at(address)] if address >= 0 else None
            return unit.at(address) if unit else NOWHERE
        except DAMAGED as error:
            self._damaged(error)
            return NOWHERE

    def holds_until(self, address: int) -> int:
        try:
            end, unit = self._finder.holds_until(address), self._units[self._finder.at(address)]
            return min(end, unit.holds_until(address)) if unit else end
        except DAMAGED as error:
            self._damaged(error)
            return FOREVER

    def _shared(self) -> Dwarf | None:
        if not (link := dwz_link(self._binary.debug)):
            return None
        self.lasting = False
        if shared := shared_by_dwz(self._binary, link):
            return Dwarf.of(shared)
        log.warning(
            "%s: lines and inline frames are incomplete, as %s, which dwz made, was not found; "
            "put it beside this file, or give its folder with --debug-dir",
            self._binary.debug.name,
            link.name,
        )
        return None

    def _unit_lines(self, offset: int | None) -> _UnitLines | None:
        if offset is None:
            return None
        try:
            linked = unit = self._file.units[offset]
            if is_skeleton(linked.root):
                self.lasting = False
                unit = self._split(linked) or linked
            return _UnitLines(linked, unit, self._mode_bits, self._symbol_at, self._damaged)
        except DAMAGED as error:
            self._damaged(error)
            return None

    def _symbol_at(self, address: int) -> Symbol | None:
        return self._binary.symbols.at(address)

    def _damaged(self, cause: object) -> None:
        if not self._has_warned:
            name = self._binary.debug.name
            log.warning("%s: lines are incomplete, as its DWARF cannot be read (%s)", name, cause)
        self.lasting, self._has_warned = False, True
