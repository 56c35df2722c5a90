"""ELF cores, with and without a list of their files, and compressed."""

import gzip
import lzma
from collections.abc import Iterator
from pathlib import Path

import lz4.frame
import zstandard

from benchmarks.referee.inputs.corefile import core
from benchmarks.referee.inputs.levels import Binary
from fuzz.programs import chains, stopped
from fuzz.reading import read_dump
from tests.support import PID


def seeds(folder: Path) -> Iterator[bytes]:
    for program in chains(folder):
        binaries = {program.path: Binary(program.file.read_bytes()[:512], [])}
        yield (data := core(*stopped(program), binaries, PID))
        yield data.replace(b"ELIFCORE", b"NONECORE").replace(b"FILECORE", b"NONECORE")
    yield gzip.compress(data, mtime=0)
    yield from (module.compress(data) for module in (lzma, lz4.frame, zstandard))


run = read_dump
