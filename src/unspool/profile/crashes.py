"""Crashes as rows of plain values, and their groups by signature."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from unspool.frames import End
from unspool.stacks import CauseKind, Stack

_SOURCES_KEPT = 5


class Crash(NamedTuple):
    """A dump, or a stack in a log. What is unknown is None."""

    source: str
    time: datetime | None  # in UTC
    arch: str | None
    program: str | None  # its path on the target
    build_id: str | None  # the program's
    signal: str | None
    cause: CauseKind | None
    message: str | None
    signature: str
    end: End
    thread: Stack  # the one that crashed


class Build(NamedTuple):
    """A build of a program, and how many crashes of a group it had."""

    program: str | None
    build_id: str | None
    arch: str | None
    crashes: int


class Group(NamedTuple):
    """The crashes that have one signature. `cause`, `message` and `thread` are the first one's."""

    signature: str
    count: int  # type: ignore[assignment]  # it hides the method of tuples
    cause: CauseKind | None
    message: str | None
    first_time: datetime | None
    last_time: datetime | None
    builds: tuple[Build, ...]  # the commonest first
    sources: tuple[str, ...]  # of the first few
    thread: Stack


class _Tally:
    """What is kept of a group, which does not grow with its crashes."""

    def __init__(self, first: Crash) -> None:
        self._first, self._sources = first, list[str]()
        self._builds = Counter[Build]()
        self._earliest = self._latest = first.time

    def add(self, crash: Crash) -> None:
        self._builds[Build(crash.program, crash.build_id, crash.arch, crashes=0)] += 1
        if len(self._sources) < _SOURCES_KEPT:
            self._sources.append(crash.source)
        if time := crash.time:
            self._earliest = min(self._earliest or time, time)
            self._latest = max(self._latest or time, time)

    def group(self) -> Group:
        return Group(
            signature=self._first.signature,
            count=self._builds.total(),
            cause=self._first.cause,
            message=self._first.message,
            first_time=self._earliest,
            last_time=self._latest,
            builds=tuple(build._replace(crashes=n) for build, n in self._builds.most_common()),
            sources=tuple(self._sources),
            thread=self._first.thread,
        )


def group(crashes: Iterable[Crash]) -> list[Group]:
    """By signature, the commonest first. Memory follows the number of groups."""
    tallies: dict[str, _Tally] = {}
    for crash in crashes:
        if crash.signature not in tallies:
            tallies[crash.signature] = _Tally(crash)
        tallies[crash.signature].add(crash)
    groups = (tally.group() for tally in tallies.values())
    return sorted(groups, key=lambda each: (-each.count, each.signature))
