"""Profiles for the exports, and the costs that follow from how they are made."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from unspool.frames import End, Frame, Kind, Method
from unspool.outputs.callgrind import callgrind_lines
from unspool.profile.model import Profile
from unspool.profile.summed import Sums
from unspool.profile.weights import weights_by_event

from .command import unspool
from .perfdata import BASIC, CALLCHAIN, IDENTIFIER, IN_KERNEL, KERNEL_MODE, Event, PerfData
from .viewers import Costs


class Row(NamedTuple):
    """A frame is NAME[/MARK][@FILE:LINE], and the marks are those of _KINDS."""

    frames: str | Sequence[str]  # outermost first
    weight: int
    event: str = "cycles"
    tid: int = 7
    comm: str = "app"
    end: End = End.OUTERMOST


_KINDS = {"": Kind.CALL, "i": Kind.INLINE, "t": Kind.TAIL_CALL, "k": Kind.KERNEL}

# As they are recorded, and as they are to be shown.
HOSTILE = {
    "<script>alert(1)</script>": "<script>alert(1)</script>",
    "say \"hi\" 'there' \\": "say \"hi\" 'there' \\",
    "a;b": "a;b",
    "two\nfn=(1) lines\r": r"two\x0afn=(1) lines\x0d",
    "\x1b[31mred\x00": r"\x1b[31mred\x00",
    "bad\\xff": r"bad\xff",
    "(1)": "(1)",
    "# 12 34": "# 12 34",
    "größe": "größe",
    "std::map<int, char>::at(int const&)": "std::map<int, char>::at(int const&)",
}

ROWS = [
    Row("main@m.c:3", 1),
    Row("main@m.c:4 fib@m.c:20 fib@m.c:21 fib@m.c:20 fib@m.c:19", 50),
    Row("main@m.c:4 fib@m.c:19", 7),
    Row("main@m.c:5 even@m.c:30 odd@m.c:40 even@m.c:30 odd@m.c:41 leaf@l.c:2", 300),
    Row("main@m.c:5 odd@m.c:40 even@m.c:31", 20, tid=8, comm="worker"),
    Row("main@m.c:6 sort@m.c:50 swap/i@s.h:5 load/i@s.h:2", 11),
    Row("main@m.c:6 sort@m.c:50 swap/i@s.h:6 sort@m.c:50 swap/i@s.h:5", 13),
    Row("main@m.c:7 hop/t skip/t leaf@l.c:3", 17),
    Row("main@m.c:8 write entry/k vfs_write/k", 19),
    Row("main@m.c:9 eval@e.c:1 eval@e.c:2 eval@e.c:3 eval@e.c:4", 2),
    Row("main@m.c:9 eval@ops.h:1 a eval@ops.h:1 b eval@ops.h:1 c eval@ops.h:2", 900),
    Row("fib@m.c:20 fib@m.c:19", 23, end=End.STACK_TRUNCATED),
    Row("", 29, end=End.NO_STACK),
    Row("main@m.c:4 fib@m.c:20 fib@m.c:19", 5, "page-faults:u"),
    Row("start touch", 1 << 40, "page-faults:u", 8, "worker"),
    *(Row(["main@m.c:10", name], 31 + n) for n, name in enumerate(HOSTILE)),
]


def _frames(row: Row) -> list[Frame]:
    frames = []
    for word in row.frames.split() if isinstance(row.frames, str) else row.frames:
        name, mark, file, line = re.fullmatch(
            r"(?s)(.*?)(?:/([itk]))?(?:@(.*):(\d+))?", word
        ).groups()
        module = "[kernel.kallsyms]" if mark == "k" else "/bin/prog"
        place = file, line and int(line), module, "ab12", 0x400 + int(line or 0)
        frames.append(Frame(0x1000, _KINDS[mark or ""], Method.CFI, name, None, *place))
    return frames


def summed(rows: Iterable[Row], exact: bool = False) -> Profile:
    sums = Sums()
    for row in rows:
        steps = []
        for frame in _frames(row):
            joins = frame.kind in (Kind.INLINE, Kind.TAIL_CALL)
            steps.append((frame, *steps.pop()) if joins else (frame,))
        numbers = [sums.step[step] for step in reversed(steps)]
        sums.add(numbers, row.event, row.weight, row.end, pid=7, tid=row.tid, comm=row.comm)
    return sums.profile("made up", exact)


def as_callgrind(profile: Profile, folder: Path) -> Path:
    """Which is also the way to give the command a summed profile."""
    file = folder / "made.callgrind"
    events = weights_by_event(profile, False) or {"cycles": {}}
    file.write_text("".join(callgrind_lines(profile, events)), "utf-8")
    return file


def costs_of(rows: Iterable[Row], event: str = "cycles", commands: bool = False) -> Costs:
    own, total = Counter(), Counter()
    for row in (row for row in rows if row.event == event):
        names = [row.comm] * commands + ["[stack-truncated]"] * (row.end is End.STACK_TRUNCATED)
        names += [HOSTILE.get(frame.function, frame.function) for frame in _frames(row)]
        own.update(dict.fromkeys(names[-1:], row.weight))
        total.update(dict.fromkeys(names, row.weight))
    return {name: (own[name], cost) for name, cost in total.items()}


def reported(*arguments: object) -> Costs:
    """By unspool's folded stacks, with no commands."""
    lines = unspool("report", "--format", "folded", *arguments).out.splitlines()
    pairs = (line.rpartition(" ")[::2] for line in lines)
    return costs_of(Row(path.split(";")[1:], int(count)) for path, count in pairs)


def export(folder: Path, name: str, *arguments: object) -> Path:
    unspool("report", *arguments, "-o", folder / name)
    return folder / name


def timed_recording(folder: Path) -> tuple[object, ...]:
    """The arguments that read it. Sample n comes 2n ms after the first.

    Every third is a page fault in `fault`. The others are clock ticks of 0.5 ms, of which the even
    are thread 100's in `first`, and the odd thread 101's in a function with invalid UTF-8.
    """
    base = 0xFFFF_FFFF_8100_0000
    names = b"entry", b"fault", b"first", b"bad\xff"
    listing = b"".join(b"%x T %b\n" % (base + 16 * n, name) for n, name in enumerate(names))
    (folder / "kallsyms").write_bytes(listing)
    fields = BASIC | CALLCHAIN | IDENTIFIER
    events = Event(fields=fields, period=500_000), Event("page-faults", fields, id=2, config=2)
    recording = PerfData("x86_64", *events)
    recording.comm("app")
    recording.fork(100, 101)
    recording.comm(b"w\xfe\n<b>", tid=101)
    for n in range(30):
        pc = base + 4 + 16 * (1 if n % 3 == 0 else 2 + n % 2)
        recording.sample(
            pc,
            chain=[IN_KERNEL, pc, base + 4],
            mode=KERNEL_MODE,
            event=n % 3 == 0,
            tid=100 + (n % 2 if n % 3 else 0),
            time=10**9 + 2_000_000 * n,
        )
    return recording.write(folder), "--kallsyms", folder / "kallsyms"
