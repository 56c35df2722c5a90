"""Where the library, the commands and their workers all start: the locator and the caches.

Members with an underscore are for the commands, and are no part of the API. What a method needs is
imported when it runs, so that a command starts quickly.
"""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar, Unpack

from unspool.errors import NoDump, UnspoolError
from unspool.fleet.inputs import InputFile, files_in
from unspool.fleet.workers import Workers
from unspool.modules.debuginfod import Debuginfod
from unspool.modules.locate import Locator
from unspool.rules.candidates import Methods, methods_named
from unspool.sources.unwinding import Unwinding
from unspool.stacks import Stacks
from unspool.walk.snapshot import Folders, StrPath, as_paths

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from unspool.export.writing import Tables
    from unspool.modules.listings.given import GivenListing
    from unspool.profile.crashes import Crash
    from unspool.reports.library import FilterOptions, Profile
    from unspool.sources.gdb.stub import Stub
    from unspool.threads.space import Space
    from unspool.threads.unwinder import Unwinder

log = logging.getLogger(__name__)

T = TypeVar("T")
Job = Callable[[InputFile, "Unwinder"], Iterable[T]]  # it must pickle, and so must its results
Symbols = StrPath | Iterable[StrPath] | Mapping[str, StrPath]  # FILE, MODULE=FILE or by module


class _Settings(NamedTuple):
    sysroots: tuple[Path, ...]
    debug_dirs: tuple[Path, ...]
    symbols: tuple["GivenListing", ...]
    vdso: Path | None
    kallsyms: Path | None
    methods: Methods
    inline: bool
    tail_calls: bool
    debuginfod_urls: str | None
    identity: bytes  # a worker outlives a run, and the next run may find other files in place

    def absolute(self) -> Self:
        return self._replace(
            sysroots=tuple(path.absolute() for path in self.sysroots),
            debug_dirs=tuple(path.absolute() for path in self.debug_dirs),
            symbols=tuple(listing.absolute() for listing in self.symbols),
            vdso=self.vdso and self.vdso.absolute(),
            kallsyms=self.kallsyms and self.kallsyms.absolute(),
        )

    def as_given(self, message: str) -> str:
        """A worker that stands in another folder names ours by their absolute paths."""
        for path in (*self.sysroots, *self.debug_dirs):
            # A message begins with a dump's name or a target's path, which stay as they are.
            absolute = rf"(?<= ){re.escape(str(path.absolute()))}(?=[/,;: ])"
            message = str(path).join(re.split(absolute, message))
        for listing in self.symbols:
            if message.startswith(f"{listing.path.absolute()} "):
                return str(listing.path) + message.removeprefix(str(listing.path.absolute()))
        return message


class _AccountedFor(NamedTuple):
    """A worker sends it ahead of a file's results: the listings that it has used or refused."""

    indexes: frozenset[int]


def _listings(symbols: "Symbols | None") -> tuple["GivenListing", ...]:
    if not symbols:
        return ()
    from unspool.modules.listings.given import given_listings

    return tuple(given_listings(symbols))


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _paths(given: Iterable[StrPath | Iterable[StrPath]]) -> Iterator[Path]:
    for each in given:
        yield from map(Path, [each] if isinstance(each, str | os.PathLike) else each)


def _workers(jobs: int | None, executor: "Executor | None") -> Workers:
    if jobs is not None and jobs < 1:
        raise ValueError(f"jobs is a number of processes, or None for this one alone, not {jobs}")
    return Workers(jobs, executor)


