"""One instruction, reduced to what it does to the general registers, the stack and the pc."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

# An expression is (kind, operand, addend), over the registers before the instruction.
Expression = tuple[int, Any, int] | None  # None: a value that we do not follow
CONSTANT = 0  # the operand is 0
REGISTER = 1  # a slot
LOAD = 2  # the expression for the address of a word
SUM = 3  # (left, right, 1 or -1)
ARITHMETIC = 4  # (function, left, right): known only where both are constants
NEW_SP = 5  # as the address of a store: the stack pointer after the instruction


class Flow(Enum):
    NEXT = auto()
    JUMP = auto()
    CALL = auto()
    RETURN = auto()
    STOP = auto()  # a trap


class Instruction(NamedTuple):
    size: int
    flow: Flow = Flow.NEXT
    target: Expression = None  # a code pointer
    writes: tuple[tuple[int, Expression], ...] = ()  # (slot, value)
    stores: tuple[tuple[Expression, Expression], ...] = ()  # (address, value), whole words only
    conditional: bool = False  # it may do nothing but go on to the next
    literals: tuple[tuple[int, int], ...] = ()  # (address, size) of data among the code
    cases: tuple[int, ...] = ()  # the targets of a switch whose table is part of it
    reads_link: bool = False
    compares_sp: int | None = None  # with this slot
    system_call: bool = False
    idle: bool = False  # padding
    predicate: int | None = None  # ARM's condition code
    predicates: int = 0  # Thumb's IT: the state for the instructions that follow


def constant(value: int) -> Expression:
    return CONSTANT, 0, value


def register(slot: int, addend: int = 0) -> Expression:
    return REGISTER, slot, addend


def direct(target: Expression) -> int | None:
    return target[2] if target and target[0] == CONSTANT else None


def registers_in(value: Expression) -> Iterator[int]:
    """The slots that it is computed from."""
    if value is None:
        return
    kind, operand, _ = value
    if kind == REGISTER:
        yield operand
    elif kind == LOAD:
        yield from registers_in(operand)
    elif kind in (SUM, ARITHMETIC):
        for side in operand[:2] if kind == SUM else operand[1:]:
            yield from registers_in(side)


def call_through(link: int, size: int, resume: int, target: Expression) -> Instruction:
    return Instruction(size, Flow.CALL, target, ((link, constant(resume)),))
