"""Bundles a recording or a dump with the files that unwinding it turns out to need."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from unspool.diagnosis.threads import explained
from unspool.errors import UnspoolError
from unspool.modules.archive import Archive
from unspool.modules.locate import NotFound
from unspool.outputs.archive import ArchiveWriter, Contents, of_file
from unspool.sources.dump.opening import holds_dump, is_archive, open_dump
from unspool.sources.opening import open_recording
from unspool.sources.recording import Recording
from unspool.sources.unwinding import Unwinding
from unspool.threads.space import Space
from unspool.threads.unwinder import Unwinder
from unspool.writing import spare, writing_binary

_ADVICE = "give a recording, a core or a minidump as a file"

Opener = Callable[[Path, Unwinding], contextlib.AbstractContextManager[Recording]]


class Archived(NamedTuple):
    """What an archive holds beside its input, and what it lacks."""

    size: int  # in bytes
    binaries: int
    debug_files: int
    jit_files: int
    has_kernel_names: bool
    problems: list[str]  # a line for each file that is missing or does not match


class NeedlessProgram(UnspoolError):
    """A program was given with a recording, which names its own."""


def write_archive(
    path: Path,
    output: Path,
    unwinding: Unwinding,
    exe: Path | None,
    opener: Opener = open_recording,
) -> Archived:
    """A command's `opener` also shows a recording's progress and its summary."""
    # A locator of its own: a binary that is already open has the debug file that was found for
    # the path by which an earlier input knew it.
    unwinding = replace(unwinding, locator=unwinding.locator.with_sysroots([]), lines=False)
    with contextlib.ExitStack() as files:
        inputs, is_dump = _inputs(path, files), holds_dump(path)
        spare(output, [path], "the input itself")
        if exe and not is_dump:
            raise NeedlessProgram(path, "it is no dump", "leave out the program")
        writer = ArchiveWriter(inputs, is_dump)
        with writing_binary(output) as out:
            if is_dump:
                problems = _add_for_dump(writer, path, unwinding, exe)
            else:
                with opener(path, unwinding) as recording:
                    problems = _add_for_recording(writer, recording, unwinding.kallsyms)
            size = writer.write(out.write)
    return Archived(
        size=size,
        binaries=len({entry.file for entry in writer.entries}),
        debug_files=len({entry.debug for entry in writer.entries if entry.debug}),
        jit_files=len(writer.jit),
        has_kernel_names=bool(writer.kallsyms),
        problems=problems,
    )


def _inputs(path: Path, files: contextlib.ExitStack) -> list[tuple[str, Contents]]:
    """Several for `perf record --threads`. An archive stands for what it holds."""
    first = path / "data" if path.is_dir() else path
    if not first.is_file():
        raise UnspoolError(first, "it is no file" if first.exists() else "no such file", _ADVICE)
    others = sorted(first.parent.glob("data.[0-9]*")) if first.name == "data" else []
    try:
        opened = {p.name: files.enter_context(p.open("rb")) for p in (first, *others)}
        if is_archive(opened[first.name].read(512)):
            archive = Archive(str(path), opened[first.name])
            return [(member, of_file(archive.open(member))) for member in archive.inputs]
        return [(name, of_file(file)) for name, file in opened.items()]
    except OSError as error:
        raise UnspoolError(path, str(error.strerror), _ADVICE) from error


def _lines(problems: Iterable[NotFound | None]) -> list[str]:
    return list(dict.fromkeys(str(problem) for problem in problems if problem))


def _add_for_dump(
    writer: ArchiveWriter, path: Path, unwinding: Unwinding, exe: Path | None
) -> list[str]:
    """Returns a line for each file that is lacking."""
    if exe:
        unwinding.locator.open(exe)
    target = open_dump(path, unwinding.locator, exe)
    space = Space(Unwinder(unwinding), target)
    for _ in explained(space):
        pass
    writer.add_binaries((target.locator or unwinding.locator).found)
    writer.add_jit_files(space.jit.finder.found.values() if space.jit else ())
    return _lines(space.problems)


def _add_for_recording(
    writer: ArchiveWriter, opened: Recording, given_kallsyms: Path | None
) -> list[str]:
    """Likewise."""
    recording = opened.sampled("`archive`")
    for _ in recording.profile.batches():
        pass
    for step in range(len(recording.walker.methods())):
        recording.profile.frames_of(step)
    writer.add_binaries(recording.tasks.locator.found)
    writer.add_jit_files(recording.tasks.jit_files())
    if kallsyms := recording.kallsyms or given_kallsyms:
        writer.add_kallsyms(kallsyms)
    return _lines(module.problem for module in recording.tasks.modules.values())
