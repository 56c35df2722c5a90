"""Profiles of over 10,000 samples and two events each, whose figures follow from their recipes.

A path is its frames between spaces, outermost first. A frame is `name` or `name:line`, after ~
if it is inlined, ^ if it has left by a tail call, or ? if a scan found it.
"""

import random
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from unspool.frames import End, Frame, Kind, Method
from unspool.profile.model import CALLS, INSTRUCTIONS, OFF_CPU, Profile, Sample
from unspool.profile.summed import Sums

LONG_NAME = "geometry::Mesh<float,geometry::HalfEdge<float>>::recompute_all_normals"
_BARE = {"memcpy": "libbare.so"}  # a module that has no lines
_KINDS = {"~": Kind.INLINE, "^": Kind.TAIL_CALL}
_SECOND = 10**9


class Thread(NamedTuple):
    comm: str
    pid: int
    tid: int


APP, WORKER, HELPER = Thread("app", 1, 1), Thread("worker", 1, 2), Thread("helper", 3, 3)


class Run(NamedTuple):
    """So many samples of one stack."""

    count: int
    path: str
    thread: Thread = APP
    end: End = End.OUTERMOST

    @property
    def names(self) -> list[str]:
        return [_frame(word).function for word in self.path.split()]


CYCLES = [
    Run(1000, "main:1 sort:10"),
    Run(2000, "main:1 sort:11 sort:10"),
    Run(2000, "main:1 sort:11 sort:12 ~merge:30"),
    Run(1000, "main:2 median:35 sort:10"),
    Run(300, "main:3 filter:40"),
    Run(2700, "main:3 ^filter low_pass:50"),
    Run(200, "main:4 ^forward low_pass:50"),
    *(Run(8, f"main:5 eval:{100 + n}") for n in range(250)),
    Run(2400, "main:5 eval:900 add:60"),
    # Boxes of one sample, a twentieth of a pixel wide. Every other one has a callee.
    *(Run(1, f"main:6 many:70 f{n}" + " ~alloc" * (n % 2)) for n in range(800)),
    Run(600, "main:6 many:71 big ~alloc"),
    Run(600, "main:7 memcpy"),
    Run(300, f"main:8 {LONG_NAME}"),
    Run(500, "main:9" + " down" * 60),
    Run(100, "main:9 ?guess", end=End.GUESSED),
    Run(700, "low_pass:50", end=End.STACK_TRUNCATED),
    Run(1800, "run hash", WORKER),
    Run(300, "run ?guess hash", WORKER, End.GUESSED),
    Run(500, "hash", WORKER, End.STACK_TRUNCATED),
    Run(200, "serve", HELPER),
]
_TRUNK = " ".join(f"level{n}" for n in range(20))
FAULTS = [
    Run(29_347, f"main:1 {_TRUNK} clear"),
    Run(10_000, f"start {_TRUNK} clear"),
    *(Run(1, f"main:1 touch{n}") for n in range(803)),
]


@cache
def _frame(word: str) -> Frame:
    name, _, line = word.lstrip("~^?").rpartition(":")
    name, line = (name, int(line)) if line.isdigit() else (word.lstrip("~^?"), None)
    kind, method = _KINDS.get(word[0], Kind.CALL), Method.SCAN if word[0] == "?" else Method.CFI
    module, file = _BARE.get(name, "app"), line and "src/app.c"
    return Frame(0, kind, method, name, file=file, line=line, module=module)


def weight(runs: Iterable[Run], holds: Callable[[Run], object] = bool) -> int:
    return sum(run.count for run in runs if holds(run))


def share(runs: list[Run], holds: Callable[[Run], object]) -> str:
    """As the page rounds it."""
    percent = 100 * weight(runs, holds) / weight(runs)
    return "<0.1%" if 0 < percent < 0.05 else f"{percent + 1e-9:.1f}%"


def _stack(sums: Sums, path: str, end: End = End.OUTERMOST) -> int:
    return sums.stacks.add([sums.step[(_frame(word),)] for word in reversed(path.split())], end)


def _sample(thread: Thread, time: int, event: str, period: int, stack: int) -> Sample:
    return Sample(thread.pid, thread.tid, thread.comm, _SECOND + time, None, event, period, stack)


def _sampled(sums: Sums, samples: list[Sample]) -> Profile:
    samples.sort(key=lambda sample: sample.time_ns)
    frames_of = sums.profile("made").frames_of
    return Profile("a-recording-with-a-long-name.data", [samples], sums.stacks, frames_of)


def busy() -> Profile:
    """CYCLES and FAULTS in 10 s. APP runs in the first six, and the others in the last two."""
    sums, samples, times = Sums(), [], random.Random(0)
    for event, runs in ("cycles", CYCLES), ("faults", FAULTS):
        for run in runs:
            stack = _stack(sums, run.path, run.end)
            first, last = (0, 6) if run.thread is APP else (8, 10)
            for _ in range(run.count):
                time = times.randrange(first * _SECOND, last * _SECOND)
                samples.append(_sample(run.thread, time, event, 1, stack))
    return _sampled(sums, samples)


def waiting() -> Profile:
    """APP runs for 2 s. WORKER runs for 0.3 s, waits for 1.3 s, runs for 0.2 s and ends."""
    sums, period = Sums(), _SECOND // 5000
    work, sleep = _stack(sums, "main work"), _stack(sums, "main sleep")
    ticks = {APP: range(10_000), WORKER: [*range(1500), *range(8000, 9000)]}
    samples = [
        _sample(thread, (tick + 1) * period, "cpu-clock", period, work)
        for thread in ticks
        for tick in ticks[thread]
    ]
    samples.append(_sample(WORKER, 8000 * period, OFF_CPU, 6500 * period, sleep))
    profile = _sampled(sums, samples)
    profile.has_waits = True
    return profile


def exact() -> Profile:
    """main is called once. It calls work 12,000 times, which starts with check, inlined."""
    sums = Sums()
    main, work = (sums.step[(_frame(name),)] for name in ("main", "work"))
    entry = sums.step[_frame("~check"), _frame("work")]
    for steps, instructions, calls in [
        ([main], 40_000, 1),
        ([entry, main], 60_000, 12_000),
        ([work, main], 100_000, 0),
    ]:
        sums.add(steps, INSTRUCTIONS, instructions)
        sums.add(steps, CALLS, calls)
    return sums.profile("made", exact=True)
