"""Minidumps, as Breakpad and Crashpad write them."""

from collections.abc import Iterator
from pathlib import Path

from fuzz.programs import chains, stopped
from fuzz.reading import read_dump
from tests.support.minidump import minidump


def seeds(folder: Path) -> Iterator[bytes]:
    for program in chains(folder):
        for style in {}, {"crashpad": True}, {"old": True}:
            yield minidump(*stopped(program), program.sysroot, **style)


run = read_dump
