"""Recordings with chosen call paths, events and periods, which share one listing of names."""

import random
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .perfdata import BASIC, CALLCHAIN, IDENTIFIER, IN_KERNEL, KERNEL_MODE, Event, PerfData

_TEXT = 0xFFFF_FFFF_8100_0000
_LOST = 2  # the type of a record
MS = 10**6


class Sampled(NamedTuple):
    """One event. A path is its functions, outermost first, between spaces."""

    paths: Mapping[str, int]  # how many samples each has
    period: int = MS
    event: str = "cpu-clock"


class NamedRuns:
    """The functions are the kernel's, as a text file can name those."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._starts = folder, dict[str, int]()
        self.kallsyms = folder / "kallsyms"

    def write(self, name: str, *sampled: Sampled, lost: int = 0) -> Path:
        """Its samples come in a mixed order, which is always the same, a millisecond apart."""
        fields = BASIC | CALLCHAIN | IDENTIFIER
        events = [Event(s.event, fields, id=n, period=s.period) for n, s in enumerate(sampled, 1)]
        recording = PerfData("x86_64", *events)
        recording.comm("app")
        samples = [
            (event, self._chain(path), count)
            for event, each in enumerate(sampled)
            for path, count in each.paths.items()
        ]
        samples = [(event, chain) for event, chain, count in samples for _ in range(count)]
        random.Random(name).shuffle(samples)
        for n, (event, chain) in enumerate(samples, 1000):
            recording.sample(
                chain[0], chain=[IN_KERNEL, *chain], mode=KERNEL_MODE, event=event, time=n * MS
            )
        if lost:
            recording.record(_LOST, recording.pack("QQ", 1, lost), time=(n + 1) * MS)
        self.kallsyms.write_text("".join(f"{at:x} T {f}\n" for f, at in self._starts.items()))
        (file := self._folder / name).write_bytes(recording.as_file())
        return file

    def _chain(self, path: str) -> list[int]:
        starts = self._starts
        return [starts.setdefault(f, _TEXT + 16 * len(starts)) + 4 for f in path.split()[::-1]]
