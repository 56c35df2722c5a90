"""What the targets do with an input: all that leads to named frames."""

import contextlib
import os
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from unittest.mock import patch

from unspool.diagnosis.threads import explained
from unspool.export.formats import format_named
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.locate import Locator
from unspool.outputs.firefox import firefox_json, tracks_by_event
from unspool.outputs.folded import folded_lines
from unspool.profile.totals import totals_by_event
from unspool.sources.dump.opening import open_dump
from unspool.sources.libc import memory_file
from unspool.sources.opening import recording_from
from unspool.sources.perf.recording import PerfRecording
from unspool.sources.recording import Input
from unspool.sources.target import Target
from unspool.sources.unwinding import Unwinding
from unspool.threads.space import Space
from unspool.threads.unwinder import Unwinder


@cache
def locator(folder: Path) -> Locator:
    """One for all inputs, so that each binary is looked for and read once."""
    found = Locator([folder / "sysroot"])
    search = found._candidates
    known = lru_cache(64)(lambda path, build_id: list(search(path, build_id, [])))
    found._candidates = lambda path, build_id, unusable: known(path, build_id)
    return found


@contextlib.contextmanager
def source(data: bytes) -> Iterator[Input]:
    with os.fdopen(memory_file("input"), "rb") as file:
        os.pwrite(file.fileno(), data, 0)
        yield Input("input", file)


def unwinding(folder: Path) -> Unwinding:
    return Unwinding(locator(folder), lines=False)


def write_tables(binary: AnalysedBinary) -> None:
    for name in "elf", "debug", "breakpad":
        list(format_named(name).make(binary, 1).contents)


def read_recording(data: bytes, folder: Path) -> None:
    with source(data) as given, recording_from(given, unwinding(folder)) as recording:
        if isinstance(recording, PerfRecording) and len(data) & 8:  # half of the inputs
            recording._stream.read_ahead()
        if events := tracks_by_event(recording.profile):
            firefox_json(recording.profile, events, by_period=True)
            list(map(list, map(folded_lines, totals_by_event(recording.profile))))


def read_threads(target: Target, folder: Path) -> None:
    with patch("unspool.threads.unwinder.MAX_DEPTH", 1000):  # the sanitizer is slow to allocate
        unwinder = Unwinder(Unwinding(locator(folder), lines=False))
    list(explained(Space(unwinder, target)))


def read_dump(data: bytes, folder: Path) -> None:
    with source(data) as given:
        path = Path(f"/proc/self/fd/{given.file.fileno()}")
        read_threads(open_dump(path, locator(folder)), folder)
