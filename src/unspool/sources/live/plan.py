"""What `record` asks of the kernel."""

import re
import sys
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from unspool.arch import ARCHES, Arch
from unspool.errors import UnspoolError
from unspool.profile.model import OFF_CPU
from unspool.sources.perf.encoding import RAW_EVENT, SOFTWARE, Field, Flag, event_attr
from unspool.sources.perf.events import COUNTERS, FORMAT_ID, FORMAT_LOST

PREFIX = "<" if sys.byteorder == "little" else ">"
# Every record ends in these.
ID_FIELDS = Field.IDENTIFIER | Field.TID | Field.TIME | Field.CPU
_COPYING = Field.IP | Field.CALLCHAIN | Field.REGS_USER | Field.STACK_USER
ALIASES = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}


# A command, a running process or a set of them, or None for every process.
Sampled = Sequence[str] | int | Set[int] | None


def pids_of(target: Sampled) -> list[int]:
    """Empty unless it is running processes."""
    if isinstance(target, int):
        return [target]
    return sorted(target) if isinstance(target, Set) else []


def name_of(target: Sampled) -> str:
    if pids := pids_of(target):
        return f"{'processes' if len(pids) > 1 else 'process'} {', '.join(map(str, pids))}"
    return target[0] if target and isinstance(target, Sequence) else "all processes"


class Counter(NamedTuple):
    """What is counted, and in which mode."""

    name: str
    code: tuple[int, int]  # type and config
    modes: str  # "u", "k", both, or nothing for as many as are allowed

    @classmethod
    def named(cls, name: str) -> "Counter":
        """Raises ValueError."""
        stem, _, modes = name.partition(":")
        code = COUNTERS.get(ALIASES.get(stem, stem))
        if raw := re.fullmatch("r([0-9a-fA-F]{1,16})", stem):
            code = RAW_EVENT, int(raw[1], 16)
        if not code or set(modes) - set("uk"):
            raise ValueError(name)
        return cls(name, code, modes)


@dataclass(frozen=True)
class Sampling:
    """What the user wants sampled."""

    counters: tuple[Counter, ...]
    frequency: int
    stack_size: int
    off_cpu: bool
    seconds: float | None
    raw: bool = False
    user_chains: bool = True  # the kernel's, by frame pointers


class Abilities(NamedTuple):
    """What this kernel grants, as found by asking it."""

    registers: int
    kernel: bool  # samples in it
    counts_losses: bool = True  # Linux 6.0
    build_ids: bool = True  # Linux 5.12


def kernel_arch(machine: str, prefix: str = PREFIX) -> Arch:
    """The kernel numbers the registers, whatever the process is. `machine` is uname's."""
    found = [
        a
        for a in ARCHES.values()
        if a.prefix == prefix and re.fullmatch(a.platform.kernels, machine)
    ]
    if not found:
        raise UnspoolError(machine, "unspool does not know this machine", "see README.md")
    return max(found, key=lambda arch: arch.word)


def attributes(
    sampling: Sampling, granted: Abilities, flags: set[Flag], watermark: int = 0
) -> dict[str, bytes]:
    """By event. The last, which has rings of its own, only follows mappings and tasks."""
    flags = flags | {Flag.DISABLED, Flag.SAMPLE_ID_ALL, Flag.USE_CLOCKID, Flag.WATERMARK}
    if not sampling.user_chains:
        flags.add(Flag.EXCLUDE_CALLCHAIN_USER)

    def attr(code: tuple[int, int], rate: int, more: set[Flag], copies: bool = True) -> bytes:
        period = Field.PERIOD if Flag.FREQUENCY in more else 0
        return event_attr(
            PREFIX,
            code,
            rate,
            ID_FIELDS | period | (_COPYING if copies else Field.IP),
            flags | more,
            read_format=FORMAT_ID | FORMAT_LOST * granted.counts_losses,
            watermark=watermark if copies else 1,
            registers=granted.registers * copies,
            stack_size=sampling.stack_size * copies,
            clock=time.CLOCK_MONOTONIC,  # as jitdump's times are
        )

    # Newer kernels refuse an ordinary user the kernel's chain, even where it would be empty.
    user_only = {Flag.EXCLUDE_KERNEL, Flag.EXCLUDE_HV, Flag.EXCLUDE_CALLCHAIN_KERNEL}
    modes = {"u": user_only, "k": {Flag.EXCLUDE_USER}, "": set() if granted.kernel else user_only}
    events = {}
    for counter in sampling.counters:
        chosen = {Flag.FREQUENCY, *modes.get(counter.modes, ())}
        if counter.code[0] == SOFTWARE:  # many a processor's counters cannot leave it out
            chosen.add(Flag.EXCLUDE_IDLE)
        events[counter.name] = attr(counter.code, sampling.frequency, chosen)
    if sampling.off_cpu:
        events[OFF_CPU] = attr(COUNTERS["context-switches"], 1, {Flag.CONTEXT_SWITCH})
    tracking = {Flag.MMAP, Flag.MMAP2, Flag.COMM, Flag.COMM_EXEC, Flag.TASK, *user_only}
    tracking |= {Flag.BUILD_ID} if granted.build_ids else set()
    tracking |= {Flag.MMAP_DATA} if sampling.raw else set()  # perf reads the tables through them
    return events | {"dummy": attr(COUNTERS["dummy"], 1, tracking, copies=False)}
