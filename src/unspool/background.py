"""Work that needs no GIL, done on another core while samples are unwound."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")


@cache
def _workers() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(3)


def begun(work: Callable[[], T]) -> Callable[[], T]:
    """Starts it, and gives a function that waits for its result."""
    return _workers().submit(work).result
