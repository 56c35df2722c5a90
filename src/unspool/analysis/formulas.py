"""Follows instructions' expressions through straight code, and writes them as DWARF's."""

from collections.abc import Mapping

from unspool.arch import Arch
from unspool.arch.instruction import Expression, Operation, loaded_from, plus, register

_DEREF, _CONST8U, _DUP, _DROP, _MINUS, _PLUS = b"\x06", b"\x0e", b"\x12", b"\x13", b"\x1c", b"\x22"
_BRANCH, _EQUAL, _ZERO, _BREGX = b"\x28", b"\x29", b"\x30", b"\x92"
_SIGNS = {Operation.ADD: _PLUS, Operation.SUBTRACT: _MINUS}
_LARGEST = 32  # terms; a run of additions would double them at each step


def substituted(
    value: Expression | None, registers: Mapping[int, Expression | None]
) -> Expression | None:
    """With each register that has been written replaced by what it was given."""
    if value is None or value.operation is Operation.CONSTANT:
        return value
    if value.operation is Operation.REGISTER:
        return plus(registers.get(value.slot, register(value.slot)), value.addend)
    left, right = substituted(value.left, registers), substituted(value.right, registers)
    if not left or not (value.operation is Operation.LOAD or (value.operation in _SIGNS and right)):
        return None
    found = value._replace(left=left, right=right)
    return found if _terms(found) <= _LARGEST else None


def _terms(value: Expression | None) -> int:
    return 1 + _terms(value.left) + _terms(value.right) if value else 0


def as_dwarf(arch: Arch, value: Expression | None) -> bytes:
    """A field of a null pointer is 0. What is unknown becomes a load that fails."""
    if value is None:
        return _ZERO + _DEREF
    if value.operation is Operation.REGISTER:
        number = next((n for n, slot in arch.dwarf_slots.items() if slot == value.slot), 127)
        base = _BREGX + bytes([number, 0])
    elif field := loaded_from(value):
        pointer = as_dwarf(arch, field._replace(addend=0))
        base = pointer + _DUP + _ZERO + _EQUAL + _unless(arch, _add(arch, field.addend) + _DEREF)
    elif value.operation in _SIGNS:
        base = as_dwarf(arch, value.left) + as_dwarf(arch, value.right) + _SIGNS[value.operation]
    else:
        base = _ZERO
    return base + _add(arch, value.addend)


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
