"""Each thread's stack, with all that can be said of it."""

from collections.abc import Iterator
from dataclasses import replace

from unspool.diagnosis.cpython import with_python_frames
from unspool.diagnosis.locks import Locks
from unspool.diagnosis.process import Process
from unspool.stacks import CauseKind, Signal, Stack
from unspool.threads.space import Space

_HANDLER_DEPTH = 16  # frames from Go's last system call to its handler


def explained(space: Space, count: int | None = None) -> Iterator[Stack]:
    """Of the first `count` threads, or of all."""
    process = Process(space)
    return with_python_frames(process, _with_causes_and_locks(process, count))


def _with_causes_and_locks(process: Process, count: int | None) -> Iterator[Stack]:
    """The threads' order can change once the first has been read."""
    locks, threads = Locks(process), process.target.threads
    for index, stack in enumerate(process.space.stacks(count)):
        if stack.signal and not index:
            stack = _with_cause(process, stack, stack.signal)
        wait = locks.awaited_by(threads[index], stack)
        yield replace(stack, waits_for=wait) if wait else stack


def _with_cause(process: Process, stack: Stack, signal: Signal) -> Stack:
    """Where Go has relayed the signal, the thread that began it takes it and the first place."""
    from unspool.diagnosis.crash import diagnose, relaying_thread

    threads = process.target.threads
    found = diagnose(process, threads[0], signal)
    in_go_handler = any(f.function == "runtime.sighandler" for f in stack.frames[:_HANDLER_DEPTH])
    is_bystander = in_go_handler and found.cause.kind is CauseKind.SIGNAL
    if is_bystander and (relayed := relaying_thread(process, signal)):
        culprit, found = relayed
        threads[threads.index(culprit)] = threads[0]._replace(signal=None, delivery=None)
        threads[0] = culprit._replace(signal=signal)
        stack = process.space.stack_of(threads[0])
    return replace(stack, cause=found.cause, _handlers=found.handlers)
