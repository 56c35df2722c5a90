from array import array

from unspool.frames import End

class StackTree:
    def add(self, steps: list[int], end: End) -> int:
        """The stack that has these steps, innermost first."""
    def extend(self, stack: int, step: int) -> int:
        """The stack in which `stack` has called one step more."""
    def steps(self, stack: int) -> tuple[list[int], End]:
        """The steps of a stack, innermost first, and why there are no more."""
    def joined(
        self, stack: int, pieces: list[bytes], innermost_first: bool = False
    ) -> tuple[bytes, End]:
        """`pieces[step]` for each step, by default outermost first."""
    def step_count(self) -> int:
        """Steps are numbered from 0, with no gaps."""
    def ending(self, stack: int) -> tuple[End, int | None]:
        """The stack's End and its outermost step."""
    def excerpt(self, stacks: array[int]) -> tuple[array[int], array[int], array[int], list[int]]:
        """The part of the tree that `stacks` use, numbered anew with callers first.

        By node: how far back its parent is, or 0 for a root. By node: its step's place in the last
        result, or a root's place in End. `stacks` in the new numbers. The steps that are used.
        """

def spelled(packed: bytes, words: list[bytes]) -> bytes:
    """`words[n]` for each 32-bit number in `packed`."""
