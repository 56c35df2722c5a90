"""`tables` on a folder: each binary in a fork of its own, and one that fails costs no other."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from unspool.cli.output import say
from unspool.cli.table_files import count, covered, inputs_of, table_file
from unspool.errors import UnspoolError
from unspool.export.description import Coverage
from unspool.export.formats import Format
from unspool.export.result import Result
from unspool.export.tree import cleared, copy_links, is_debug_file, paths_in
from unspool.forking import each_in_fork, usable_cores
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import Locator, Unsuitable
from unspool.writing import writing_bytes


class _Job(NamedTuple):
    binary: AnalysedBinary
    place: PurePath  # in the output


def _fullness(binary: AnalysedBinary) -> tuple[bool, bool]:
    return binary.debug.has(".debug_info"), binary.debug.has(".symtab")


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int], None]]:
    """Gives what to call with the bytes that have been done."""
    if not sys.stderr.isatty():
        yield lambda size: None
        return
    from unspool.cli.progress import bar_of_bytes

    # With no thread to draw it, since this process goes on forking.
    bar = bar_of_bytes("Writing tables", auto_refresh=False)
    task = bar.add_task("", total=total)
    with bar:
        yield lambda size: bar.update(task, advance=size, refresh=True)


class FolderRun:
    def __init__(self, top: Path, output: Path, form: Format, locator: Locator) -> None:
        self._top, self._output, self._form = top, output, form
        self._locator = locator.with_sysroots([top])  # which may hold debug files
        self._results: list[Result] = []  # without their contents
        self._debug_files: list[Path] = []
        self._others = self.failures = 0

    def run(self) -> None:
        top, output, is_copy = self._top, self._output, not self._form.place
        one, other = top.resolve(), output.resolve()
        if is_copy and (one.is_relative_to(other) or other.is_relative_to(one)):
            raise UnspoolError(output, "it overlaps the input", "name a folder apart with -o")
        unreadable = list[OSError]()
        paths = list(paths_in(top, output, unreadable))
        for error in unreadable:
            self._fail(UnspoolError(error.filename, error.strerror or "", "mend its rights"))
        jobs = self._jobs([path for path in paths if path.is_file() and not path.is_symlink()])
        if not jobs and not self.failures:
            advice = "give a sysroot or a build tree"
            raise UnspoolError(top, "it holds no program or library", advice)
        if jobs:
            cleared(output, PurePath(".unspool"))  # so that a bad output is known at once
            self._do(jobs)
        if jobs and is_copy:
            self._copy_debug_files()
            with self._apart():
                copy_links([path for path in paths if path.is_symlink()], top, output)
        self._summarize()

    def _fail(self, error: UnspoolError) -> None:
        say(f"unspool: {error}")
        self.failures += 1

    @contextlib.contextmanager
    def _apart(self) -> Iterator[None]:
        try:
            yield
        except UnspoolError as error:
            self._fail(error)

    def _jobs(self, files: list[Path]) -> list[_Job]:
        """The largest first. Of the copies of one build, a store takes the least stripped."""
        jobs: dict[PurePath, _Job] = {}
        for path in files:
            with self._apart():
                if binary := self._opened(path):
                    in_store = self._form.place
                    place = in_store(binary) if in_store else path.relative_to(self._top)
                    fullness = _fullness(binary)  # here, so that its warnings are seen
                    if place not in jobs or _fullness(jobs[place].binary) < fullness:
                        jobs[place] = _Job(binary, place)
        return sorted(jobs.values(), key=lambda job: -job.binary.elf.size)

    def _opened(self, path: Path) -> AnalysedBinary | None:
        try:
            return self._locator.open(path, whole=True)
        except Unsuitable:
            if not self._form.place and is_debug_file(path):
                self._debug_files.append(path)
            else:
                self._others += 1
            return None

    def _do(self, jobs: list[_Job]) -> None:
        cores, total = usable_cores(), sum(job.binary.elf.size for job in jobs)

        def make(job: _Job) -> Result:
            """A binary that is most of the work shares itself among the cores."""
            share = max(round(cores * job.binary.elf.size / total), 1)
            result = self._form.make(job.binary, share)
            return result._replace(contents=list(result.contents))

        with _progress(total) as advance:
            for job, result in each_in_fork(make, jobs, cores):
                with self._apart():
                    self._write(job, result)
                advance(job.binary.elf.size)

    def _write(self, job: _Job, result: Result | None) -> None:
        if not result:
            cause = "its tables could not be made"
            raise UnspoolError(job.binary.elf.name, cause, "give it alone, to see why")
        with table_file(
            cleared(self._output, job.place), self._form, inputs_of(job.binary)
        ) as file:
            file.writelines(result.contents)
        self._results.append(result._replace(contents=()))

    def _copy_debug_files(self) -> None:
        """A debugger would miss them in the new sysroot."""
        for path in self._debug_files:
            with self._apart():
                copy = cleared(self._output, path.relative_to(self._top))
                with writing_bytes(copy) as file, path.open("rb") as original:
                    shutil.copyfileobj(original, file)

    def _summarize(self) -> None:
        if results := self._results:
            functions = sum(result.functions for result in results)
            coverage = Coverage.total(result.coverage for result in results)
            say(f"{self._output}: {count(len(results), 'file')}, {covered(functions, coverage)}")
        if self._others:
            say(f"Left out {count(self._others, 'file')} with no code that unspool reads.")
