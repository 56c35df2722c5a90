from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """A function's results. `map(memo.__getitem__, keys)` runs no Python for a known key."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value = self[key] = self._compute(key)
        return value


class IdentityMemo(Generic[K, V]):
    """Likewise for shared keys that are slow to hash, as Rows are. It knows each by its id."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute, self._values = compute, dict[int, V]()
        self._keys: list[K] = []  # kept, so that each id stays its own

    def of(self, key: K) -> V:
        if id(key) not in self._values:
            self._keys.append(key)
            self._values[id(key)] = self._compute(key)
        return self._values[id(key)]

    def of_all(self, keys: Iterable[K]) -> list[V]:
        values = self._values
        return [values[id(key)] if id(key) in values else self.of(key) for key in keys]


def numbering(first: int = 0) -> Memo[Any, int]:
    """Numbers its keys as they come."""
    numbers: Memo[Any, int] = Memo(lambda _: first + len(numbers))
    return numbers