class Session:
    """Says where the binaries are, and keeps what is learned of them from one input to the next.

    The keywords are the command line's options. It pickles as those, so another process gets a
    Session of its own. Threads may share one, and then take turns.
    """

    def __init__(
        self,
        *,
        sysroot: Folders | None = None,
        debug_dir: Folders | None = None,
        symbols: Symbols | None = None,
        vdso: StrPath | None = None,
        kallsyms: StrPath | None = None,
        methods: Sequence[str] | None = None,
        inline: bool = True,
        tail_calls: bool = True,
    ) -> None:
        self._settings = _Settings(
            sysroots=tuple(as_paths(sysroot)),
            debug_dirs=tuple(as_paths(debug_dir)),
            symbols=_listings(symbols),
            vdso=_path(vdso),
            kallsyms=_path(kallsyms),
            methods=methods_named(methods),
            inline=inline,
            tail_calls=tail_calls,
            debuginfod_urls=os.environ.get("DEBUGINFOD_URLS"),
            identity=os.urandom(8),
        )
        self._turn = threading.RLock()
        _ = self._locator  # so that a wrong folder is known at once

    def close(self) -> None:
        """Saves what has been learned, and lets go of the binaries.

        It can still be used, and then looks for every file afresh.
        """
        with self._turn:
            self._warn_of_unused_listings()
            if locator := vars(self).pop("_locator", None):
                locator.save()
            vars(self).pop("_latest_unwinder", None)
            self._settings = self._settings._replace(identity=os.urandom(8))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickled, (self._settings, self._settings.absolute())

    def open(self, path: StrPath, *, exe: StrPath | None = None) -> Stacks:
        """The samples of a recording, the threads of a core or a minidump, or the stacks in a log.

        Raises UnspoolError for a file that cannot be used.
        """
        from unspool.diagnosis.threads import explained
        from unspool.fleet.dumps import space_of
        from unspool.sources.dump.opening import holds_dump

        with self._turn:
            if not holds_dump(Path(path)):
                return self._samples_or_log(Path(path), exe)
            space = space_of(Path(path), self._unwinder(), self._program(exe))
            return Stacks(self._in_turns(explained(space)))

    def _samples_or_log(self, path: Path, exe: StrPath | None) -> Stacks:
        from unspool.sources.opening import open_recording

        try:
            recording = open_recording(path, self._unwinding())
        except UnspoolError:
            from unspool.logs.reading import stacks_if_log

            if not (logged := stacks_if_log(path, str(path), self._unwinder(), self._program(exe))):
                raise
            return Stacks(self._in_turns(each.stack for each in logged))
        return Stacks(self._in_turns(recording.samples()), recording)

    def attach(self, pid: int, *, exe: StrPath | None = None) -> Stacks:
        """The threads of a live process. It is running again by the time this returns."""
        from unspool.diagnosis.threads import explained

        with self._turn:
            return Stacks(list(explained(self._process(pid, self._program(exe)))))

    def connect(
        self,
        host: str,
        port: int,
        *,
        exe: StrPath | None = None,
        resume: bool = False,
        timeout: float | None = None,
        detach: bool = False,
    ) -> Stacks:
        """The threads behind gdbserver or QEMU's stub.

        `resume` first runs to the next signal, and `detach` lets the program run on afterwards.
        """
        from unspool.diagnosis.threads import explained
        from unspool.sources.gdb.stub import Stub

        with self._turn:
            program = self._program(exe)
            with Stub(host, port, timeout, detach) as stub:
                return Stacks(list(explained(self._behind(stub, program, resume))))

    def crashes(
        self,
        *paths: StrPath | Iterable[StrPath],
        exe: StrPath | None = None,
        jobs: int | None = None,
        executor: "Executor | None" = None,
        on_error: Callable[[UnspoolError], object] | None = None,
    ) -> "Iterator[Crash]":
        """A Crash for each dump, and each crash in a log, in order. A path may be a folder.

        They are read by `jobs` new processes, by the `executor`, or else by the caller. The error
        of a file that cannot be read goes to `on_error`, or else to the log.
        """
        from unspool.fleet.dumps import crashes_in

        program, workers = self._program(exe), _workers(jobs, executor)
        job = partial(crashes_in, exe=workers.path_to(program))
        for crashes in self._each(job, files_in(_paths(paths)), workers):
            try:
                yield from crashes
            except NoDump:
                continue
            except UnspoolError as error:
                (on_error or partial(log.warning, "%s"))(error)

    def profile(
        self,
        *paths: StrPath | Iterable[StrPath],
        weight: Literal["samples", "period"] = "samples",
        jobs: int | None = None,
        executor: "Executor | None" = None,
        **filters: Unpack["FilterOptions"],
    ) -> "Profile":
        """A recording, or the sum of several, as `unspool report` reads them."""
        from unspool.reports.library import read_profile
        from unspool.reports.recordings import are_several

        files, workers = list(_paths(paths)), _workers(jobs, executor)
        each, reworded = partial(self._each, workers=workers), self._rewording(workers)
        # Several take a turn each, perhaps in the threads of the executor.
        with contextlib.nullcontext() if files and are_several(files) else self._turn:
            return read_profile(files, self._unwinding, each, weight, filters, reworded)

    def symbolize(
        self, path: StrPath, *, exe: StrPath | None = None, maps: StrPath | None = None
    ) -> Iterator[str]:
        """The lines of a log, with its addresses named, as `unspool symbolize` prints them."""
        from unspool.logs.symbolizing import named_lines

        with self._turn:
            lines = named_lines(Path(path), self._unwinder(), self._program(exe), _path(maps))
        return self._in_turns(lines)

    def archive(self, path: StrPath, output: StrPath, *, exe: StrPath | None = None) -> list[str]:
        """Bundles a recording or a dump with its files. Returns a line for each that it lacks."""
        from unspool.reports.archiving import write_archive

        with self._turn:
            written = write_archive(Path(path), Path(output), self._unwinding(), _path(exe))
        return written.problems

    def write_tables(
        self, path: StrPath, output: StrPath, *, format: Literal["elf", "debug", "breakpad"] = "elf"
    ) -> "Tables":
        """Writes the unwind tables of a binary, or a folder of them, as `unspool tables` does."""
        from unspool.export.writing import write_tables

        with self._turn:
            return write_tables(Path(path), output, format, self._locator)

    @cached_property
    def _locator(self) -> Locator:
        settings = self._settings
        debuginfod = Debuginfod(settings.debuginfod_urls)
        locator = Locator(
            settings.sysroots, settings.debug_dirs, settings.vdso, debuginfod=debuginfod
        )
        if settings.symbols:
            from unspool.modules.listings.given import Listings

            locator.listings = Listings(settings.symbols)
        return locator

    def _extended(
        self, sysroots: Sequence[Path], symbols: Symbols, vdso: Path | None, kallsyms: Path | None
    ) -> "Session":
        """Another Session, in which these come before this one's."""
        settings = self._settings
        other = _session_with(
            settings._replace(
                sysroots=(*sysroots, *settings.sysroots),
                symbols=(*_listings(symbols), *settings.symbols),
                vdso=vdso or settings.vdso,
                kallsyms=kallsyms or settings.kallsyms,
            )
        )
        _ = other._locator  # so that a wrong folder is known at once
        return other

    def _warn_of_unused_listings(self) -> None:
        if (locator := vars(self).get("_locator")) and locator.listings:
            locator.listings.warn_of_unused()

    def _unwinding(self) -> Unwinding:
        """For one recording, which tells its locator of things that are true of no other."""
        settings = self._settings
        if listings := self._locator.listings:
            listings.were_wanted = True
        return Unwinding(
            self._locator.for_one_input(),
            settings.kallsyms,
            lines=settings.inline,
            methods=settings.methods,
            tail_calls=settings.tail_calls,
        )

    @cached_property
    def _latest_unwinder(self) -> "Unwinder":
        from unspool.threads.unwinder import Unwinder

        return Unwinder(self._unwinding())

    def _unwinder(self) -> "Unwinder":
        """For one stopped program."""
        self._latest_unwinder = self._latest_unwinder.for_next_target()
        return self._latest_unwinder

    def _program(self, exe: StrPath | None) -> Path | None:
        """Raises UnspoolError if it is none."""
        if exe is not None:
            self._locator.open(Path(exe))
        return _path(exe)

    def _process(self, pid: int, exe: Path | None) -> "Space":
        from unspool.sources.process import open_process, root_of
        from unspool.threads.space import Space

        target = open_process(pid, exe)
        return Space(self._unwinder().fresh(self._locator.with_sysroots(root_of(pid))), target)

    def _behind(self, stub: "Stub", exe: Path | None, resume: bool) -> "Space":
        """If the stub is to detach, it does so once we have all the memory that we need.

        Lines and tail calls, which take most of the time, can be found while the program runs.
        """
        from unspool.diagnosis.threads import explained
        from unspool.threads.space import Space

        unwinder = self._unwinder()
        target = stub.target(unwinder.locator, exe, resume)
        if stub.detaches:
            list(explained(Space(unwinder.without_lines(), target)))
            stub.close()
        return Space(unwinder, target)

    def _each(
        self, job: Job[T], files: Iterable[InputFile], workers: Workers
    ) -> Generator[Iterator[T], None, None]:
        """For each file in order its results, which end in an UnspoolError if it has failed."""
        from unspool.fleet.batches import guarded

        read = partial(self._read, job)
        if workers.jobs is None and not workers.executor:
            yield from (guarded(read, file) for file in files)
            return
        from unspool.fleet.spreading import Spreading

        send = partial(self._read_and_account, job) if self._settings.symbols else read
        with Spreading(send, self._saving, workers, self._rewording(workers)) as spreading:
            each = spreading.each(files)
            yield from map(self._without_account, each) if self._settings.symbols else each

    def _read_and_account(self, job: Job[T], file: InputFile) -> Iterator[Any]:
        """Only the caller can tell that no worker had a use for a listing."""
        results, error = list[T](), None
        try:
            results.extend(self._read(job, file))
        except UnspoolError as raised:
            error = raised
        if listings := self._locator.listings:
            yield _AccountedFor(frozenset(listings.accounted_for))
        yield from results
        if error:
            raise error

    def _without_account(self, results: Iterator[Any]) -> Iterator[Any]:
        for result in results:
            if not isinstance(result, _AccountedFor):
                yield result
            elif listings := self._locator.listings:
                listings.were_wanted = True
                listings.accounted_for |= result.indexes

    def _rewording(self, workers: Workers) -> Callable[[str], str]:
        """For messages from workers. Our own stand in our folder."""
        return self._settings.as_given if workers.executor else str

    def _read(self, job: Job[T], file: InputFile) -> Iterator[T]:
        with self._turn:
            results = job(file, self._unwinder())
        return self._in_turns(results)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """A worker is never told that it has had its last batch."""
        locator = self._locator  # if this worker lacks a folder, that is no file's fault
        yield
        with self._turn:
            locator.save()

    def _in_turns(self, items: Iterable[T]) -> Iterator[T]:
        """Another thread may use the Session between two items, but not during one."""
        remaining = iter(items)
        while True:
            with self._turn:
                try:
                    item = next(remaining)
                except StopIteration:
                    return
            yield item


def _session_with(settings: _Settings) -> Session:
    session = Session.__new__(Session)
    session._settings, session._turn = settings, threading.RLock()
    return session


def _unpickled(given: _Settings, absolute: _Settings) -> Session:
    """The paths stay as they were given if they mean the same here, for the sake of messages."""
    return _sessions_of(os.getpid())(given if given.absolute() == absolute else absolute)


@cache
def _sessions_of(pid: int) -> Callable[[_Settings], Session]:
    """All the batches of a run that reach one worker share a Session there.

    A fork has no use for its parent's, in which a thread may have been at work.
    """
    return lru_cache(2)(_session_with)
