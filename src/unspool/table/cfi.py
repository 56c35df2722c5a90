"""Tables from DWARF call frame information."""

from functools import cached_property, partial
from typing import NamedTuple

from unspool.arch import Arch
from unspool.binary.call_frames import CallFrames
from unspool.binary.frame_table import FrameTable, How, StatedRegister, StatedRow
from unspool.frames import Method
from unspool.memo import Memo
from unspool.rule import CFA, EXPRESSION, Location, Rule
from unspool.table.form import Certainty, Row, Table
from unspool.table.lookup import best_rule


class Cfi:
    """Those of a binary. Its .debug_frame is read only for code that .eh_frame leaves out."""

    def __init__(self, arch: Arch, frames: CallFrames) -> None:
        self._arch, self._frames = arch, frames

    @cached_property
    def _eh_frame(self) -> "FdeTables":
        return FdeTables(self._arch, self._frames.eh_frame)

    @cached_property
    def _debug_frame(self) -> "FdeTables":
        return FdeTables(self._arch, self._frames.debug_frame)

    def table_at(self, address: int) -> Table | None:
        return self._eh_frame.table_at(address) or self._debug_frame.table_at(address)

    def rule(self, address: int) -> Rule | None:
        return best_rule(self.table_at(address), address)


class _Registers(NamedTuple):
    """What a row says of the caller's registers, which many rows have in common."""

    return_address: Location | None  # None in the outermost frame
    saved: tuple[tuple[int, Location], ...] = ()
    lost: int = 0


class FdeTables:
    """A table for each FDE of one section."""

    def __init__(self, arch: Arch, section: FrameTable) -> None:
        self._arch, self._section = arch, section
        self._tables = dict[tuple[int, int], Table | None]()
        exact = Memo(partial(self._row, Certainty.EXACT))
        at_calls = Memo(partial(self._row, Certainty.AT_CALLS))
        # Many compilers describe a frame only once it is built, and never its end.
        self._without_epilogues = exact if arch.abi.tables_are_exact else at_calls
        # GCC states what the delay slot of a call, or of a tail call, does before that has run.
        self._with_epilogues = at_calls if arch.isa.delay_slots else exact
        self._registers, self._locations = Memo(self._as_registers), Memo(self._location)

    def table_at(self, address: int) -> Table | None:
        if not (span := self._section.span(address)):
            return None
        if span not in self._tables and (fde := self._section.fde(address)):
            known = self._with_epilogues if fde.describes_epilogues else self._without_epilogues
            rows = list(map(known.__getitem__, fde.rows))
            is_usable = rows[0].rules or any(row.rules for row in rows)
            self._tables[span] = Table(Method.CFI, *span, fde.starts, rows) if is_usable else None
        return self._tables.get(span)

    def _row(self, certainty: Certainty, number: int) -> Row:
        stated = self._section.stated(number)
        rule = stated and self._rule(stated)
        return Row((rule,) if rule else (), certainty)

    def _rule(self, row: StatedRow) -> Rule | None:
        slots = self._arch.dwarf_slots
        if isinstance(row.base, bytes):
            cfa = Location(EXPRESSION, expression=row.base)
        elif row.base in slots:
            cfa = Location(slots[row.base], row.offset)
        else:
            return None
        if not (found := self._registers[row.registers, row.return_column]):
            return None
        if not found.return_address:
            return Rule(Method.CFI, cfa, None)
        method = Method.SIGNAL if row.signal else Method.CFI
        return Rule(method, cfa, found.return_address, found.saved, found.lost, row.signal)

    def _as_registers(self, key: tuple[tuple[StatedRegister, ...], int]) -> _Registers | None:
        registers, return_column = key
        slots = self._arch.dwarf_slots
        return_address = Location(slots[return_column]) if return_column in slots else None
        saved, lost = [], 0
        for register in registers:
            location, slot = self._locations[register], slots.get(register.column)
            if register.column == return_column:
                if register.how == How.UNDEFINED:
                    return _Registers(None)
                return_address = location
            elif slot is not None and location:
                saved.append((slot, location))
            elif slot is not None:
                lost |= 1 << slot
        return return_address and _Registers(return_address, tuple(saved), lost)

    def _location(self, register: StatedRegister) -> Location | None:
        how, value, slots = register.how, register.value, self._arch.dwarf_slots
        if isinstance(value, bytes):
            return Location(EXPRESSION, load=how == How.AT_EXPRESSION, expression=value)
        if how == How.IN_REGISTER:
            return Location(slots[value]) if value in slots else None
        return None if how == How.UNDEFINED else Location(CFA, value, load=how == How.AT_OFFSET)
