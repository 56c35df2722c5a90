"""The functions of the Python API. Those that read an input make a Session for it alone."""

import os
import threading
from functools import cache
from itertools import chain, dropwhile
from pathlib import Path

from unspool.errors import UnspoolError
from unspool.frames import Frame
from unspool.profile import signature as signatures
from unspool.session import Session
from unspool.sources.own_thread import with_registers
from unspool.sources.process import describe_process
from unspool.stacks import Stack, Stacks
from unspool.threads.space import Space
from unspool.walk.snapshot import Folders, StrPath

_LOCK = threading.RLock()  # the threads of this process share one unwinder


def open(
    path: StrPath,
    *,
    sysroot: Folders | None = None,
    debug_dir: Folders | None = None,
    exe: StrPath | None = None,
    vdso: StrPath | None = None,
    kallsyms: StrPath | None = None,
) -> Stacks:
    """The samples of a perf.data recording, the threads of a core or a minidump, or a log's stacks.

    The keywords are the command line's options. Raises UnspoolError for a file that cannot be used.
    """
    session = Session(sysroot=sysroot, debug_dir=debug_dir, vdso=vdso, kallsyms=kallsyms)
    return session.open(path, exe=exe)


def attach(pid: int, *, sysroot: Folders | None = None, debug_dir: Folders | None = None) -> Stacks:
    """The threads of a live process. It is running again by the time this returns."""
    return Session(sysroot=sysroot, debug_dir=debug_dir).attach(pid)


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
    session = Session(sysroot=sysroot, debug_dir=debug_dir)
    return session.connect(host, port, exe=exe, resume=resume, timeout=timeout, detach=detach)


def signature(thread: Stack) -> str:
    """What `stack --group` counts a crash by. It is the same in every build with the same bug."""
    return str(signatures.signature(thread))


@cache
def _own_session() -> Session:
    return Session()


def backtrace() -> tuple[Frame, ...]:
    """The native frames of the calling thread, innermost first."""

    def unwind(address: int) -> tuple[Frame, ...]:
        target = describe_process(Path("/proc/self"), "this process", os.getpid())
        names = target.arch.platform.signal_context
        values = target.arch.words(target.memory(address, len(names) * target.arch.word))
        with _LOCK:
            space = Space(_own_session()._unwinder(), target)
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
