"""The tables of every binary in a folder. One that fails costs no other."""

import contextlib
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from unspool.errors import UnspoolError
from unspool.export.formats import Format
from unspool.export.output import Tables, table_file, tables_of
from unspool.export.result import Result
from unspool.export.runner import Runner
from unspool.export.tree import cleared, copy_links, is_debug_file, paths_in
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import Locator, Unsuitable
from unspool.origins import as_given
from unspool.writing import writing_bytes


class _Job(NamedTuple):
    binary: AnalysedBinary
    place: PurePath  # in the output


def _fullness(binary: AnalysedBinary) -> tuple[bool, bool]:
    return binary.debug.has(".debug_info"), binary.debug.has(".symtab")


class FolderRun:
    def __init__(
        self, top: Path, output: Path, form: Format, locator: Locator, runner: Runner
    ) -> None:
        self._top, self._output, self._form = top, output, form
        self._locator = locator.with_sysroots([top])  # which may hold debug files
        self._runner = runner
        self._written: dict[Path, Result] = {}  # without their contents
        self._debug_files: list[Path] = []
        self._failures: list[str] = []
        self._others = 0

    def run(self) -> Tables:
        top, output, is_copy = self._top, self._output, not self._form.place
        one, other = top.resolve(), output.resolve()
        if is_copy and (one.is_relative_to(other) or other.is_relative_to(one)):
            raise UnspoolError(output, "it overlaps the input", "name a folder apart with -o")
        unreadable = list[OSError]()
        paths = list(paths_in(top, output, unreadable))
        for error in unreadable:
            self._fail(UnspoolError(error.filename, error.strerror or "", "mend its rights"))
        jobs = self._jobs([path for path in paths if path.is_file() and not path.is_symlink()])
        if not jobs and not self._failures:
            advice = "give a sysroot or a build tree"
            raise UnspoolError(top, "it holds no program or library", advice)
        if jobs:
            cleared(output, PurePath(".unspool"))  # so that a bad output is known at once
            self._do(jobs)
            if is_copy:
                self._copy_debug_files()
                with self._apart():
                    copy_links([path for path in paths if path.is_symlink()], top, output)
        return tables_of(self._written, self._others, self._failures)

    def _fail(self, error: UnspoolError) -> None:
        self._runner.failed(error)
        self._failures.append(as_given(str(error)))

    @contextlib.contextmanager
    def _apart(self) -> Iterator[None]:
        try:
            yield
        except UnspoolError as error:
            self._fail(error)

    def _jobs(self, files: list[Path]) -> deque[_Job]:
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
        return deque(sorted(jobs.values(), key=lambda job: -job.binary.elf.size))

    def _opened(self, path: Path) -> AnalysedBinary | None:
        try:
            binary = self._locator.open(path, whole=True)
        except Unsuitable:
            if not self._form.place and is_debug_file(path):
                self._debug_files.append(path)
            else:
                self._others += 1
            return None
        # The next gets a new locator, since one keeps all that is learned of its binaries.
        self._locator = self._locator.with_sysroots([])
        return binary

    def _do(self, jobs: deque[_Job]) -> None:
        """Empties `jobs`, so that each binary's memory is free once its file is written."""
        cores, total = self._runner.cores, sum(job.binary.elf.size for job in jobs)

        def make(job: _Job) -> Result:
            """A binary that is most of the work shares itself among the cores."""
            share = max(round(cores * job.binary.elf.size / total), 1)
            result = self._form.make(job.binary, share)
            return result._replace(contents=list(result.contents))

        taken = (jobs.popleft() for _ in range(len(jobs)))
        with self._runner.progress(total) as advance:
            for job, result in self._runner.each(make, taken):
                with self._apart():
                    self._write(job, result)
                advance(job.binary.elf.size)

    def _write(self, job: _Job, result: Result | None) -> None:
        if not result:
            cause = "its tables could not be made"
            raise UnspoolError(job.binary.elf.name, cause, "give it alone, to see why")
        output = cleared(self._output, job.place)
        with table_file(output, self._form, job.binary) as file:
            file.writelines(result.contents)
        self._written[output] = result._replace(contents=())

    def _copy_debug_files(self) -> None:
        """A debugger would miss them in the new sysroot."""
        for path in self._debug_files:
            with self._apart():
                copy = cleared(self._output, path.relative_to(self._top))
                with writing_bytes(copy) as file, path.open("rb") as original:
                    shutil.copyfileobj(original, file)
