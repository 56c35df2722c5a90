"""Finds the call that the interpreter took wrongly, by the contradiction that follows it.

A callee that we cannot see may never return, so that what follows the call is other code. Each
method is given a contradiction, and yields the revisions that may explain it, the likeliest first.
"""

from collections.abc import Iterator
from typing import NamedTuple

from unspool.analysis.caller import Caller
from unspool.analysis.pushed_arguments import PushedArguments
from unspool.analysis.state import Machine, PastCall, State
from unspool.arch import Arch

_CALLS_BLAMED = 256  # how far back along a path we look for the cause


class Revision(NamedTuple):
    resume: int  # the call's return address
    returns: bool
    popped: int = 0  # bytes of arguments


def _never_return(calls: list[PastCall]) -> Iterator[Revision]:
    return (Revision(call.resume, returns=False) for call in calls)


class Contradictions:
    def __init__(self, arch: Arch, machine: Machine) -> None:
        self._arch, self._machine = arch, machine
        self._pushed = PushedArguments(arch, machine) if arch.abi.callees_pop else None

    def at_link_read(self, state: State) -> Iterator[Revision]:
        """No function reads the link register after a call: the next one has begun.

            bl   fail
        next:
            push {r4, lr}
        """
        return _never_return(state.calls(1))

    def at_literal(self, state: State) -> Iterator[Revision]:
        """Literals lie where no code runs.

            ldr  r0, 1f
            bl   fail
        1:  .word message
        """
        return _never_return(state.calls(1))

    def at_exit(self, expected: Caller, found: Caller, state: State) -> Iterator[Revision]:
        """A return finds the stack pointer elsewhere than the function's other exits do.

            sub  $24,%rsp
            call fail
        next:
            mov  %edi,%eax
            ret                 24 bytes too low
        """
        if (deficit := self._machine.difference(expected.sp, found.sp)) is None:
            return
        calls = state.calls(_CALLS_BLAMED if deficit > 0 else 1)
        if self._pushed:
            yield from self._pops(self._pushed.popping_call(calls, deficit))
        if state.resumed:
            yield from _never_return(calls[:1])
        if deficit > 0:  # what followed one of the calls may have been a whole other function
            entered = self._machine.plus(found.sp, 0 if self._arch.links else -self._arch.word)
            yield from _never_return([call for call in calls if call.sp == entered])

    def at_join(self, old: State, new: State) -> Iterator[Revision]:
        """Two paths meet with frames of different shapes. The new one is dropped in any case.

            cbz  r0, 1f
            push {r4, lr}
            bl   fail
        1:  bx   lr             reached with a frame, and without
        """
        if self._pushed and (gap := self._machine.difference(old.sp, new.sp)):
            calls = (old if gap < 0 else new).calls(_CALLS_BLAMED)
            deficit = abs(gap) % self._arch.abi.call_alignment
            yield from self._pops(self._pushed.popping_call(calls, deficit))
        if old.resumed and not new.resumed:
            yield from _never_return(old.calls(1))

    def at_lossy_join(self, new: State) -> Iterator[Revision]:
        """Two paths meet, and only one has saved a register that it has changed.

        What follows a call is explored last, so the path that comes second is the suspect.
        """
        return _never_return(new.calls(1))

    def at_call(self, during: State, expected: Caller | None) -> Iterator[Revision]:
        """Where callees can pop: a call finds the stack pointer elsewhere than the one before."""
        call, earlier = during.calls(2)
        if self._pushed:
            yield from self._pops(self._pushed.misaligning_call(earlier, call, expected))

    def _pops(self, call: PastCall | None) -> Iterator[Revision]:
        if call:
            yield Revision(call.resume, returns=True, popped=self._arch.word)
