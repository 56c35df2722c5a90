"""Encodes Rules as DWARF's call frame instructions (DWARF 5, section 6.4.2)."""

from collections.abc import Iterable
from operator import add, sub

from unspool.arch import Arch
from unspool.binary.frame_table import CommonPart
from unspool.export.changes import Changes
from unspool.export.rows import Described
from unspool.memo import Memo
from unspool.rule import CFA, EXPRESSION, Location, Rule, at_entry

# DW_CFA_...
_ADVANCE, _OFFSET, _RESTORE = 0x40, 0x80, 0xC0  # each with an operand in its low six bits
_SHORT = 64  # the operands that fit there
_ADVANCES = {1: b"\x02", 2: b"\x03", 4: b"\x04"}  # by the size of the operand
_RESTORE_EXTENDED, _UNDEFINED, _SAME_VALUE, _REGISTER = b"\x06", b"\x07", b"\x08", b"\x09"
_DEF_CFA, _DEF_CFA_EXPRESSION = b"\x0c", b"\x0f"
_EXPRESSION, _OFFSET_SIGNED, _VALUE_OFFSET, _VALUE_EXPRESSION = b"\x10", b"\x11", b"\x15", b"\x16"
# DW_OP_...
_DEREF, _CONSTS, _PLUS, _BREG, _BREGX = b"\x06", b"\x11", b"\x22", 0x70, b"\x92"


def uleb(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + uleb(value >> 7)


def sleb(value: int) -> bytes:
    if -0x40 <= value < 0x40:
        return bytes([value & 0x7F])
    return bytes([value & 0x7F | 0x80]) + sleb(value >> 7)


def _block(expression: bytes) -> bytes:
    return uleb(len(expression)) + expression


def _adding(number: int) -> bytes:
    return _CONSTS + sleb(number) + _PLUS if number else b""


def _restore(column: int) -> bytes:
    return bytes([_RESTORE | column]) if column < _SHORT else _RESTORE_EXTENDED + uleb(column)


def can_say(arch: Arch, rule: Rule) -> bool:
    return rule.cfa.base == EXPRESSION or rule.cfa.base in arch.dwarf_columns


class RuleEncoder:
    """For the FDEs that have their return address in the column of `return_slot`.

    Addresses advance by bytes, so that a row can start within a call.
    """

    def __init__(self, arch: Arch, return_slot: int) -> None:
        self._arch, self._columns, self._data_align = arch, arch.dwarf_columns, -arch.word
        self._return_slot = return_slot
        self._advances = Memo(self._advance)
        restores = (
            _restore(self._columns[slot]) if self._has_column(slot) else b""
            for slot in range(len(arch.isa.registers))
        )
        memos = Memo(self._cfa), Memo(self._return_address), Memo(self._register)
        self._changes, self._initial = Changes(*memos, restores), at_entry(arch)
        if return_slot in arch.links:
            self._initial = self._initial._replace(return_address=Location(return_slot))

    def common(self, signal: bool, not_followed: Iterable[int]) -> CommonPart:
        """A register that it did not name would be taken for unchanged."""
        program = self._cfa(self._initial.cfa)
        if not self._arch.links:
            program += self._return_address(self._initial.return_address)
        # A caller's may hold its return address, for _savegpr0.
        if name := self._arch.abi.link_copy:
            program += _SAME_VALUE + uleb(self._columns[self._arch.slots[name]])
        program += b"".join(_UNDEFINED + uleb(each) for each in not_followed)
        return CommonPart(1, self._data_align, self._columns[self._return_slot], signal, program)

    def program(self, described: Described) -> bytes:
        starts, changes = described.starts, self._changes.of(described.rules, self._initial)
        advances = map(self._advances.__getitem__, map(sub, starts[1:], starts))
        return changes[0] + b"".join(map(add, advances, changes[1:]))

    def _advance(self, distance: int) -> bytes:
        if distance < _SHORT:
            return bytes([_ADVANCE | distance]) if distance else b""
        size = next(size for size in _ADVANCES if distance < 1 << 8 * size)
        return _ADVANCES[size] + distance.to_bytes(size, self._arch.order)

    def _cfa(self, cfa: Location) -> bytes:
        if cfa.load or cfa.base == EXPRESSION or cfa.offset + cfa.addend < 0:
            return _DEF_CFA_EXPRESSION + _block(self._value(cfa))
        return _DEF_CFA + uleb(self._columns[cfa.base]) + uleb(cfa.offset + cfa.addend)

    def _return_address(self, at: Location | None) -> bytes:
        column = self._columns[self._return_slot]
        return (
            _restore(column) if at == Location(self._return_slot) else self._instruction(column, at)
        )

    def _has_column(self, slot: int) -> bool:
        """A signal's frame also holds status registers, for which DWARF has no number."""
        return slot in self._columns and slot != self._return_slot

    def _register(self, saved: tuple[int, Location | None]) -> bytes:
        slot, at = saved
        return self._instruction(self._columns[slot], at) if self._has_column(slot) else b""

    def _instruction(self, column: int, at: Location | None) -> bytes:
        number = uleb(column)
        if at is None or not (at.base in (CFA, EXPRESSION) or at.base in self._columns):
            return _UNDEFINED + number
        factored, rest = divmod(at.offset, self._data_align)
        if at.base == CFA and not (rest or at.addend):
            if at.load and column < _SHORT and factored >= 0:
                return bytes([_OFFSET | column]) + uleb(factored)
            return (_OFFSET_SIGNED if at.load else _VALUE_OFFSET) + number + sleb(factored)
        if at.load and not at.addend:
            return _EXPRESSION + number + _block(self._value(at._replace(load=False)))
        if at.base in self._columns and at == Location(at.base):
            return _REGISTER + number + uleb(self._columns[at.base])
        return _VALUE_EXPRESSION + number + _block(self._value(at))

    def _value(self, at: Location) -> bytes:
        """As an expression. That of a register begins with the CFA on its stack."""
        if at.base in (CFA, EXPRESSION):
            address = at.expression + _adding(at.offset)
        elif (column := self._columns[at.base]) < 32:
            address = bytes([_BREG + column]) + sleb(at.offset)
        else:
            address = _BREGX + uleb(column) + sleb(at.offset)
        return address + _DEREF * at.load + _adding(at.addend)
