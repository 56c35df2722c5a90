from functools import partial
from pathlib import Path

import click

from unspool.cli.options import PATH, unwinding_options
from unspool.cli.output import say
from unspool.cli.reading import reading
from unspool.reports.archiving import Archived, NeedlessProgram, write_archive
from unspool.session import Session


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
    output = output or Path(f"{file.resolve().name}.tar")
    try:
        written = write_archive(
            file, output, session._unwinding(), exe, partial(reading, output=None)
        )
    except NeedlessProgram:
        raise click.UsageError("--exe goes with a dump") from None
    say(f"{output}: {written.size / 1e6:,.1f} MB, with {_contents(written)}")


def _contents(written: Archived) -> str:
    counts = {
        "binaries": written.binaries,
        "debug files": written.debug_files,
        "JIT files": written.jit_files,
    }
    parts = [f"{what} ({count})" for what, count in counts.items() if count]
    parts += ["kernel names"] if written.has_kernel_names else []
    contents, missing = ", ".join(parts) or "no other file", len(written.problems)
    return f"{contents}; it lacks the files named above ({missing})" if missing else contents
