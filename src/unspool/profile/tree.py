"""Call paths as a tree. They are only sorted, so a branch that is not visited costs nothing."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate

from unspool.frames import End
from unspool.memo import Memo
from unspool.profile.totals import Function, Totals, packed, roots_of

WIDTH = 4  # of a function's number in a path
_BEYOND = b"\xff" * WIDTH


def last_of(node: bytes) -> int:
    return memoryview(node).cast("I")[-1]


class CallTree:
    """A node is its path from the root, packed. The root is b""."""

    def __init__(self, paths: Mapping[bytes, int]) -> None:
        self.paths, self._sorted = paths, sorted(paths)
        self._sums = [0, *accumulate(map(paths.__getitem__, self._sorted))]

    def inverted(self) -> "CallTree":
        """With each path from its last function back to its first."""
        paths = self.paths.items()
        return CallTree({bytes(memoryview(path).cast("I")[::-1]): n for path, n in paths})

    def own(self, node: bytes) -> int:
        return self.paths.get(node, 0)

    def total(self, node: bytes) -> int:
        first, end = (bisect_left(self._sorted, path) for path in (node, node + _BEYOND))
        return self._sums[end] - self._sums[first]

    def within(self, node: bytes) -> list[bytes]:
        """The paths that end at the node or beyond it, in order."""
        first, end = (bisect_left(self._sorted, path) for path in (node, node + _BEYOND))
        return self._sorted[first:end]

    def children(self, node: bytes) -> Iterator[bytes]:
        paths = self._sorted
        at = bisect_left(paths, node + b"\0")
        while at < len(paths) and paths[at].startswith(node):
            child = paths[at][: len(node) + WIDTH]
            yield child
            at = bisect_left(paths, child + _BEYOND, at)


class Rooted:
    """Trees in which commands and the reasons of cut stacks are functions too."""

    def __init__(self, functions: list[Function]) -> None:
        self.functions, self.first_root = list(functions), len(functions)
        numbers = Memo(self._new_root)
        self._roots = Memo[tuple[End, str], bytes](
            lambda start: b"".join(map(numbers.__getitem__, roots_of(*start)))
        )

    def _new_root(self, name: str) -> bytes:
        self.functions.append(Function(name, ""))
        return packed(len(self.functions) - 1)

    def tree(self, totals: Totals) -> CallTree:
        paths = Counter[bytes]()
        for path, weight in totals.paths.items():
            paths[self._roots[path.end, path.comm] + path.packed] += weight
        return CallTree(paths)

    def function(self, node: bytes) -> Function:
        return self.functions[last_of(node)] if node else Function("all", "")

    def is_function(self, node: bytes) -> bool:
        return bool(node) and last_of(node) < self.first_root
