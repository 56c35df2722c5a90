"""Each thread's stack, with all that can be said of it."""

from collections.abc import Iterator

from unspool.diagnosis.cpython import with_python_frames
from unspool.diagnosis.process import Process
from unspool.sources.threads import Space
from unspool.stacks import Stack


def explained(space: Space, count: int | None = None) -> Iterator[Stack]:
    """Of the first `count` threads, or of all."""
    process = Process(space)
    return with_python_frames(process, space.stacks(count))
