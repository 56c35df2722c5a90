from array import array
from collections.abc import Iterator
from enum import IntEnum

from unspool.trace.blocks import Code
from unspool.trace.reports import CallPath, StackEntry

class Exit(IntEnum):
    """What a block's last instruction does, unless its condition fails."""

    NEXT = 0
    JUMP = 1
    CALL = 2
    INDIRECT_JUMP = 3
    INDIRECT_CALL = 4
    RETURN = 5

class Trait(IntEnum):
    """Bits that set a function apart."""

    STUB = 1
    BINDER = 2
    TRAMPOLINE = 4  # a signal handler returns to it
    STARTS = 8  # collection
    STOPS = 16

class Thread:
    def __init__(self, collects: bool) -> None: ...
    def copy(self) -> Thread:
        """As after a fork."""
    def spawn(self) -> Thread:
        """One that this thread has started."""

class Runs:
    """How often a block ran in a node."""

    cell: int
    node: int
    block: int
    times: int

class Tracker:
    born: dict[int, Thread]  # by the id of a new thread or process: its parent, as it was then
    cuts: dict[int, dict[int, int]]  # by cell: how often its block ran only up to each address
    ambiguous: int  # arrivals that more than one frame could have been the target of
    strays: int  # those that none could

    def __init__(self, code: Code, keeps_stubs: bool) -> None: ...
    def follow(self, thread: Thread, words: memoryview | array[int]) -> None:
        """`words` are as in a ring: see shared.h."""
    def nodes(self) -> list[CallPath]:
        """Node 0 is the top."""
    def cells(self) -> Iterator[Runs]:
        """Those that have been counted in."""
    def stack(self, thread: Thread) -> list[StackEntry]:
        """Innermost first."""
    def latest(self, thread: Thread) -> int:
        """The block that it ran last."""
    def is_leaving_signal(self, thread: Thread) -> bool:
        """Whether it stands in a trampoline, and so goes on from the block that was interrupted."""
    def expects(self, thread: Thread, address: int) -> int:
        """2 if it is about to branch there, 1 if it may be, and 0 if only a signal can do that."""
