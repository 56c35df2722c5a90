import contextlib
import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import click

from unspool.cli.options import PATH, WORD, locating_options
from unspool.cli.output import say
from unspool.errors import UnspoolError
from unspool.export.formats import NAMES
from unspool.export.runner import Runner
from unspool.export.writing import Tables, write_tables
from unspool.forking import each_in_fork, usable_cores
from unspool.native.huge_pages import use_huge_pages
from unspool.session import Session

T = TypeVar("T")
R = TypeVar("R")


class _Forking(Runner):
    """Each binary of a folder in a fork of its own, with a bar and the failures on the terminal."""

    def __init__(self) -> None:
        self.cores = usable_cores()

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R | None]]:
        return each_in_fork(work, items, self.cores)

    @contextlib.contextmanager
    def progress(self, total_bytes: int) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty():
            yield lambda size: None
            return
        from unspool.cli.progress import bar_of_bytes

        # With no thread to draw it, since this process goes on forking.
        bar = bar_of_bytes("Writing tables", auto_refresh=False)
        task = bar.add_task("", total=total_bytes)
        with bar:
            yield lambda size: bar.update(task, advance=size, refresh=True)

    def failed(self, error: UnspoolError) -> None:
        say(f"unspool: {error}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _covered(written: Tables) -> str:
    """Rounded down, so that 100% means all."""
    total, holes = written.code_bytes or 1, written.hole_bytes
    share, kept = (10_000 * n // total / 100 for n in (total - holes, written.kept_bytes))
    text = f"{_count(written.functions, 'function')}; the tables cover {share:g}% of the code"
    text += f" (the compiler's were right for {kept:g}%)" if kept else ""
    return text + (f", with holes at {_count(holes, 'byte')}" if holes else "")


@click.command()
@click.argument("path", metavar="FILE", type=PATH)
@click.option(
    "-o", "--output", type=WORD, metavar="OUT", required=True, help="A file, or a folder (OUT/)."
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(NAMES),
    default="elf",
    help="A copy of FILE (the default), a separate debug file, or a Breakpad .sym.",
)
@locating_options
def tables(path: Path, output: str, format_name: str, session: Session) -> None:
    """Write unwind tables and symbols for gdb, lldb or Breakpad.

    FILE is a program or a library, or a folder of them such as a sysroot. It is never changed.
    """
    gc.disable()  # what a run keeps is a cache, and what it drops has no cycles
    use_huge_pages()
    written = write_tables(path, output, format_name, session._locator, _Forking())
    if not path.is_dir():
        (file,) = written.files
        say(f"{path if str(file) == '-' else file}: {_covered(written)}")
    elif written.files:
        say(f"{Path(output)}: {_count(len(written.files), 'file')}, {_covered(written)}")
    if written.left_out:
        say(f"Left out {_count(written.left_out, 'file')} with no code that unspool reads.")
    click.get_current_context().exit(1 if written.failures else 0)
