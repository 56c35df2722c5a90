"""Python work that another core does meanwhile, in a fork of this process. For commands only."""

import contextlib
import os
import pickle
import signal
from collections.abc import Iterator
from typing import Any, BinaryIO, NoReturn, TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def in_fork(work: Iterator[T]) -> Iterator[Iterator[T]]:
    """Gives the items of `work`, which a child makes and sends on, as far ahead as a pipe holds.

    They end early if the child fails, or cannot be made. The caller then does the rest of the work
    itself, and so meets any error itself.
    """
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
            yield _received(answers)
        finally:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored
                if pid and not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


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
