"""Reads files on an Executor's workers, and gives what comes of each in the order of the files.

Which worker gets which batch is the executor's business. Ours is that a batch counts once, however
often it was tried, and that a worker's death is blamed on the right file or on none.
"""

import contextlib
import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from unspool import __version__
from unspool.errors import UnspoolError
from unspool.fleet.batches import Answer, Batch, Outcome, guarded, this_process, work
from unspool.fleet.inputs import InputFile
from unspool.fleet.processes import Processes, collected
from unspool.fleet.workers import Workers
from unspool.forking import usable_cores

log = logging.getLogger(__name__)

T = TypeVar("T")

_BATCH_SECONDS, _LARGEST_BATCH = 0.15, 256  # a task costs a cluster some milliseconds
_BATCHES_A_WORKER = 4  # that are out at once, so that a slow one does not leave the others idle
_TRIES = 3  # of a file that seems to kill its worker
_UNKNOWN_WORKERS = 16  # taken for an executor's, if the user has not said


@dataclass
class _Sent:
    files: list[InputFile]
    future: Future[Any] | None  # None for a file that this process reads


class Spreading(contextlib.ExitStack, Generic[T]):
    """`read` and `shift` must pickle. `reworded` is applied to the messages from workers."""

    def __init__(
        self,
        read: Callable[[InputFile], Iterable[T]],
        shift: Callable[[], contextlib.AbstractContextManager[object]],
        workers: Workers,
        reworded: Callable[[str], str],
    ) -> None:
        super().__init__()
        self._read, self._shift, self._reworded = read, shift, reworded
        self._workers = workers
        self._executor: Executor | Processes | None = workers.executor
        self._own_pool = self.enter_context(contextlib.ExitStack())
        self._sent, self._batch_size = deque[_Sent](), 1
        self._warned = set[str]()
        self.callback(self._cancel)

    def each(self, files: Iterable[InputFile]) -> Iterator[Iterator[T]]:
        """For each file its results, which end in an UnspoolError if it has failed.

        This itself raises one if the workers cannot work at all.
        """
        if not self._executor:
            self._start_processes()
        room = _BATCHES_A_WORKER * (self._workers.jobs or _UNKNOWN_WORKERS)
        batches = self._batches(files)
        while True:
            while len(self._sent) < room and (batch := next(batches, None)):
                self._sent.append(_Sent(batch, None if batch[0].is_stream else self._send(batch)))
            if not self._sent:
                return
            yield from self._results_of(self._sent.popleft())

    def _batches(self, files: Iterable[InputFile]) -> Iterator[list[InputFile]]:
        batch: list[InputFile] = []
        for file in files:
            if file.is_stream:
                yield from filter(None, (batch, [file]))
                batch = []
            else:
                batch.append(file)
                if len(batch) >= self._batch_size:
                    yield batch
                    batch = []
        yield from filter(None, [batch])

    def _start_processes(self) -> None:
        """Anew, if there are some. Where there can be none, this process does the work."""
        self._own_pool.close()
        try:
            pool = Processes(self._workers.jobs or usable_cores(), self._workers.start_method)
            self._executor = self._own_pool.enter_context(pool)
        except (OSError, NotImplementedError) as error:
            log.debug("no workers can be started: %s", error)
            self._executor = None

    def _send(self, files: list[InputFile]) -> Future[Any] | None:
        if not self._executor:
            return None
        batch = pickle.dumps(Batch(self._read, self._shift, files, this_process()))
        try:
            return self._executor.submit(work, __version__, batch)
        except Exception as error:  # which is dealt with when its turn comes
            refused = Future[Any]()
            refused.set_exception(error)
            return refused

    def _answer(self, future: Future[Any]) -> Answer | None:
        """None if the batch was lost. Raises UnspoolError if its worker is not fit for any."""
        self._wait_for(future)
        if not _has_failed(future):
            answer: Answer = pickle.loads(collected(future.result()))
            return answer
        if isinstance(error := _error_of(future), UnspoolError | ImportError):
            raise self._unusable(error)
        return None

    def _wait_for(self, future: Future[Any]) -> None:
        while not future.done():
            was_broken = isinstance(self._executor, Processes) and self._executor.is_broken
            if wait([future], timeout=1).done:
                return
            if was_broken:  # Python 3.11 can forget a task that came just as its pool broke
                future.set_exception(BrokenProcessPool())
            self._workers.while_waiting()

    def _results_of(self, sent: _Sent) -> Iterator[Iterator[T]]:
        if not sent.future:
            yield from (guarded(self._read, file) for file in sent.files)
            return
        if not (answer := self._answer(sent.future)):
            yield from self._after_failure(sent.files)
            return
        outcomes, seconds = answer
        fitting = int(len(outcomes) * _BATCH_SECONDS / (seconds or _BATCH_SECONDS))
        self._batch_size = max(1, min(fitting, 4 * len(outcomes), _LARGEST_BATCH))
        yield from map(self._replayed, sent.files, outcomes)

    def _after_failure(self, files: list[InputFile]) -> Iterator[Iterator[T]]:
        """A death fails the innocent batches around it too, so each file is tried by itself.

        Nothing else is out meanwhile. A file that keeps failing even then is the cause.
        """
        for sent in self._sent:
            if sent.future:
                self._wait_for(sent.future)
                sent.future = _kept(sent.future)
        self._mend()
        yield from map(self._alone, files)
        for sent in self._sent:
            if sent.future and _has_failed(sent.future):
                sent.future = self._send(sent.files)

    def _alone(self, file: InputFile) -> Iterator[T]:
        """A cluster tries a task several times by itself. In our pool, one death may be chance."""
        for _ in range(_TRIES if isinstance(self._executor, Processes) else 1):
            if not (future := self._send([file])):
                return guarded(self._read, file)
            if answer := self._answer(future):
                return self._replayed(file, *answer.outcomes)
            self._mend()
        cause = "the worker that read it died"
        error = UnspoolError(file.name, cause, "give it alone, or allow more memory")
        return self._replayed(file, Outcome([], [], error))

    def _mend(self) -> None:
        """Raises UnspoolError unless the workers can do an empty batch. Then no file is at fault.

        A cluster replaces its own workers. Python's pool is of no more use, also if it was given.
        """
        for is_last_try in (False, False, True):
            if not (future := self._send([])) or self._answer(future):
                return
            error = _error_of(future)
            if is_last_try:
                raise self._unusable(error)
            if isinstance(error, BrokenProcessPool):
                self._start_processes()

    def _unusable(self, error: BaseException | None) -> UnspoolError:
        if isinstance(error, UnspoolError):  # it has another release, or lacks a folder
            error.args = (f"on {self._workers.name}: {error}",)
            return error
        said = str(error or "they have gone").partition("\n")[0]
        advice = f"check that they run, with unspool {__version__}"
        return UnspoolError(self._workers.name, f"no work can be done ({said:.200})", advice)

    def _replayed(self, file: InputFile, outcome: Outcome) -> Iterator[T]:
        """Each worker warns of the same missing binary, and the user is told once."""
        for warning in map(self._reworded, outcome.warnings):
            if warning not in self._warned:
                log.warning("%s", warning)
                if not warning.startswith(file.name):
                    self._warned.add(warning)
        yield from outcome.results
        if error := outcome.error:
            error.args = (self._reworded(str(error)),)
            raise error

    def _cancel(self) -> None:
        """Our own pool is about to go, with all that it has."""
        for sent in self._sent if self._executor is self._workers.executor else ():
            if sent.future:
                sent.future.cancel()


def _has_failed(done: Future[Any]) -> bool:
    return done.cancelled() or done.exception() is not None


def _error_of(failed: Future[Any]) -> BaseException | None:
    return None if failed.cancelled() else failed.exception()


def _kept(done: Future[Any]) -> Future[Any]:
    """One whose answer outlives the pool."""
    if _has_failed(done):
        return done
    kept = Future[Any]()
    kept.set_result(collected(done.result()))
    return kept
