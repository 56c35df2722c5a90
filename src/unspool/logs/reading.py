"""The stacks in a log file, each with its cause."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from unspool.diagnosis.logged import with_cause
from unspool.logs.naming import LogNamer
from unspool.logs.places import Places
from unspool.logs.stacks import Collector, LoggedStack
from unspool.sources.dump.opening import is_archive, is_dump
from unspool.sources.log.entries import entries_in, pieces_of
from unspool.threads.unwinder import Unwinder

_JUDGED_BY = 4096  # bytes


def logged_stacks(path: Path, name: str, namer: LogNamer) -> Iterator[LoggedStack]:
    batches = entries_in(pieces_of(path, name), name, namer.places.warn)
    for logged in Collector(name, namer).stacks(chain.from_iterable(batches)):
        yield logged._replace(stack=with_cause(logged.stack, logged.arch))


def stacks_if_log(
    path: Path, name: str, unwinder: Unwinder, exe: Path | None
) -> Iterator[LoggedStack] | None:
    """None unless it is a file of text with a stack in it. A console's can have a few NULs."""
    try:
        if str(path) == "-" or not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(_JUDGED_BY)
    except OSError:
        return None
    if is_dump(start) or is_archive(start) or 4 * start.count(0) >= len(start):
        return None
    found = logged_stacks(path, name, LogNamer(Places(unwinder, exe, [])))
    return chain([first], found) if (first := next(found, None)) else None
