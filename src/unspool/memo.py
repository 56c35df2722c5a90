from collections.abc import Callable
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """A function's results. `map(memo.__getitem__, keys)` runs no Python for a known key."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value = self[key] = self._compute(key)
        return value


def numbering(first: int = 0) -> Memo[Any, int]:
    """Numbers its keys as they come."""
    numbers: Memo[Any, int] = Memo(lambda _: first + len(numbers))
    return numbers
