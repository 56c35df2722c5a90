"""Where the work on tables is done, and who is told how it goes."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from unspool.errors import UnspoolError

T = TypeVar("T")
R = TypeVar("R")


class Runner:
    """The library's way: in the caller's thread, and in silence. The command's way forks."""

    cores = 1  # with more, a large binary is shared among forks

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R | None]]:
        """Each item with its result, in any order. None if it has failed, which costs no other."""
        for item in items:
            result = None
            with contextlib.suppress(Exception):
                result = work(item)
            yield item, result

    @contextlib.contextmanager
    def progress(self, total_bytes: int) -> Iterator[Callable[[int], None]]:
        """Gives what to call with the size of each binary that is done."""
        yield lambda size: None

    def failed(self, error: UnspoolError) -> None:
        """Called as soon as a file in a folder has failed."""
