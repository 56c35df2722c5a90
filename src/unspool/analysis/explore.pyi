from collections.abc import Iterable
from typing import NamedTuple

from unspool.analysis.callees import Callees
from unspool.analysis.caller import Caller
from unspool.analysis.contradictions import Contradictions, Revision
from unspool.analysis.draft import Draft
from unspool.analysis.starts import Starts
from unspool.analysis.state import Machine, State, Value
from unspool.arch.instruction import Instruction

class Visit(NamedTuple):
    pointer: int
    instruction: Instruction
    state: State  # before it

class Exploration:
    """Only the instructions within the Draft count for the methods, and they come in order."""

    seed: int
    caller: Caller | None  # by the first exit, or by any that is as presumed
    hinted: Caller | None  # by an indirect jump, which may be no exit
    joins: list[int]  # known code that this leads into
    makes_calls: bool
    def __init__(
        self,
        machine: Machine,
        callees: Callees,
        starts: Starts,
        contradictions: Contradictions,
        draft: Draft,
        seed: int,
        presumed: Caller | None,
        is_entry_point: bool,
        revisions: Iterable[Revision] = (),  # what is known of some calls beforehand
    ) -> None: ...
    def visits(self) -> list[Visit]:
        """All of them, which is slow."""
    def calls(self) -> list[Visit]: ...
    def exits(self) -> list[Visit]:
        """The returns, and the indirect jumps whose cases are not known."""
    def moves_from_stack(self) -> list[Visit]:
        """Those that find the stack pointer on the first stack, and do more than add a constant."""
    def leaves_its_stack(self) -> bool:
        """Whether it exits on another stack, or calls there with no pointer kept to the first."""
    def states_during_calls(self) -> list[State]:
        """What survives each call, in the order in which they were met. Some are outside."""
    def saves_in_frame(self, value: Value = ...) -> bool:
        """Whether it stores that value, or else any that matters, and moves the stack pointer."""
    def keeps_registers(self, caller: Caller) -> bool:
        """Whether all the Caller's registers can be found at every instruction."""
    def with_own_saves(self, caller: Caller) -> Caller:
        """An inherited Caller, with each register where this code shows that it is.

        One that the code saves in its usual slot was not there yet. Others are as they must be for
        any inferred code that this leads into.
        """
    def runs_past(self, end: int) -> bool:
        """Whether code that has a frame runs on over that address, or it lies in an instruction.

        The second counts only on x86. Elsewhere it is mostly data that is taken for an instruction.
        """
    def frame_pointers(self, caller: Caller, any_kept: bool) -> tuple[int, ...]:
        """The registers by which the code finds its own way back, and so must keep throughout.

        With `any_kept`, also one that it sets up as a frame pointer but does not return by.
        """
