"""Rules from DWARF call frame information."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from unspool.arch import Arch
from unspool.binary.elf import PT_GNU_EH_FRAME
from unspool.binary.image import Binary
from unspool.frames import Method
from unspool.rules.frame_table import FrameTable, How
from unspool.rules.model import CFA, EXPRESSION, Location, Rule

if TYPE_CHECKING:
    from unspool.rules.frame_table import _Row

_PC_RELATIVE_SDATA4 = 0x1B


class Cfi:
    """A binary's .eh_frame, then the .debug_frame of it or its debug file."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._rules: dict[_Row, Rule | None] = {}

    def rule(self, address: int) -> Rule | None:
        for table in self._tables():
            if found := table.row(address):
                row = found[0]
                if row not in self._rules:
                    self._rules[row] = _as_rule(self._binary.arch, row)
                return self._rules[row]
        return None

    def span(self, address: int) -> tuple[int, int] | None:
        """The start and end of the code that one FDE describes."""
        return next(filter(None, (table.span(address) for table in self._tables())), None)

    def _tables(self) -> Iterator[FrameTable]:
        yield self._eh_frame
        yield self._debug_frame

    def _table(self, data: bytes, address: int, eh: bool) -> FrameTable:
        arch = self._binary.arch
        return FrameTable(data, address, arch.word, arch.order == "big", eh, arch.code_mask)

    @cached_property
    def _eh_frame(self) -> FrameTable:
        binary, elf = self._binary, self._binary.elf
        if section := elf.section(".eh_frame"):
            return self._table(elf.contents(section), section.address, eh=True)
        # With no section headers, .eh_frame_hdr points at the table.
        segment = elf.segment(PT_GNU_EH_FRAME)
        header = binary.read(segment.address, 8) if segment else b""
        if not segment or len(header) < 8 or header[1] != _PC_RELATIVE_SDATA4:
            return self._table(b"", 0, eh=True)
        offset = int.from_bytes(header[4:], elf.order, signed=True)
        address = segment.address + 4 + offset & binary.arch.address_mask
        return self._table(binary.read(address, elf.size), address, eh=True)

    @cached_property
    def _debug_frame(self) -> FrameTable:
        elf = self._binary.elf if self._binary.elf.has(".debug_frame") else self._binary.debug
        return self._table(elf.contents(elf.section(".debug_frame")), 0, eh=False)


def _location(arch: Arch, how: int, value: int | bytes) -> Location | None:
    if isinstance(value, bytes):
        return Location(EXPRESSION, load=how == How.AT_EXPRESSION, expression=value)
    if how == How.IN_REGISTER:
        return Location(arch.dwarf_slots[value]) if value in arch.dwarf_slots else None
    return None if how == How.UNDEFINED else Location(CFA, value, load=how == How.AT_OFFSET)


def _as_rule(arch: Arch, row: _Row) -> Rule | None:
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
