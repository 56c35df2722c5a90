"""Inline frames from DWARF's own entries, where the readers of lines fall short.

They give a C++ function that GCC has not mangled without its class, and none of the frames whose
entries are in a file that they cannot find.
"""

import contextlib
import posixpath
from collections.abc import Callable
from functools import cached_property, lru_cache

from unspool.binary.image import Binary
from unspool.memo import Memo
from unspool.symbolize.cxx_names import declarations, mangled_name, spelled, stated
from unspool.symbolize.demangle import function_name
from unspool.symbolize.dwarf import CXX_LANGUAGES, At, Tag
from unspool.symbolize.external import Lookup, Source
from unspool.symbolize.file_names import source_files
from unspool.symbolize.units import DAMAGED, Dwarf, Entry, RangeMap, Unit

_UNITS_KEPT = 256


def _code_of(entries: list[Entry]) -> RangeMap:
    return RangeMap([(*each, entry.number) for entry in entries for each in entry.ranges()])


class _Functions:
    """Those of one unit."""

    def __init__(self, binary: Binary, unit: Unit) -> None:
        self._binary, self._unit = binary, unit
        numbers = unit.entries.having(Tag.FUNCTION, {At.LOW_PC, At.RANGES})
        self._real = [Entry(unit, number) for number in numbers]
        self._code = _code_of(self._real)
        self._inlined_in = Memo[Entry, RangeMap](lambda e: _code_of([*e.children(Tag.INLINED)]))
        self._names = Memo(self._name)

    def inlined_at(self, address: int) -> list[Entry]:
        """Innermost first."""
        found, code = [], self._code
        while (number := code.at(address)) is not None:
            found.append(Entry(self._unit, number))
            code = self._inlined_in[found[-1]]
        return found[:0:-1]

    def name_of(self, inlined: Entry) -> str | None:
        """As a symbol if it has one."""
        with contextlib.suppress(*DAMAGED):
            return self._names[inlined.referred_to(At.ABSTRACT_ORIGIN) or inlined]
        return None

    def call_of(self, inlined: Entry) -> tuple[str | None, int | None]:
        """The file and line."""
        number = inlined.number_of(At.CALL_FILE)
        return None if number is None else self._files[number], inlined.number_of(At.CALL_LINE)

    @cached_property
    def _files(self) -> list[str | None]:
        return source_files(self._unit.linked)

    def _name(self, function: Entry) -> str | None:
        entries = declarations(function)
        if symbol := mangled_name(entries):
            return symbol
        name = stated(entries, At.NAME)
        roots = entries[-1].unit.root, self._unit.root  # dwz leaves the language out of its own
        language = next(filter(None, (root.number_of(At.LANGUAGE) for root in roots)), None)
        if name and language in CXX_LANGUAGES:
            with contextlib.suppress(*DAMAGED):
                return self._symbol_of_copy(entries[-1], name) or spelled(function)
        return name

    def _symbol_of_copy(self, declared: Entry, name: str) -> str | None:
        """If the function was also compiled on its own, its frames must add up under one name."""
        start = self._copies.get((declared.unit.file, declared.unit.offset, declared.number))
        symbol = self._binary.symbols.at(start) if start else None
        is_own = symbol and name.partition("<")[0] in function_name(symbol.name)
        return symbol.name if symbol and is_own else None

    @cached_property
    def _copies(self) -> dict[tuple[Dwarf, int, int], int]:
        """An address in each real function, by the file, unit and number of its declaration."""
        found = {}
        for entry in self._real:
            unit, number = declarations(entry)[-1]
            for code in entry.ranges()[:1]:
                found[unit.file, unit.offset, number] = code.start
        return found


class Inlined:
    """Completes the answers of `lookup`. `split` finds the unit for which a skeleton stands."""

    def __init__(
        self,
        binary: Binary,
        lookup: Lookup,
        file: Dwarf,
        split: Callable[[Unit], Unit | None] | None = None,
    ) -> None:
        self._binary, self._lookup, self._file, self._split = binary, lookup, file, split
        # With entries in other files, `lookup` is relied on for the innermost line alone.
        self._is_scattered = bool(split or file.shared)
        self._functions = lru_cache(_UNITS_KEPT)(self._functions_of)

    def __call__(self, address: int) -> list[Source]:
        found = self._lookup(address)
        if found and (self._is_scattered or any(map(self._lacks_name, found[:-1]))):
            with contextlib.suppress(*DAMAGED):
                found = self._completed(address, found)
        # An inlined function whose name is in a file that is missing would only be noise.
        return found if len(found) < 2 else [*(at for at in found[:-1] if at.symbol), found[-1]]

    def _lacks_name(self, inlined: Source) -> bool:
        name = inlined.symbol
        return not name or (not name.startswith("_Z") and self._may_be_cxx)

    @cached_property
    def _may_be_cxx(self) -> bool:
        """So that programs in C, the C library among them, cost nothing more."""
        elf = self._file.elf
        return b"GNU C++" in elf.contents(elf.section(".debug_str"))

    def _functions_of(self, unit: Unit) -> _Functions | None:
        with contextlib.suppress(*DAMAGED):
            whole = self._split(unit) if self._split else unit
            return _Functions(self._binary, whole) if whole else None
        return None

    def _completed(self, address: int, found: list[Source]) -> list[Source]:
        unit = self._file.unit_around(address)
        if not unit or not (functions := self._functions(unit)):
            return found
        entries = functions.inlined_at(address)
        if self._is_scattered:
            names = [*map(functions.name_of, entries), None]
            file, built_in = found[0].file, unit.root.string(At.COMP_DIR) or ""
            if file and built_in.startswith("/"):  # dwz moves that name too
                file = posixpath.join(built_in, file)
            places = [(file, found[0].line), *map(functions.call_of, entries)]
            return [Source(name, *place) for name, place in zip(names, places, strict=True)]
        # symbolic can leave the innermost out, so they are paired from the outside.
        named = found.copy()
        for index, entry in zip(range(len(found) - 2, -1, -1), reversed(entries), strict=False):
            at = found[index]
            name = functions.name_of(entry) if self._lacks_name(at) else None
            if name and at.symbol in (None, stated(declarations(entry), At.NAME)):
                named[index] = at._replace(symbol=name)
        return named
