"""The functions of the Python API."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, dropwhile
from pathlib import Path
from typing import Self

from unspool.cursor import as_paths
from unspool.diagnosis.threads import explained
from unspool.errors import UnspoolError
from unspool.frames import Frame
from unspool.memo import Memo
from unspool.modules.locate import Locator
from unspool.profile.model import Profile
from unspool.sources.dump.opening import holds_dump, open_dump
from unspool.sources.gdb.stub import Stub
from unspool.sources.opening import open_recording
from unspool.sources.own_thread import with_registers
from unspool.sources.process import describe_process, open_process, root_of
from unspool.sources.threads import Space, Unwinder
from unspool.sources.unwinding import Unwinding
from unspool.stacks import Stack
from unspool.walk.snapshot import Folders, StrPath

_LOCK = threading.RLock()  # the threads of this process share one unwinder


class Stacks(Iterator[Stack]):
    """Samples or threads, to be read once. `close`, or a `with` block, lets go of their source."""

    def __init__(self, stacks: Iterable[Stack], source: contextlib.ExitStack | None = None) -> None:
        self._stacks, self._source = iter(stacks), source or contextlib.ExitStack()

    def __next__(self) -> Stack:
        try:
            return next(self._stacks)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stacks = iter(())
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _program(exe: StrPath | None, locator: Locator) -> Path | None:
    """Raises UnspoolError if it is none."""
    if exe is not None:
        locator.open(Path(exe))
    return _path(exe)


def _samples(profile: Profile) -> Iterator[Stack]:
    frames_of = Memo(profile.frames_of).__getitem__
    for batch in profile.batches():
        for sample in batch:
            fields = sample.as_dict()
            del fields["stack"]
            steps, end = profile.stacks.steps(sample.stack), profile.stacks.end(sample.stack)
            frames = tuple(chain.from_iterable(map(frames_of, steps)))
            yield Stack(**fields, source=profile.source, end=end, frames=frames)


def open(
    path: StrPath,
    *,
    sysroot: Folders | None = None,
    debug_dir: Folders | None = None,
    exe: StrPath | None = None,
    vdso: StrPath | None = None,
    kallsyms: StrPath | None = None,
) -> Stacks:
    """The samples of a perf.data recording, or the threads of a core or a minidump.

    Either may be in an archive.
    The keywords are the command line's options. Raises UnspoolError for a file that cannot be used.
    """
    file, locator = Path(path), Locator(as_paths(sysroot), as_paths(debug_dir), _path(vdso))
    if holds_dump(file):
        target = open_dump(file, locator, _program(exe, locator))
        return Stacks(explained(Space(Unwinder(locator), target)))
    recording = open_recording(file, Unwinding(locator, _path(kallsyms)))
    return Stacks(_samples(recording.profile), recording)


def attach(pid: int, *, sysroot: Folders | None = None, debug_dir: Folders | None = None) -> Stacks:
    """The threads of a live process. It is running again by the time this returns."""
    target = open_process(pid)
    locator = Locator([*as_paths(sysroot), *root_of(pid)], as_paths(debug_dir))
    return Stacks(list(explained(Space(Unwinder(locator), target))))


def connect(
    host: str,
    port: int,
    *,
    sysroot: Folders | None = None,
    debug_dir: Folders | None = None,
    exe: StrPath | None = None,
    resume: bool = False,
    timeout: float | None = None,
    detach: bool = False,
) -> Stacks:
    """The threads behind gdbserver or QEMU's stub.

    `resume` first runs to the next signal, and `detach` lets the program run on afterwards.
    """
    locator = Locator(as_paths(sysroot), as_paths(debug_dir))
    program = _program(exe, locator)
    with Stub(host, port, timeout, detach) as stub:
        space = Space(Unwinder(locator), stub.target(locator, program, resume))
        stub.leave_early(space, explained)
        return Stacks(list(explained(space)))


@cache
def _own_unwinder() -> Unwinder:
    return Unwinder(Locator())


def backtrace() -> tuple[Frame, ...]:
    """The native frames of the calling thread, innermost first."""

    def unwind(address: int) -> tuple[Frame, ...]:
        target = describe_process(Path("/proc/self"), "this process", os.getpid())
        names = target.arch.platform.signal_context
        values = target.arch.words(target.memory(address, len(names) * target.arch.word))
        with _LOCK:
            space = Space(_own_unwinder(), target)
            steps = space.walk(dict(zip(names, values, strict=True))).steps
            frames = chain.from_iterable(map(space.unwinder.frames_of.__getitem__, steps))
            return tuple(
                dropwhile(lambda frame: frame.module_name.startswith("own_thread."), frames)
            )

    if (found := with_registers(unwind)) is None:
        raise UnspoolError(
            "this process", "its C library has no getcontext", "use Linux with glibc"
        )
    return found
