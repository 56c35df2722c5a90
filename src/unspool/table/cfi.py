"""Rules from DWARF call frame information."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from unspool.arch import Arch
from unspool.binary.call_frames import CallFrames
from unspool.binary.frame_table import How
from unspool.frames import Method
from unspool.memo import Memo
from unspool.rule import CFA, EXPRESSION, Location, Rule

if TYPE_CHECKING:
    from unspool.binary.frame_table import _Row


class Row(NamedTuple):
    rule: Rule
    describes_epilogues: bool  # of its function; if not, it may hold only at calls
    mixes_expressions: bool  # for saved registers, but not for the CFA


class Cfi:
    def __init__(self, arch: Arch, frames: CallFrames) -> None:
        self._arch, self._frames = arch, frames
        self._rows = Memo(self._as_row)

    def _as_row(self, found: tuple[_Row, bool]) -> Row | None:
        rule = as_rule(self._arch, found[0])
        return rule and Row(rule, found[1], _mixes_expressions(rule))

    def row(self, address: int) -> Row | None:
        for table in self._frames.tables():
            if found := table.row(address):
                return self._rows[found]
        return None

    def rule(self, address: int) -> Rule | None:
        row = self.row(address)
        return row and row.rule


def _mixes_expressions(rule: Rule) -> bool:
    return not rule.cfa.expression and any(at.expression for _, at in rule.saved)


def _location(arch: Arch, how: int, value: int | bytes) -> Location | None:
    if isinstance(value, bytes):
        return Location(EXPRESSION, load=how == How.AT_EXPRESSION, expression=value)
    if how == How.IN_REGISTER:
        return Location(arch.dwarf_slots[value]) if value in arch.dwarf_slots else None
    return None if how == How.UNDEFINED else Location(CFA, value, load=how == How.AT_OFFSET)


def as_rule(arch: Arch, row: _Row) -> Rule | None:
    base, offset, return_column, signal, cells = row
    slots = arch.dwarf_slots
    if isinstance(base, bytes):
        cfa = Location(EXPRESSION, expression=base)
    elif base in slots:
        cfa = Location(slots[base], offset)
    else:
        return None
    return_address = Location(slots[return_column]) if return_column in slots else None
    saved, lost = [], 0
    for column, how, value in cells:
        location = _location(arch, how, value)
        if column == return_column:
            if how == How.UNDEFINED:
                return Rule(Method.CFI, cfa, None)
            return_address = location
        elif column in slots and location:
            saved.append((slots[column], location))
        elif column in slots:
            lost |= 1 << slots[column]
    if return_address is None:
        return None
    method = Method.SIGNAL if signal else Method.CFI
    return Rule(method, cfa, return_address, tuple(saved), lost, signal)
