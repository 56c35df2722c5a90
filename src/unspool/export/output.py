"""The file that a binary's tables go into, and what a caller is told of those written."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from unspool.export.description import Coverage
from unspool.export.formats import Format
from unspool.export.result import Result
from unspool.modules.analysed import AnalysedBinary
from unspool.writing import spare, writing_binary, writing_bytes


class Tables(NamedTuple):
    """What has been written for a binary or a folder. Padding and data do not count as code."""

    files: tuple[Path, ...]  # one for each binary, sorted
    functions: int
    covered: float  # the share of the code that has a table, from 0 to 1
    code_bytes: int
    kept_bytes: int  # of code whose tables are the compiler's, as those were right
    hole_bytes: int  # of code with no table
    left_out: int  # files in a folder that have no code that unspool reads
    failures: tuple[str, ...]  # a line for each file in a folder that could not be done


def tables_of(
    written: Mapping[Path, Result], left_out: int = 0, failures: Sequence[str] = ()
) -> Tables:
    coverage = Coverage.total(result.coverage for result in written.values())
    code_bytes = sum(coverage)
    return Tables(
        files=tuple(sorted(written)),
        functions=sum(result.functions for result in written.values()),
        covered=(code_bytes - coverage.holes) / (code_bytes or 1),
        code_bytes=code_bytes,
        kept_bytes=coverage.kept,
        hole_bytes=coverage.holes,
        left_out=left_out,
        failures=tuple(failures),
    )


def _inputs_of(binary: AnalysedBinary) -> list[Path]:
    """The files that must not be replaced. A debug file with no DWARF may be an earlier run's."""
    files = [binary.elf, *([binary.debug] if binary.debug.has(".debug_info") else [])]
    return [elf.path for elf in files if elf.path]


@contextlib.contextmanager
def table_file(output: Path, form: Format, binary: AnalysedBinary) -> Iterator[BinaryIO]:
    """A copy of a binary gets its permissions, and so runs as that does."""
    inputs = _inputs_of(binary)
    spare(output, inputs, "an input")
    with (writing_bytes if form.is_text else writing_binary)(output) as file:
        yield file
        if not form.place and str(output) != "-" and Path(file.name).is_file():
            with contextlib.suppress(OSError):
                os.fchmod(file.fileno(), inputs[0].stat().st_mode & 0o777)
