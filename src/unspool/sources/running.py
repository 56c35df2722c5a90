"""What a source offers whose threads run on while they are unwound."""

from collections.abc import Callable
from typing import NamedTuple

from unspool.walk.snapshot import Read


class Retaken(NamedTuple):
    """A thread that was stopped once more."""

    registers: dict[str, int]
    memory: Read  # the process's, with the new copy of this thread's stack


class Running(NamedTuple):
    # Begins to read the memory as it is now. The Read may keep what it has read.
    memory: Callable[[], Read]
    # (a tid, what to do while it is stopped): None if the thread has ended or cannot be stopped.
    retake: Callable[[int, Callable[[], None]], Retaken | None] = lambda tid, meanwhile: None
