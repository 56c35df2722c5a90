from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

def with_registers(use: Callable[[int], _T]) -> _T | None:
    """Calls `use` with the address of this call's registers, laid out as in a signal's context,
    while its frame is still on the stack. None if the C library cannot capture them."""
