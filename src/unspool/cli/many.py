"""Reading many files for a command: who does the work, its progress, and the files that fail."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from unspool.cli.options import Command, with_options
from unspool.cli.output import say
from unspool.errors import NoDump, UnspoolError
from unspool.fleet.inputs import InputFile
from unspool.fleet.workers import Workers
from unspool.session import Job, Session

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

# Less work than this is done before a second worker has paid for itself.
_ENOUGH_FILES, _ENOUGH_BYTES = 16, 16 << 20
_PATIENCE_SECONDS, _REDRAW_SECONDS = 0.5, 0.1

_OPTIONS = (
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="Read with N processes. By default one on every core, once there is enough work.",
    ),
    click.option(
        "--cluster", metavar="ADDRESS", help="Read on this Dask cluster, which sees the same files."
    ),
)


class Sharing(NamedTuple):
    """What the user has said of the workers."""

    jobs: int | None
    cluster: str | None

    @contextlib.contextmanager
    def workers(self, files: Iterable[InputFile]) -> Iterator[Workers]:
        """Even one job is a process of its own, so that a file that kills it costs no other."""
        if self.cluster is not None:
            from unspool.fleet.cluster import dask_workers

            with dask_workers(self.cluster, self.jobs) as workers:
                yield workers
            return
        from unspool.forking import usable_cores

        most = self.jobs or usable_cores()
        first = list(islice(files, max(most, _ENOUGH_FILES)))
        is_enough = self.jobs or first[_ENOUGH_FILES - 1 :] or _size(first) >= _ENOUGH_BYTES
        yield Workers(max(min(most, len(first)), 1) if is_enough else 1, start_method="fork")


def _size(files: list[InputFile]) -> int:
    total = 0
    for file in files:
        with contextlib.suppress(OSError):
            total += os.stat(file.path).st_size  # noqa: PTH116
    return total


def sharing_options(command: Command) -> Command:
    """Gives the command a `sharing` argument."""

    @functools.wraps(command)
    def wrapper(jobs: int | None, cluster: str | None, **others: Any) -> None:
        command(sharing=Sharing(jobs, cluster), **others)

    return with_options(_OPTIONS, wrapper)


class Run(contextlib.ExitStack):
    """One pass over many files. `files` lists them anew each time that it is called."""

    def __init__(
        self, session: Session, sharing: Sharing, files: Callable[[], Iterable[InputFile]]
    ) -> None:
        super().__init__()
        self._session, self._files = session, files
        self.workers = self.enter_context(sharing.workers(files()))
        self.read = self.failed = self.passed_over = 0
        self.first_passed_over: str | None = None
        self._bar: Progress | None = None
        self._next_drawing = time.monotonic() + _PATIENCE_SECONDS
        self.callback(self.hide_progress)

    def results(self, job: Job[T]) -> Iterator[T]:
        """Of all the files, in order. One that fails gets its line."""
        each = self._session._each(job, self._files(), self.workers)
        for results in self.enter_context(contextlib.closing(each)):
            try:
                yield from results
                self.read += 1
            except NoDump as other:
                self.passed_over += 1
                self.first_passed_over = self.first_passed_over or other.name
            except UnspoolError as error:
                self.failed += 1
                say(f"unspool: {error}")
            self._show_progress()
        self.hide_progress()

    def _show_progress(self) -> None:
        if time.monotonic() < self._next_drawing or not sys.stderr.isatty():
            return
        if not self._bar:
            from unspool.cli.progress import bar_of_files

            self._bar = bar_of_files("Unwinding", total=sum(1 for _ in self._files()))
        done = self.read + self.failed + self.passed_over
        self._bar.update(self._bar.task_ids[0], completed=done)
        self._bar.start()
        self._bar.refresh()
        self._next_drawing = time.monotonic() + _REDRAW_SECONDS

    def hide_progress(self) -> None:
        """Until it is next drawn. For output that may go to the same terminal."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()
