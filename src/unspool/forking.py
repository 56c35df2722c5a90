"""Python work that another core does meanwhile, in a fork of this process. For commands only."""

import contextlib
import os
import pickle
import signal
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def in_fork(work: Callable[[], T]) -> Iterator[Callable[[], T | None]]:
    """Gives a function that waits for the result.

    That is None if the child has failed, or could not be made. The caller then does the work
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

        def result() -> T | None:
            try:
                found: T = pickle.load(answers)
            except (EOFError, pickle.UnpicklingError):
                return None
            return found

        try:
            yield result
        finally:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored
                if pid and not os.waitpid(pid, os.WNOHANG)[0]:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)


def _serve(work: Callable[[], object], writing: int) -> NoReturn:
    try:
        # Whoever reads the parent's output waits for every writer to close it.
        with open(os.devnull, "wb") as quiet, os.fdopen(writing, "wb") as answers:  # noqa: PTH123
            os.dup2(quiet.fileno(), 1)
            os.dup2(quiet.fileno(), 2)
            pickle.dump(work(), answers)
    finally:
        os._exit(0)
