"""Workers on this machine: Python's process pool, made safe to kill and to abandon."""

import atexit
import contextlib
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

# A worker runs for long, and now and then drops a walker, which is old by then and has cycles.
_COLLECTING = 3000, 1, 1


class _Spooled(NamedTuple):
    """An answer that lies in a file."""

    path: str


class Processes(contextlib.ExitStack):
    """Raises OSError or NotImplementedError where there can be no workers.

    All the workers of a pool answer through one pipe, and one that is killed in the middle of a
    long answer would leave the pool waiting for the rest. So an answer goes through a file.
    """

    def __init__(self, count: int, start_method: str | None) -> None:
        super().__init__()
        if multiprocessing.current_process().daemon:
            raise NotImplementedError("a daemonic process may have no children")
        context = multiprocessing.get_context(start_method)
        with contextlib.ExitStack() as started:
            # Also for the workers' own temporary files, as they never get to clean up.
            scratch = tempfile.TemporaryDirectory(prefix="unspool-", ignore_cleanup_errors=True)
            folder = started.enter_context(scratch)
            theirs, ours = context.Pipe(duplex=False)
            started.callback(theirs.close)
            self._pool = ProcessPoolExecutor(count, context, _begin, (theirs, ours, folder))
            started.callback(self._pool.shutdown, cancel_futures=True)
            started.callback(ours.close)
            started.callback(self._kill)  # first, so that none is waited for
            atexit.register(self._kill)  # likewise, when a signal ends the command
            started.callback(atexit.unregister, self._kill)
            with _ctrl_c_deferred() if start_method == "fork" else contextlib.nullcontext():
                self._pool.submit(int)  # which starts them
            self.push(started.pop_all())

    @property
    def is_broken(self) -> bool:
        return bool(self._pool._broken)

    def _kill(self) -> None:
        """The pool has a method for this only from Python 3.14 on."""
        for process in list((self._pool._processes or {}).values()):
            process.kill()

    def submit(self, work: Callable[..., bytes], *arguments: object) -> "Future[bytes | _Spooled]":
        return self._pool.submit(_spooling, work, *arguments)


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """In the middle of a fork, Python would print the KeyboardInterrupt and go on."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def collected(answer: bytes | _Spooled) -> bytes:
    if not isinstance(answer, _Spooled):
        return answer
    data = Path(answer.path).read_bytes()
    Path(answer.path).unlink()
    return data


def _spooling(work: Callable[..., bytes], *arguments: object) -> bytes | _Spooled:
    answer = work(*arguments)
    try:
        descriptor, path = tempfile.mkstemp()
        with os.fdopen(descriptor, "wb") as file:
            file.write(answer)
    except OSError:  # the disk is full
        return answer
    return _Spooled(path)


def _begin(lifeline: Connection, parents_end: Connection, folder: str) -> None:
    """A worker ends when its parent does, even by SIGKILL, as the pipe then closes."""

    def end_with_parent() -> None:
        lifeline.poll(None)
        os._exit(1)

    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too
    tempfile.tempdir = folder
    gc.freeze()  # what a fork has inherited
    gc.enable()
    gc.set_threshold(*_COLLECTING)
    threading.Thread(target=end_with_parent, daemon=True).start()
