"""The names of inlined functions, which have no symbols."""

import contextlib
from collections.abc import Callable
from functools import cached_property

from unspool.binary.symbols import Symbol
from unspool.memo import Memo
from unspool.symbolize.addresses import RangeMap
from unspool.symbolize.cxx_names import declarations, mangled_name, spelled, stated
from unspool.symbolize.demangle import function_name
from unspool.symbolize.dwarf import CXX_LANGUAGES, At
from unspool.symbolize.entries import Entry, Unit
from unspool.symbolize.units import DAMAGED

SymbolAt = Callable[[int], Symbol | None]


class InlinedNames:
    """For the calls in one unit, whose real functions are `functions`."""

    def __init__(self, unit: Unit, functions: RangeMap, symbol_at: SymbolAt) -> None:
        self._unit, self._functions, self._symbol_at = unit, functions, symbol_at
        self._names = Memo(self._name)

    def callee_of(self, call: Entry) -> str | None:
        """None if the name is damaged, or in a file that is missing."""
        try:
            return self._names[call.referred_to(At.ABSTRACT_ORIGIN) or call]
        except DAMAGED:
            return None

    def _name(self, function: Entry) -> str | None:
        entries = declarations(function)
        if symbol := mangled_name(entries):
            return function_name(symbol)
        name = stated(entries, At.NAME)
        if name and self._is_gnu_cxx(entries[-1].unit):
            with contextlib.suppress(*DAMAGED):
                return self._name_of_copy(entries[-1], name) or spelled(function)
        return name and function_name(name)

    def _is_gnu_cxx(self, home: Unit) -> bool:
        """Where clang states no mangled name, the function has none or no scope is described."""
        # A unit that dwz has made states no language.
        root = home.root if home.root.number_of(At.LANGUAGE) else self._unit.root
        is_cxx = root.number_of(At.LANGUAGE) in CXX_LANGUAGES
        return is_cxx and "clang" not in (root.string(At.PRODUCER) or "")

    def _name_of_copy(self, declared: Entry, name: str) -> str | None:
        """If the function was also compiled on its own, its frames must add up under one name."""
        start = self._copies.get(declared)
        if start is None or not (symbol := self._symbol_at(start)):
            return None
        full = function_name(symbol.name)
        return full if name.partition("<")[0] in full else None

    @cached_property
    def _copies(self) -> dict[Entry, int]:
        """An address in each real function, by its declaration."""
        found = {}
        for offset, start in self._functions.starts().items():
            with contextlib.suppress(*DAMAGED):
                found[declarations(self._unit.entry(offset))[-1]] = start
        return found
