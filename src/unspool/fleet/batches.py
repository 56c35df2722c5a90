"""What a worker does: a batch of files in, and all that came of each out.

Both travel as pickles. An executor then sees only bytes, and has no chance to take them apart.
"""

import contextlib
import logging
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from unspool import __version__
from unspool.errors import UnspoolError
from unspool.fleet.inputs import InputFile
from unspool.origins import as_given

T = TypeVar("T")

_LOG = logging.getLogger("unspool")
_one_at_a_time = threading.Lock()  # a process has one logger, and one GIL
_MACHINE = os.uname().nodename


def _free_the_lock() -> None:
    """The thread that holds it is not in a fork."""
    if _one_at_a_time.locked():
        _one_at_a_time.release()


os.register_at_fork(after_in_child=_free_the_lock)


class Batch(NamedTuple):
    read: Callable[[InputFile], Iterable[Any]]
    shift: Callable[[], contextlib.AbstractContextManager[object]]  # around all the reading
    files: list[InputFile]
    sender: tuple[str, int]  # see `this_process`


class Outcome(NamedTuple):
    results: list[Any]
    warnings: list[str]
    error: UnspoolError | None  # which came after the results


class Answer(NamedTuple):
    outcomes: list[Outcome]  # one for each file
    seconds: float


def this_process() -> tuple[str, int]:
    return _MACHINE, os.getpid()


def guarded(read: Callable[[InputFile], Iterable[T]], file: InputFile) -> Iterator[T]:
    """Even a bug of ours costs only the file that has brought it out."""
    try:
        yield from read(file)
    except UnspoolError:
        raise
    except Exception as error:
        cause = f"reading it failed with {error!r:.200}"
        raise UnspoolError(file.name, cause, "give it alone, to see why") from error


def work(version: str, pickled: bytes) -> bytes:
    """From a Batch to its Answer. Every release takes the version first, to refuse another's."""
    if version != __version__:
        raise UnspoolError("a worker", f"it has unspool {__version__}", f"install {version} there")
    batch: Batch = pickle.loads(pickled)
    outcomes = []
    with _one_at_a_time, batch.shift():
        began = time.monotonic()
        for file in batch.files:
            results: list[Any] = []
            error = None
            with _warnings(held_back=batch.sender != this_process()) as warnings:
                try:
                    results.extend(guarded(batch.read, file))
                except UnspoolError as raised:
                    error = raised.with_traceback(None)
                    error.args = (as_given(str(error)),)
            outcomes.append(Outcome(results, warnings, error))
        return pickle.dumps(Answer(outcomes, time.monotonic() - began))


class _Collector(logging.Handler):
    def __init__(self, warnings: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._warnings = warnings

    def emit(self, record: logging.LogRecord) -> None:
        self._warnings.append(as_given(record.getMessage()))


@contextlib.contextmanager
def _warnings(held_back: bool) -> Iterator[list[str]]:
    """They belong on the user's terminal, and not in a worker's log. A thread's are there."""
    warnings, handlers, propagates = list[str](), _LOG.handlers, _LOG.propagate
    if held_back:
        _LOG.handlers, _LOG.propagate = [_Collector(warnings)], False
    try:
        yield warnings
    finally:
        _LOG.handlers, _LOG.propagate = handlers, propagates
