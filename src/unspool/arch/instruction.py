"""One instruction, reduced to what it does to the general registers, the stack and the pc.

This is the form in which Python sees it. Compiled code has the same in effects.pxd.
"""

import operator
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple


class Operation(IntEnum):
    CONSTANT = 1
    REGISTER = 2
    LOAD = 3  # of the word at the address `left`
    NEW_SP = 4  # only as the address of a store: the stack pointer after the instruction
    ADD = 5
    SUBTRACT = 6
    # These are followed only where both sides turn out to be constants.
    MULTIPLY = 7
    AND = 8
    OR = 9
    XOR = 10
    SHIFT_LEFT = 11
    SHIFT_RIGHT = 12


OPERATORS: dict[Operation, Callable[[int, int], int]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.AND: operator.and_,
    Operation.OR: operator.or_,
    Operation.XOR: operator.xor,
    Operation.SHIFT_LEFT: lambda value, count: value << (count & 63),
    Operation.SHIFT_RIGHT: lambda value, count: value >> (count & 63),
}


class Expression(NamedTuple):
    """The operation's result plus `addend`, over the registers as before the instruction.

    Where an Expression may be None, that is a value which we do not follow.
    """

    operation: Operation
    addend: int = 0
    slot: int = 0  # of a REGISTER
    left: "Expression | None" = None
    right: "Expression | None" = None


class Write(NamedTuple):
    slot: int
    value: Expression | None


class Store(NamedTuple):
    address: Expression
    value: Expression | None  # None unless it is a whole word
    size: int


class Access(NamedTuple):
    """A read or a write of memory, for any kind of register."""

    address: Expression
    writes: bool
    size: int  # in bytes. It may be less than the truth


class Literal(NamedTuple):
    """Data among the code."""

    address: int
    size: int


class Flow(IntEnum):
    NEXT = 0
    JUMP = 1
    CALL = 2
    RETURN = 3
    STOP = 4  # a trap


class Instruction(NamedTuple):
    """A branch and its delay slot are one Instruction, with the size and the effects of both.

    So for `jr ra; addiu sp, sp, 32` it is a return of eight bytes that drops the frame, and the
    return address of a call is always its own address plus its size.
    """

    size: int
    flow: Flow = Flow.NEXT
    target: Expression | None = None  # a code pointer
    writes: tuple[Write, ...] = ()
    stores: tuple[Store, ...] = ()
    conditional: bool = False  # it may do nothing but go on to the next
    literals: tuple[Literal, ...] = ()
    cases: tuple[int, ...] = ()  # the targets of a switch whose table is part of it
    reads_link: bool = False
    compares_sp: int | None = None  # with this slot
    system_call: bool = False
    idle: bool = False  # padding
    predicate: int | None = None  # ARM's condition code
    predicates: int = 0  # Thumb's IT: the state for the instructions that follow
    delay_slot: int = 0  # its size. Its effects hold even where a conditional branch is not taken,
    annuls: bool = False  # unless the branch annuls it

    def stops(self, pointer: int) -> tuple[int, ...]:
        """Where the pc can stand before it has run, if it starts at `pointer`."""
        return (pointer, pointer + self.size - self.delay_slot) if self.delay_slot else (pointer,)


def constant(value: int) -> Expression:
    return Expression(Operation.CONSTANT, value)


def register(slot: int, addend: int = 0) -> Expression:
    return Expression(Operation.REGISTER, addend, slot)


def load(address: Expression | None) -> Expression | None:
    return address and Expression(Operation.LOAD, left=address)


def plus(value: Expression | None, addend: int) -> Expression | None:
    return value and value._replace(addend=value.addend + addend)


def direct(target: Expression | None) -> int | None:
    """Its value, if it is a constant."""
    return target.addend if target and target.operation is Operation.CONSTANT else None


def offset_from(slot: int | None, value: Expression | None) -> int | None:
    """What is added to that register, if the value is no more than such a sum."""
    is_register = value and value.operation is Operation.REGISTER and value.slot == slot
    return value.addend if value and is_register else None


def loaded_from(value: Expression | None) -> Expression | None:
    """The address, if the value is a load."""
    return value.left if value and value.operation is Operation.LOAD else None


def registers_in(value: Expression | None) -> Iterator[int]:
    """The slots that it is computed from."""
    if value is None:
        return
    if value.operation is Operation.REGISTER:
        yield value.slot
    yield from registers_in(value.left)
    yield from registers_in(value.right)
