"""What is made of one dump or log, wherever that is done."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from unspool.arch import Arch
from unspool.diagnosis.threads import explained
from unspool.errors import NoDump, UnspoolError
from unspool.fleet.inputs import InputFile
from unspool.outputs.threads import View
from unspool.profile.crashes import Crash
from unspool.profile.signature import signature
from unspool.sources.dump.opening import open_dump
from unspool.stacks import Stack
from unspool.threads.space import Space, code_at_fault
from unspool.threads.unwinder import Unwinder
from unspool.walk.snapshot import without_memory

if TYPE_CHECKING:
    from unspool.logs.stacks import LoggedStack

_LIKE_A_DUMP = re.compile(r"(?<![a-z])(vm|mini)?(core|dump)|\.m?dmp", re.I)
_NOTE = re.compile(r".*\.(txt|md|json|log|meta)(\.\d+)?(\.(gz|xz|zst))?|[A-Z_]+")  # or `_SUCCESS`
_JUDGED_BY = 512  # bytes
_CODE_TYPES = b"\1\0", b"\0\1", b"\2\0", b"\0\2", b"\3\0", b"\0\3"  # ET_REL, ET_EXEC and ET_DYN


class Stopped(NamedTuple):
    """A program at one moment: all of a dump, or one stack of a log."""

    arch: Arch | None  # a log may not tell
    threads: list[Stack]  # the one that crashed first
    space: Space | None = None  # of a dump
    is_bystander: bool = False  # in a log: another thread of its process has crashed


def stopped_in_log(logged: "LoggedStack") -> Stopped:
    return Stopped(logged.arch, [logged.stack], is_bystander=logged.is_bystander)


def space_of(path: Path, unwinder: Unwinder, exe: Path | None, name: str | None = None) -> Space:
    """An archive has binaries of its own, which go when it does."""
    target = open_dump(path, unwinder.locator, exe, name)
    return Space(unwinder.fresh(target.locator) if target.locator else unwinder, target)


def stopped_in(
    file: InputFile, unwinder: Unwinder, exe: Path | None, count: int | None = None
) -> Iterator[Stopped]:
    """With the first `count` threads of a dump, or all."""
    path = Path(file.path)
    try:
        space = space_of(path, unwinder, exe, file.name)
        threads = list(explained(space, count))
    except UnspoolError:
        from unspool.logs.reading import stacks_if_log

        if in_log := stacks_if_log(path, file.name, unwinder, exe):
            yield from map(stopped_in_log, in_log)
        elif file.in_folder and _is_something_else(path):
            raise NoDump(file.name) from None
        else:
            raise
    else:
        yield Stopped(space.target.arch, threads, space)


def _is_something_else(path: Path) -> bool:
    """Notes and programs often lie beside dumps. Anything else may be a dump that is damaged."""
    from unspool.sources.opening import is_recording

    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(_JUDGED_BY)
        if start.startswith(b"\x7fELF"):
            return start[16:18] in _CODE_TYPES
        is_text = len(start) > 4 and not re.search(rb"[\0-\x06\x0e-\x1a]", start)
        if is_recording(start) or _NOTE.fullmatch(path.name):
            return True
        return is_text and not _LIKE_A_DUMP.search(path.name)
    return False


def lines_of(stopped: Stopped, view: View) -> Iterator[str]:
    first = stopped.threads[0]
    has_registers = first.snapshot and first.snapshot.registers
    fault = code_at_fault(first) if view.disassemble and has_registers else None
    return view.threads(stopped.arch, stopped.threads, fault)


def shown(file: InputFile, unwinder: Unwinder, exe: Path | None, view: View) -> Iterator[str]:
    for stopped in stopped_in(file, unwinder, exe):
        yield "".join(lines_of(stopped, view))


def crashes_in(file: InputFile, unwinder: Unwinder, exe: Path | None) -> Iterator[Crash]:
    return crashes_of(stopped_in(file, unwinder, exe, count=1))


def crashes_of(programs: Iterable[Stopped]) -> Iterator[Crash]:
    return (crash_of(each) for each in programs if not each.is_bystander)


def crash_of(stopped: Stopped) -> Crash:
    thread, space = stopped.threads[0], stopped.space
    program, build_id = (space and space.program()) or _outermost_file(thread)
    seconds = space.target.written if space else None
    return Crash(
        source=thread.source,
        time=None if seconds is None else datetime.fromtimestamp(seconds, UTC),
        arch=stopped.arch.name if stopped.arch else None,
        program=program,
        build_id=build_id,
        signal=thread.signal.name if thread.signal else None,
        cause=thread.cause.kind if thread.cause else None,
        message=thread.cause.message if thread.cause else None,
        signature=str(signature(thread)),
        end=thread.end,
        thread=replace(thread, snapshot=thread.snapshot and without_memory(thread.snapshot)),
    )


def _outermost_file(thread: Stack) -> tuple[str | None, str | None]:
    """A log does not say which file is the program. Its path and build-id, by the frames."""
    files = (f for f in reversed(thread.frames) if f.module and f.module.startswith("/"))
    found = next((frame for frame in files if ".so" not in frame.module_name), None)
    return (found.module, found.build_id) if found else (None, None)
