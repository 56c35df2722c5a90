"""Whether a word above a destroyed return address is the next one out.

Say that `outer` called `lost`, which called `victim`, whose return address into `lost` was then
overwritten. The frame of `lost` starts where that of `victim` ends, and holds a return address
into `outer`, but also stale ones. Each names a function, and that function's code says how large
its frame is and whom it calls. So the true one can be told from the rest.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from unspool.code.analysis import Analysis
from unspool.code.calls import call_before
from unspool.code.tail_calls import Function, Jumps
from unspool.rule import CFA, Place, Proof


class _Calling(NamedTuple):
    """A function during one of its calls."""

    function: Function
    pointer: int  # the return address of that call
    distance: int | None  # from its stack pointer to its own return address; None if that varies


class LostFrame:
    """The functions that one call can have entered, as callers of the one that runs."""

    def __init__(self, entered: Jumps) -> None:
        self._entered = entered
        self._is_known = entered.is_known()

    def proof(self, distance: int) -> Proof:
        """That the call's return address is a live one, if it lies so far above `running`."""
        callings = self._callings
        if any(
            each.distance in (distance, None) and self._is_its_caller(each) for each in callings
        ):
            return Proof.CERTAIN
        # A smaller frame leaves room for more that were lost with it.
        fits = any(each.distance is None or each.distance < distance for each in callings)
        return Proof.POSSIBLE if fits or not self._is_known else Proof.NONE

    def _is_its_caller(self, calling: _Calling) -> bool:
        binary = calling.function.binary
        if not (call := call_before(binary, calling.pointer)):
            return False
        needed = Proof.CERTAIN if calling.distance is None else Proof.POSSIBLE
        return Jumps(binary, call, self._entered.running).proof() >= needed

    @cached_property
    def _callings(self) -> list[_Calling]:
        return [each for function in self._entered.reachable for each in self._of(function)]

    def _of(self, function: Function) -> Iterator[_Calling]:
        binary, start = function
        found = binary.derived(Analysis).find(Place(start, interrupted=True))
        if not found or any(not jump.frameless for jump in found[0].exits):
            self._is_known = False  # it may make calls in a cold part
        for pointer, point in found[0].calls.items() if found else ():
            rule = point.rules[0] if point.rules and point.function == start else None
            if rule and (saved := rule.return_address):
                fixed = rule.cfa.base == binary.arch.sp and not rule.cfa.load and saved.base == CFA
                yield _Calling(function, pointer, rule.cfa.offset + saved.offset if fixed else None)
