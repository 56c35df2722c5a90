import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

import click

from unspool.cli.options import PATH, WORD, locating_options
from unspool.cli.output import say, spare, writing_binary, writing_bytes
from unspool.errors import UnspoolError
from unspool.export.description import Coverage
from unspool.export.formats import Format, format_named
from unspool.export.result import Result
from unspool.export.tree import copy_link, paths_in
from unspool.forking import each_in_fork, usable_cores
from unspool.modules.locate import Locator, Unsuitable
from unspool.native.huge_pages import use_huge_pages

_MOST_CORES = 8  # for one file, whose parts one of them joins


class _Job(NamedTuple):
    source: Path
    size: int
    output: Path


@dataclass
class _Totals:
    """Of a folder."""

    results: list[Result] = field(default_factory=list)  # without their contents
    others: int = 0  # files that are no programs or libraries
    failures: int = 0

    def fail(self, error: UnspoolError) -> None:
        say(f"unspool: {error}")
        self.failures += 1


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _covered(functions: int, coverage: Coverage) -> str:
    """Rounded down, so that 100% means all."""
    total = sum(coverage) or 1
    covered, kept = (10_000 * n // total / 100 for n in (total - coverage.holes, coverage.kept))
    text = f"{_count(functions, 'function')}; the tables cover {covered:g}% of the code"
    text += f" (the compiler's were right for {kept:g}%)" if coverage.kept else ""
    return text + (f", with holes at {_count(coverage.holes, 'byte')}" if coverage.holes else "")


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"cannot be made ({error.strerror})"
        raise UnspoolError(folder, cause, "name another folder with -o") from error


def _write(job: _Job, form: Format, make: Callable[[], Result] | Result) -> Result:
    spare(job.output, [job.source], "the input")
    with (writing_bytes if form.is_text else writing_binary)(job.output) as file:
        result = make() if callable(make) else make
        file.writelines(result.contents)
        if not form.place and str(job.output) != "-" and Path(file.name).is_file():
            with contextlib.suppress(OSError):  # a copy runs as the original does
                os.fchmod(file.fileno(), job.source.stat().st_mode & 0o777)
    return result._replace(contents=())


def _one(path: Path, output: Path, is_folder: bool, form: Format, locator: Locator) -> None:
    binary = locator.open(path, whole=True)
    if is_folder:
        output /= form.place(binary) if form.place else path.name
        _make_folder(output.parent)
    cores = min(usable_cores(), _MOST_CORES)
    result = _write(_Job(path, binary.elf.size, output), form, lambda: form.make(binary, cores))
    say(f"{path if str(output) == '-' else output}: {_covered(result.functions, result.coverage)}")


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int], None]]:
    """Gives what to call with the bytes that have been done."""
    if not sys.stderr.isatty():
        yield lambda size: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = "Writing tables", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    # With no thread to draw it, since this process goes on forking.
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda size: bar.update(task, advance=size, refresh=True)


def _jobs(
    top: Path, files: list[Path], output: Path, form: Format, locator: Locator, totals: _Totals
) -> list[_Job]:
    """The largest first. Of the copies of one build, a store takes the one that is not stripped."""
    jobs: dict[PurePath, _Job] = {}
    for path in files:
        try:
            binary = locator.with_sysroots([]).open(path, whole=True)
            place = form.place(binary) if form.place else path.relative_to(top)
        except Unsuitable:
            totals.others += 1
        except UnspoolError as error:
            totals.fail(error)
        else:
            if place not in jobs or jobs[place].size < binary.elf.size:
                jobs[place] = _Job(path, binary.elf.size, output / place)
    return sorted(jobs.values(), key=lambda job: -job.size)


def _all(top: Path, output: Path, form: Format, locator: Locator) -> bool:
    """Whether every binary in it has been done."""
    if not form.place and top.resolve().is_relative_to(output.resolve()):
        raise UnspoolError(output, "it holds the input", "name another folder with -o")
    totals, unreadable = _Totals(), list[OSError]()
    paths = list(paths_in(top, output, unreadable))
    for error in unreadable:
        totals.fail(UnspoolError(error.filename, error.strerror or "", "mend its rights"))
    files = [path for path in paths if path.is_file() and not path.is_symlink()]
    locator = locator.with_sysroots([top])  # which may hold debug files
    jobs = _jobs(top, files, output, form, locator, totals)
    if not jobs and not totals.failures:
        raise UnspoolError(top, "it holds no program or library", "give a sysroot or a build tree")
    # A file that is most of the work shares itself among the cores.
    cores, total = usable_cores(), sum(job.size for job in jobs)

    def make(job: _Job) -> Result:
        share = min(max(round(cores * job.size / total), 1), _MOST_CORES)
        result = form.make(locator.open(job.source, whole=True), share)
        return result._replace(contents=list(result.contents))

    with _progress(total) as advance:
        for job, outcome in each_in_fork(make, jobs, cores):
            if not outcome:
                advice = "give it alone, to see why"
                totals.fail(UnspoolError(job.source, "its tables could not be made", advice))
            else:
                _make_folder(job.output.parent)
                totals.results.append(_write(job, form, outcome))
            advance(job.size)
    for link in filter(Path.is_symlink, paths if not form.place else ()):
        copy_link(link, top, output)
    _summarize(output, totals)
    return not totals.failures


def _summarize(output: Path, totals: _Totals) -> None:
    if results := totals.results:
        functions = sum(result.functions for result in results)
        coverage = Coverage.total(result.coverage for result in results)
        say(f"{output}: {_count(len(results), 'file')}, {_covered(functions, coverage)}")
    if totals.others:
        say(f"Left out {_count(totals.others, 'file')} with no code that unspool reads.")


@click.command()
@click.argument("path", metavar="FILE", type=PATH)
@click.option(
    "-o", "--output", type=WORD, metavar="OUT", required=True, help="A file, or a folder (OUT/)."
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["elf", "debug", "breakpad"]),
    default="elf",
    help="A copy of FILE (the default), a separate debug file, or a Breakpad .sym.",
)
@locating_options
def tables(path: Path, output: str, format_name: str, locator: Locator) -> None:
    """Write unwind tables and symbols for gdb, lldb or Breakpad.

    FILE is a program or a library, or a folder of them such as a sysroot. It is never changed.
    """
    gc.disable()  # what a run keeps is a cache, and what it drops has no cycles
    use_huge_pages()
    form = format_named(format_name)
    if not path.is_dir():
        _one(path, Path(output), output.endswith("/") or Path(output).is_dir(), form, locator)
    elif output == "-":
        raise UnspoolError(path, "it is a folder", "name a folder with -o")
    elif not _all(path, Path(output), form, locator):
        raise click.exceptions.Exit(1)
