"""Whether a word above a destroyed return address is the next one out.

Say that `outer` called `lost`, which called `victim`, whose return address into `lost` was then
overwritten. The frame of `lost` starts where that of `victim` ends, and holds a return address
into `outer`, but also stale ones. Each names a function, and that function's code says how large
its frame is and whom it calls. So the true one can be told from the rest.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from unspool.analysis.tail_calls import Function, Jumps
from unspool.arch import Arch
from unspool.rule import CFA, Place, Proof, Rule

_PUSHED_ARGUMENTS = 256  # bytes by which a frame can differ from one of its calls to another


class _Calling(NamedTuple):
    """A function during one of its calls."""

    function: Function
    pointer: int  # the return address of that call
    distance: int | None  # from its stack pointer to its own return address; None if that varies
    usual_distance: int | None  # the same, if the code shows it though a frame pointer is kept


class LostFrame:
    """The functions that one call can have entered, as callers of the one that runs."""

    def __init__(self, entered: Jumps) -> None:
        self._entered = entered
        self._is_known = entered.is_known()

    def proof(self, distance: int) -> Proof:
        """That the call's return address is a live one, if it lies so far above `running`.

        POSSIBLE if the frame of what it entered ends before that of `running`; UNSEEN if it may.
        """
        callings = self._callings
        if any(
            each.distance in (distance, None) and self._is_its_caller(each) for each in callings
        ):
            return Proof.CERTAIN
        # A smaller frame leaves room for more that were lost with it.
        if self._leaves_no_room(distance):
            return Proof.POSSIBLE
        fits = any(each.distance is None or each.distance < distance for each in callings)
        return Proof.UNSEEN if fits or not self._is_known else Proof.NONE

    def _leaves_no_room(self, distance: int) -> bool:
        """Whether the frame is too small to hold `running`, as a maker's can hold a fiber's stack.

        On AArch64 a maker's return address lies below its arrays, so the word is not its own.
        """
        if self._entered.running.code.binary.arch.abi.return_slot is None or not self._callings:
            return False
        sizes = (each.usual_distance for each in self._callings)
        return all(size is not None and size <= distance + _PUSHED_ARGUMENTS for size in sizes)

    def _is_its_caller(self, calling: _Calling) -> bool:
        code = calling.function.code
        if not (call := code.call_before(calling.pointer)):
            return False
        needed = Proof.CERTAIN if calling.distance is None else Proof.POSSIBLE
        return Jumps(code, call, self._entered.running).proof() >= needed

    @cached_property
    def _callings(self) -> list[_Calling]:
        return [each for function in self._entered.reachable for each in self._of(function)]

    def _of(self, function: Function) -> Iterator[_Calling]:
        code, start = function
        found = code.find(Place(start, interrupted=True))
        if not found or any(not jump.frameless for jump in found.reading.exits):
            self._is_known = False  # it may make calls in a cold part
        for pointer, row in found.calls() if found and found.function == start else ():
            if row.rules and row.rules[0].return_address:
                distances = [_distance(code.binary.arch, rule) for rule in row.rules]
                usual = next((each for each in distances if each is not None), None)
                yield _Calling(function, pointer, distances[0], usual)


def _distance(arch: Arch, rule: Rule) -> int | None:
    saved = rule.return_address
    if rule.cfa.base != arch.sp or rule.cfa.load or not saved or saved.base != CFA:
        return None
    return rule.cfa.offset + saved.offset
