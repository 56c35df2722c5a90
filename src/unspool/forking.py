"""Python work that another core does meanwhile, in a fork of this process. For commands only."""

import contextlib
import os
import pickle
import selectors
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NoReturn, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """Those that this process may run on, where the system tells."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextlib.contextmanager
def in_fork(work: Iterator[T]) -> Iterator[Iterator[T]]:
    """Gives the items of `work`, which a child makes and sends on, as far ahead as a pipe holds.

    They end early if the child fails, or cannot be made. The caller then does the rest of the work
    itself, and so meets any error itself.
    """
    with _forked(work) as answers:
        yield _received(answers)


@contextlib.contextmanager
def _forked(work: Iterator[object]) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()
    pid = None
    with contextlib.suppress(OSError):
        pid = os.fork()
    if pid == 0:
        os.close(reading)
        _serve(work, writing)
    os.close(writing)
    with os.fdopen(reading, "rb") as answers:
        try:
            yield answers
        finally:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored
                if pid and not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


def each_in_fork(
    work: Callable[[T], R], items: Iterable[T], cores: int
) -> Iterator[tuple[T, R | None]]:
    """Each item with its result, as they are done. None if its child has failed.

    An item has a child to itself, so its memory goes back to the system at once.
    """
    waiting = deque(items)
    with contextlib.ExitStack() as children, selectors.DefaultSelector() as selector:
        while waiting or selector.get_map():
            while waiting and len(selector.get_map()) < cores:
                item, child = waiting.popleft(), children.enter_context(contextlib.ExitStack())
                answers = child.enter_context(_forked(map(work, [item])))
                selector.register(answers, selectors.EVENT_READ, (item, answers, child))
            for key, _ in selector.select():
                item, answers, child = key.data
                selector.unregister(answers)
                with child:
                    result = next(_received(answers), None)
                yield item, result


def _received(answers: BinaryIO) -> Iterator[Any]:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(answers)


def _serve(work: Iterator[object], writing: int) -> NoReturn:
    try:
        # Whoever reads the parent's output waits for every writer to close it.
        with open(os.devnull, "wb") as quiet, os.fdopen(writing, "wb") as answers:  # noqa: PTH123
            os.dup2(quiet.fileno(), 1)
            os.dup2(quiet.fileno(), 2)
            for item in work:
                pickle.dump(item, answers)
                answers.flush()
    finally:
        os._exit(0)
