import contextlib
from dataclasses import replace
from pathlib import Path

import click

from unspool.cli.options import PATH, unwinding_options
from unspool.cli.output import say
from unspool.cli.reading import reading
from unspool.diagnosis.threads import explained
from unspool.errors import UnspoolError
from unspool.modules.archive import Archive
from unspool.outputs.archive import ArchiveWriter, Contents, of_file
from unspool.session import Session
from unspool.sources.dump.opening import holds_dump, is_archive, open_dump
from unspool.sources.unwinding import Unwinding
from unspool.threads.space import Space
from unspool.threads.unwinder import Unwinder
from unspool.writing import spare, writing_binary

_ADVICE = "give a recording, a core or a minidump as a file"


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


def _add_for_dump(writer: ArchiveWriter, path: Path, unwinding: Unwinding, exe: Path | None) -> int:
    """Returns the number of files that are missing."""
    if exe:
        unwinding.locator.open(exe)
    target = open_dump(path, unwinding.locator, exe)
    space = Space(Unwinder(replace(unwinding, lines=False)), target)
    for _ in explained(space):
        pass
    writer.add_binaries((target.locator or unwinding.locator).found)
    writer.add_jit_files(space.jit.finder.found.values() if space.jit else ())
    return len(set(map(str, space.problems)))


def _add_for_recording(writer: ArchiveWriter, path: Path, unwinding: Unwinding) -> int:
    with reading(path, unwinding, None) as opened:
        recording = opened.sampled("`archive`")
        for _ in recording.profile.batches():
            pass
        for step in range(len(recording.walker.methods())):
            recording.profile.frames_of(step)
        writer.add_binaries(recording.tasks.locator.found)
        writer.add_jit_files(recording.tasks.jit_files())
        if kallsyms := recording.kallsyms or unwinding.kallsyms:
            writer.add_kallsyms(kallsyms)
    return sum(bool(module.problem) for module in recording.tasks.modules.values())


@click.command()
@click.argument("file", type=PATH)
@click.option(
    "-o", "--output", type=PATH, metavar="OUT", help="By default FILE's name and .tar, here."
)
@click.option("--exe", type=PATH, metavar="FILE", help="A dump's program, if not in the sysroot.")
@unwinding_options
def archive(file: Path, output: Path | None, exe: Path | None, session: Session) -> None:
    """Bundle a recording or dump with the files that it needs.

    The result is a tar file, which report, script and stack read as it is on any machine.
    """
    unwinding = session._unwinding()
    with contextlib.ExitStack() as files:
        inputs, is_dump = _inputs(file, files), holds_dump(file)
        output = output or Path(f"{file.resolve().name}.tar")
        spare(output, [file], "the input itself")
        if exe and not is_dump:
            raise click.UsageError("--exe goes with a dump")
        writer = ArchiveWriter(inputs, is_dump)
        with writing_binary(output) as out:
            if is_dump:
                missing = _add_for_dump(writer, file, unwinding, exe)
            else:
                missing = _add_for_recording(writer, file, replace(unwinding, lines=False))
            size = writer.write(out.write)
    say(f"{output}: {size / 1e6:,.1f} MB, with {_contents(writer, missing)}")


def _contents(writer: ArchiveWriter, missing: int) -> str:
    counts = {
        "binaries": len({entry.file for entry in writer.entries}),
        "debug files": len({entry.debug for entry in writer.entries if entry.debug}),
        "JIT files": len(writer.jit),
    }
    parts = [f"{what} ({count})" for what, count in counts.items() if count]
    parts += ["kernel names"] if writer.kallsyms else []
    contents = ", ".join(parts) or "no other file"
    return f"{contents}; it lacks the files named above ({missing})" if missing else contents
