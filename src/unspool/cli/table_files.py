"""Writing what `tables` has made of one binary, and saying how much that covers."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from unspool.export.description import Coverage
from unspool.export.formats import Format
from unspool.modules.analysed import AnalysedBinary
from unspool.writing import spare, writing_binary, writing_bytes


def inputs_of(binary: AnalysedBinary) -> list[Path]:
    """The files that must not be replaced. A debug file with no DWARF may be an earlier run's."""
    files = [binary.elf, *([binary.debug] if binary.debug.has(".debug_info") else [])]
    return [elf.path for elf in files if elf.path]


@contextlib.contextmanager
def table_file(output: Path, form: Format, inputs: list[Path]) -> Iterator[BinaryIO]:
    """A copy runs as the first of its `inputs` does."""
    spare(output, inputs, "an input")
    with (writing_bytes if form.is_text else writing_binary)(output) as file:
        yield file
        if not form.place and str(output) != "-" and Path(file.name).is_file():
            with contextlib.suppress(OSError):
                os.fchmod(file.fileno(), inputs[0].stat().st_mode & 0o777)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def covered(functions: int, coverage: Coverage) -> str:
    """Rounded down, so that 100% means all."""
    total = sum(coverage) or 1
    share, kept = (10_000 * n // total / 100 for n in (total - coverage.holes, coverage.kept))
    text = f"{count(functions, 'function')}; the tables cover {share:g}% of the code"
    text += f" (the compiler's were right for {kept:g}%)" if kept else ""
    return text + (f", with holes at {count(coverage.holes, 'byte')}" if coverage.holes else "")
