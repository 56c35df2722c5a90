from array import array

from unspool.profile.stacks import StackTree

def expanded(
    tree: StackTree, stacks: array[int], pieces: list[bytes], roots: list[bytes]
) -> tuple[array[int], array[int], array[int]]:
    """The tree of `stacks`, with each step replaced by the 32-bit items in `pieces[step]`.

    Pieces run outermost first, and `roots` has one for each End. Callers are numbered first.
    By node: how far back its parent is, or 0 if it has none. By node: its item. By stack: its
    node, or -1 if it has no item.
    """

def reentries(back: array[int], functions: array[int]) -> bytearray:
    """By node: whether one of its ancestors has the same function."""
