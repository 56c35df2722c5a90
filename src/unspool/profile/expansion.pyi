from array import array
from typing import NamedTuple

from unspool.profile.stacks import StackTree

class Expansion(NamedTuple):
    """A tree whose callers are numbered first. The arrays are of type "i"."""

    back: array[int]  # by node: how far back its parent is, or 0 if it has none
    items: array[int]  # by node
    leaves: array[int]  # by stack: its node, or -1 if it has no item

def expanded(
    tree: StackTree, stacks: array[int], pieces: list[bytes], roots: list[bytes]
) -> Expansion:
    """The tree of `stacks`, with each step replaced by the 32-bit items in `pieces[step]`.

    Pieces run outermost first, and `roots` has one for each End.
    """

def reentries(back: array[int], functions: array[int]) -> bytearray:
    """By node: whether one of its ancestors has the same function."""
