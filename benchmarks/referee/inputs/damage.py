"""Takes a part of the evidence away from samples whose true stack is known."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ..corpus import Snapshot
from .files import stack_of
from .perfdata import PerfWriter
from .samples import Sample, replay

Damage = Literal["smashed", "overrun", "zeroed", "missing"]
DAMAGES: tuple[Damage, ...] = ("smashed", "overrun", "zeroed", "missing")
MISSING_FILES = "libc.so*"

_OVERRUN_WORDS = 4  # below the return address, where most functions save their registers


class Damaged(NamedTuple):
    sample: Sample
    stack: bytes
    intact: list[int]  # the true frames of which evidence is left


def _overwritten(sample: Sample, stack: bytes, damage: Damage) -> Damaged | None:
    """Spoils the return address of a frame that has at least two others above it and below it.

    None unless the stack holds that address just once, as a copy could stand in for it.
    """
    arch, frames = sample.case.arch, sample.truth.frames
    if len(frames) < 5:
        return None
    lost = random.Random(sample.label).choice(frames[2:-2])
    offsets = range(0, len(stack), arch.word)
    words = [int.from_bytes(stack[at : at + arch.word], arch.order) for at in offsets]
    pointers = [word & arch.code_mask for word in words]
    if pointers.count(lost) != 1 or frames.count(lost) != 1:
        return None
    last = pointers.index(lost)
    first = max(last - _OVERRUN_WORDS, 0) if damage == "overrun" else last
    filling = (b"\0" if damage == "zeroed" else b"A") * arch.word * (last + 1 - first)
    spoiled = stack[: first * arch.word] + filling + stack[(last + 1) * arch.word :]
    if any(pointer in frames for pointer in pointers[first:last]):
        return None
    return Damaged(sample, spoiled, [frame for frame in frames if frame != lost])


def _damaged(sample: Sample, snapshot: Snapshot, damage: Damage) -> Damaged | None:
    stack, (frames, trampolines) = stack_of(sample.case, snapshot), sample.truth
    if trampolines:  # whose own frames an answer may hold or not
        return None
    if damage != "missing":
        return _overwritten(sample, stack, damage)
    modules = filter(None, map(sample.case.module_at, frames))
    passes_through = any(Path(module.path).match(MISSING_FILES) for module in modules)
    return Damaged(sample, stack, frames) if passes_through else None


def write_damaged(samples: list[Sample], damage: Damage, path: Path) -> Iterator[Damaged]:
    """Writes a perf.data of the samples that can take this damage, and yields each."""
    with path.open("wb") as file:
        writer, pid = PerfWriter(file, samples[0].case.arch), 0
        for sample, snapshot in replay(samples):
            if damaged := _damaged(sample, snapshot, damage):
                case = sample.case
                if sample.pid != pid:
                    pid = sample.pid
                    writer.add_process(pid, pid * 10**9, case.name, case.mappings, case.stack)
                writer.add_sample(pid, sample.time_ns, snapshot.registers, damaged.stack)
                yield damaged
        writer.finish()
