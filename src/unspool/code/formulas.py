"""Follows instructions' expressions through straight code, and writes them as DWARF's."""

from collections.abc import Mapping

from unspool.arch import Arch
from unspool.arch.instruction import CONSTANT, LOAD, REGISTER, SUM, Expression

_DEREF, _CONST8U, _DUP, _DROP, _MINUS, _PLUS = b"\x06", b"\x0e", b"\x12", b"\x13", b"\x1c", b"\x22"
_BRANCH, _EQUAL, _ZERO, _BREGX = b"\x28", b"\x29", b"\x30", b"\x92"
_LARGEST = 32  # terms; a run of additions would double them at each step


def plus(value: Expression, addend: int) -> Expression:
    return value and (value[0], value[1], value[2] + addend)


def substituted(value: Expression, registers: Mapping[int, Expression]) -> Expression:
    """With each register that has been written replaced by what it was given."""
    if value is None or value[0] == CONSTANT:
        return value
    kind, operand, addend = value
    found: Expression = None
    if kind == REGISTER:
        return plus(registers.get(operand, (REGISTER, operand, 0)), addend)
    if kind == LOAD and (address := substituted(operand, registers)):
        found = LOAD, address, addend
    elif kind == SUM:
        left, right = (substituted(side, registers) for side in operand[:2])
        found = left and right and (SUM, (left, right, operand[2]), addend)
    return found if _terms(found) <= _LARGEST else None


def _terms(value: Expression) -> int:
    if value and value[0] == SUM:
        return 1 + sum(map(_terms, value[1][:2]))
    return 1 + _terms(value[1]) if value and value[0] == LOAD else 1


def as_dwarf(arch: Arch, value: Expression) -> bytes:
    """A field of a null pointer is 0. What is unknown becomes a load that fails."""
    if value is None:
        return _ZERO + _DEREF
    kind, operand, addend = value
    if kind == REGISTER:
        number = next((n for n, slot in arch.dwarf_slots.items() if slot == operand), 127)
        base = _BREGX + bytes([number, 0])
    elif kind == LOAD:
        pointer = as_dwarf(arch, plus(operand, -operand[2]))
        base = pointer + _DUP + _ZERO + _EQUAL + _unless(arch, _add(arch, operand[2]) + _DEREF)
    elif kind == SUM:
        sign = _PLUS if operand[2] == 1 else _MINUS
        base = as_dwarf(arch, operand[0]) + as_dwarf(arch, operand[1]) + sign
    else:
        base = _ZERO
    return base + _add(arch, addend)


def first_not_zero(arch: Arch, first: bytes, second: bytes) -> bytes:
    return first + _DUP + _unless(arch, _DROP + second)


def if_just_above(value: bytes) -> bytes:
    """The value, if it is less than 2,048 above the CFA; else the CFA."""
    over, eleven, shift_right, times = b"\x14", b"\x3b", b"\x25", b"\x1e"
    return value + over + _MINUS + _DUP + eleven + shift_right + _ZERO + _EQUAL + times + _PLUS


def only_if_cfa_is_at(arch: Arch, offset: int) -> bytes:
    """The CFA, if the word at that offset from it holds it. If not, it divides by zero."""
    divide = b"\x1b"
    return _DUP + _DUP + _add(arch, offset) + _DEREF + _EQUAL + divide


def _unless(arch: Arch, operations: bytes) -> bytes:
    return _BRANCH + len(operations).to_bytes(2, arch.order) + operations


def _add(arch: Arch, addend: int) -> bytes:
    return _CONST8U + (addend % (1 << 64)).to_bytes(8, arch.order) + _PLUS if addend else b""
