"""Where the boxes of an SVG flame graph lie."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from unspool.profile.tree import Rooted

_NARROWEST = 1e-4  # of the whole: narrower boxes are not drawn


class Box(NamedTuple):
    node: bytes
    left: int
    weight: int
    undrawn: list["Box"]  # its children that are too narrow


def laid_out(
    rooted: Rooted, children: Callable[[bytes], Iterable[bytes]], weight: Callable[[bytes], int]
) -> Iterator[Box]:
    """Those to draw. The root comes first, and each box is followed by all that stand on it."""
    root = Box(b"", 0, weight(b""), [])
    pending = [root]
    while pending:
        box = pending.pop()
        left = box.left
        for node in sorted(children(box.node), key=rooted.function):
            child = Box(node, left, weight(node), [])
            (pending if child.weight >= root.weight * _NARROWEST else box.undrawn).append(child)
            left += child.weight
        yield box
