"""Each thread's stack, with all that can be said of it."""

from collections.abc import Iterator
from dataclasses import replace

from unspool.diagnosis.cpython import with_python_frames
from unspool.diagnosis.locks import Locks
from unspool.diagnosis.process import Process
from unspool.sources.threads import Space
from unspool.stacks import Stack


def explained(space: Space, count: int | None = None) -> Iterator[Stack]:
    """Of the first `count` threads, or of all."""
    process = Process(space)
    return with_python_frames(process, _with_causes_and_locks(process, space.stacks(count)))


def _with_causes_and_locks(process: Process, stacks: Iterator[Stack]) -> Iterator[Stack]:
    locks = Locks(process)
    for stack, thread in zip(stacks, process.target.threads, strict=False):
        if wait := locks.awaited_by(thread, stack):
            stack = replace(stack, waits_for=wait)
        if thread.signal:
            from unspool.diagnosis.crash import diagnose

            cause, handlers = diagnose(process, thread, thread.signal)
            stack = replace(stack, cause=cause, _handlers=handlers)
        yield stack
