"""The one form of a function's unwind table, whether CFI, EXIDX, Go's table or its code gave it."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from unspool.arch.model import Call
from unspool.frames import Method
from unspool.rule import Place, Rule


class Certainty(IntEnum):
    INFERRED = 0  # the code does not show whose frame it runs in, so the code around it has decided
    AT_CALLS = 1  # it need not hold in a prologue or an epilogue
    EXACT = 2


class Row(NamedTuple):
    """How to find the caller in a range of addresses. Tables share their Rows."""

    rules: tuple[Rule, ...]  # the best first; none if the caller cannot be found
    certainty: Certainty
    switching: bool = False  # one stack is being traded for another, so believe no other Rule


class Exit(NamedTuple):
    """A jump out of a table's code, or to we know not where."""

    function: int
    target: int | None
    slot: int | None  # the pointer that an indirect jump goes through
    frameless: bool  # the function has put its caller's frame back, as for a tail call


class Reading(NamedTuple):
    """What only a reading of the machine code tells. Its addresses are code pointers."""

    # A bit for each byte from the table's start, the lowest first: whether an instruction is there.
    instructions: bytes
    calls: Mapping[int, Row]  # while each call runs, by its return address
    exits: tuple[Exit, ...]
    # In stripped code a table can cover several functions. From each of `parts` on, the code is
    # that of the function which starts at the same place in `functions`.
    parts: list[int]
    functions: list[int]
    call_functions: Mapping[int, int]  # likewise by return address, unless it is the table's start
    has_entry: bool  # the code at the table's start behaves as a function's entry
    # Where the reading had to start afresh; and whether no frame is known that it could run in.
    seeds: Mapping[int, bool]
    # For a thread that a clone system call here has just made, by address: some lie past the end.
    new_thread: Mapping[int, Rule]
    # Where calls go through an ImplicitGot: what those by a register lead to, by return address.
    callees: Mapping[int, Call]


class Table(NamedTuple):
    """`rows[n]` holds from `starts[n]` up to the next of `starts`, and the last one up to `end`."""

    method: Method
    start: int
    end: int
    starts: list[int]
    rows: list[Row]
    reading: Reading | None = None

    def at(self, pointer: int) -> Row | None:
        """For a frame that was interrupted there."""
        if not self.start <= pointer < self.end:
            return None
        offset = pointer - self.start
        if self.reading and not self.reading.instructions[offset >> 3] >> (offset & 7) & 1:
            return None
        index = bisect_right(self.starts, pointer)
        return self.rows[index - 1] if index else None

    def during_call(self, return_address: int) -> Row | None:
        if self.reading:
            return self.reading.calls.get(return_address)
        return self.at(return_address - 1)

    def row(self, place: Place, pointer: int) -> Row | None:
        """`pointer` is the place's address, in the instruction set that it is taken to be in."""
        return self.at(pointer) if place.interrupted else self.during_call(pointer)

    def function_at(self, pointer: int) -> int:
        """Where the function starts that an instruction is in."""
        index = bisect_right(self.reading.parts, pointer) if self.reading else 0
        return self.reading.functions[index - 1] if self.reading and index else self.start

    def function_calling(self, return_address: int) -> int:
        """Likewise, for the call before a return address."""
        return (
            self.reading.call_functions.get(return_address, self.start)
            if self.reading
            else self.start
        )

    def instructions(self) -> Iterator[int]:
        """Those that a reading of the code has found, in order."""
        for index, byte in enumerate(self.reading.instructions if self.reading else b""):
            yield from (self.start + 8 * index + bit for bit in range(8) if byte >> bit & 1)
