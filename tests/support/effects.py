"""Compares two accounts of one instruction, by working both out on random registers and memory."""

import operator
import random
from collections.abc import Iterator

from unspool.arch import Arch
from unspool.arch.instruction import Expression, Instruction, Operation

_FUNCTIONS = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.AND: operator.and_,
    Operation.OR: operator.or_,
    Operation.XOR: operator.xor,
    Operation.SHIFT_LEFT: lambda a, b: a << min(b, 64),
    Operation.SHIFT_RIGHT: operator.rshift,
}
_REGISTERS = [random.Random(slot).getrandbits(64) for slot in range(64)]
_PLAIN_FIELDS = "size", "delay_slot", "flow", "conditional", "predicate", "compares_sp", "idle"


def value_of(arch: Arch, instruction: Instruction, expression: Expression | None) -> int | None:
    if expression is None:
        return None
    left, right = (value_of(arch, instruction, x) for x in (expression.left, expression.right))
    match expression.operation:
        case Operation.CONSTANT:
            value = 0
        case Operation.REGISTER:
            is_zero = arch.isa.registers[expression.slot] == "zero"
            value = 0 if is_zero else _REGISTERS[expression.slot]
        case Operation.LOAD:
            value = left * 0x9E3779B97F4A7C15 >> 17
        case Operation.NEW_SP:
            value = value_of(arch, instruction, dict(instruction.writes)[arch.sp])
        case operation:
            value = _FUNCTIONS[operation](left, right)
    return value + expression.addend & arch.address_mask


def is_needed(expression: Expression | None) -> bool:
    """Whether unwinding may depend on it: constants, registers, and their sums and loads."""
    if expression is None:
        return False
    if expression.operation in (Operation.LOAD, Operation.ADD, Operation.SUBTRACT):
        return all(map(is_needed, filter(None, (expression.left, expression.right))))
    return expression.operation in (Operation.CONSTANT, Operation.REGISTER, Operation.NEW_SP)


def _stored(arch: Arch, instruction: Instruction, *, needed: bool = False) -> set[int]:
    """The address of each byte."""
    return {
        value_of(arch, instruction, store.address) + n & arch.address_mask
        for store in instruction.stores
        for n in range(store.size)
        if not needed or is_needed(store.address)
    }


def _literal_bytes(instruction: Instruction) -> set[int]:
    return {each.address + n for each in instruction.literals for n in range(each.size)}


def _values(arch: Arch, instruction: Instruction) -> Iterator[tuple[object, Expression | None]]:
    yield "pc", instruction.target
    for write in instruction.writes:
        yield arch.isa.registers[write.slot], write.value
    for store in instruction.stores:
        yield value_of(arch, instruction, store.address), store.value


def differences(arch: Arch, ours: Instruction, theirs: Instruction) -> set[str]:
    """Ours may leave unknown a value that theirs follows, unless it is needed."""
    found = {name for name in _PLAIN_FIELDS if getattr(ours, name) != getattr(theirs, name)}
    written, expected = ({write.slot for write in each.writes} for each in (ours, theirs))
    stored = _stored(arch, ours)
    faults = {
        "missing write": expected - written,
        "extra write": written - expected,
        "missing store": _stored(arch, theirs, needed=True) - stored,
        "extra store": stored - _stored(arch, theirs),
        "literals": _literal_bytes(ours) ^ _literal_bytes(theirs),
    }
    found |= {name for name, fault in faults.items() if fault}
    values = {place: value_of(arch, ours, value) for place, value in _values(arch, ours)}
    for place, value in _values(arch, theirs):
        if values.get(place) is None:
            found |= {"unknown value"} if place in values and is_needed(value) else set()
        elif value and values[place] != value_of(arch, theirs, value):
            found.add("wrong value")
    return found
