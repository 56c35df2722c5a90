"""Tables from the STACK CFI records of a Breakpad symbol file.

    STACK CFI 1a2 .cfa: sp 8 + .ra: .cfa -4 + ^ r4: .cfa -8 + ^

An expression is postfix, and `^` loads a word. Those that compilers' tables give rise to are a
register or the CFA, with at most one load and constants added. Others give no Rule.
"""

import re

from unspool.arch import Arch
from unspool.arch.breakpad_names import register_names
from unspool.binary.breakpad import SymbolFile
from unspool.frames import Method
from unspool.memo import Memo
from unspool.rule import CFA, Location, Rule
from unspool.table.form import Certainty, Row, Table
from unspool.table.lookup import best_rule

_ASSIGNMENT = re.compile(r"(\S+): +([^:]*?)(?= +\S+:|\s*$)")
_SUM = r"((?: -?\d{1,18} [+-]){0,4})"
_LOCATION = re.compile(rf"(\S+){_SUM}(?:( \^){_SUM})?")
_NO_CALLER = "0", ".undef"


def _total(terms: str | None) -> int:
    words = iter((terms or "").split())
    return sum(int(n) * (-1 if sign == "-" else 1) for n, sign in zip(words, words, strict=True))


class BreakpadTables:
    """`base` is the binary's address of what the file calls 0."""

    def __init__(self, arch: Arch, symbols: SymbolFile, base: int = 0) -> None:
        self._arch, self._symbols, self._base = arch, symbols, base
        self._tables: dict[int, Table] = {}  # by their start in the file
        self._locations = Memo(self._location)
        self._slots = {name: slot for slot, name in enumerate(register_names(arch))} | {".cfa": CFA}

    def rule(self, address: int) -> Rule | None:
        return best_rule(self.table_at(address), address)

    def table_at(self, address: int) -> Table | None:
        """They are made from DWARF's, and so may hold only at calls."""
        if (start := self._symbols.stack_start(address - self._base)) is None:
            return None
        if start not in self._tables:
            records, stated, rows = self._symbols.stack_records(start), dict[str, str](), []
            function = self._symbols.function_at(start)
            for change in records.changes:
                stated.update(_ASSIGNMENT.findall(" ".join(change.split())))
                if function and function.name == "_start":  # dump_syms cannot say so
                    stated[".ra"] = ".undef"
                rule = self._rule(stated)
                rows.append(Row((rule,) if rule else (), Certainty.AT_CALLS))
            starts, end = [self._base + at for at in records.starts], self._base + records.end
            self._tables[start] = Table(Method.CFI, starts[0], end, starts, rows)
        return self._tables[start]

    def _rule(self, stated: dict[str, str]) -> Rule | None:
        arch, cfa = self._arch, self._locations[stated.get(".cfa", "")]
        if not cfa or cfa.base == CFA:
            return None
        if stated.get(".ra") in _NO_CALLER:
            return Rule(Method.CFI, cfa, None)
        if not (return_address := self._locations[stated.get(".ra", "")]):
            return None
        saved, lost = dict[int, Location](), 0
        for name, expression in stated.items():
            if (slot := self._slot(name)) is None or slot in (CFA, arch.pc):
                continue
            if not (location := self._locations[expression]):
                lost |= 1 << slot
            elif location != Location(slot):
                saved[slot] = location
        # Only the frame of a signal has them all.
        is_signal = len(saved) >= len(arch.isa.registers) - 3 and arch.sp in saved
        method = Method.SIGNAL if is_signal else Method.CFI
        return Rule(method, cfa, return_address, tuple(sorted(saved.items())), lost, is_signal)

    def _slot(self, name: str) -> int | None:
        return self._slots.get(name, self._arch.slot_named(name.removeprefix("$")))

    def _location(self, expression: str) -> Location | None:
        if not (match := _LOCATION.fullmatch(expression)):
            return None
        name, offset, loads, addend = match.groups()
        base = self._slot(name)
        return None if base is None else Location(base, _total(offset), bool(loads), _total(addend))
