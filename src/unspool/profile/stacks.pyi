from array import array
from collections.abc import Iterable
from typing import NamedTuple

from unspool.frames import End

class Pieces:
    """What stands for each step, or each function, in an output. They are numbered from 0."""

    def __init__(self, pieces: Iterable[bytes] = (), /) -> None: ...
    def __len__(self) -> int: ...
    def extend(self, pieces: Iterable[bytes]) -> None: ...
    def joined(self, packed: bytes) -> bytes:
        """The piece of each 32-bit number in `packed`. Raises IndexError if one has none."""

class Excerpt(NamedTuple):
    """Part of a tree, numbered anew with callers first."""

    back: array[int]  # by node: how far back its parent is, or 0 for a root
    values: array[int]  # by node: its step's place in `steps`, or a root's place in End
    stacks: array[int]  # those that were asked for, in the new numbers
    steps: list[int]  # those that are used

class StackTree:
    def add(self, steps: list[int], end: End) -> int:
        """The stack that has these steps, innermost first."""
    def extend(self, stack: int, step: int) -> int:
        """The stack in which `stack` has called one step more."""
    def steps(self, stack: int) -> list[int]:
        """Innermost first."""
    def end(self, stack: int) -> End:
        """Why it has no more steps."""
    def joined(
        self, stack: int, pieces: Pieces, innermost_first: bool = False
    ) -> tuple[bytes, End]:
        """The piece of each step, by default outermost first."""
    def step_count(self) -> int:
        """Steps are numbered from 0, with no gaps."""
    def ending(self, stack: int) -> tuple[End, int | None]:
        """The stack's End and its outermost step."""
    def steps_in(self, stacks: array[int]) -> list[int]:
        """The steps that `stacks` use, in the order of their numbers."""
    def excerpt(self, stacks: array[int]) -> Excerpt:
        """The part of the tree that `stacks` use."""
