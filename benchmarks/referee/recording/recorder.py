"""Builds one program, single-steps it under qemu-user and stores the case."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from ..arches import ARCHES
from ..corpus import Case, Corpus, Module, Record, Truth
from ..elf import PF_R, PF_W, PF_X
from .affinity import on_one_core
from .guest import Guest, launch
from .prune import unsolvable, without
from .recipes import Recipe
from .toolchain import build, fingerprint
from .tracer import Tracer

_VISITS = 2


class _Chooser:
    """Picks the visits to keep: the first to a pc, and the next with another stack."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._program = next(iter(guest.modules))
        self._stacks: dict[tuple[int, int, bool], list[Truth]] = {}

    def wants(self, tracer: Tracer, pc: int, signal_frame: int) -> bool:
        """signal_frame tells the layouts of signal frames apart; it is 0 outside handlers."""
        seen = self._stacks.setdefault((pc, signal_frame, tracer.restarting), [])
        if len(seen) == _VISITS or (truth := tracer.shadow.truth(pc)) in seen:
            return False
        seen.append(truth)
        if len(seen) == 1:
            return True
        if self._guest.path_at(pc) in ("", self._program):
            return len(self._guest.modules) > 1
        return not signal_frame


def differences(old: bytes, new: bytes, at: int = 0) -> Iterator[tuple[int, bytes]]:
    """The pieces of new that differ from old, each with its offset."""
    if old == new:
        return
    if len(new) <= 16:
        yield at, new
        return
    half = len(new) // 32 * 16
    yield from differences(old[:half], new[:half], at)
    yield from differences(old[half:], new[half:], at + half)


def _trace(guest: Guest, tracer: Tracer) -> tuple[list[Record], set[int]]:
    """The chosen snapshots, and the numbers of those that have no true stack."""
    chooser = _Chooser(guest)
    memory: dict[int, bytes] = {}
    before = (0,) * len(guest.arch.registers)
    records, steps = [], []
    signal_frames: dict[int, int] = {}
    for pc in tracer.run():
        signal = tracer.shadow.signal
        frame = signal_frames.setdefault(signal.began, len(signal_frames) + 1) if signal else 0
        if not chooser.wants(tracer, pc, frame):
            continue
        guest.cover(pc, PF_R | PF_W | PF_X)  # code that the program has written
        writes = []
        for start, end, *_ in guest.changing:
            now = guest.read(start, end - start)
            changes = differences(memory[start], now) if start in memory else [(0, now)]
            writes += [(start, offset, data.hex()) for offset, data in changes]
            memory[start] = now
        changed = [(n, value) for n, value in enumerate(tracer.registers) if value != before[n]]
        before = tracer.registers
        records.append(Record(changed, writes, tracer.shadow.truth(pc), tracer.shadow.trails()))
        steps.append(tracer.step)
    spans = tracer.shadow.undefined
    return records, {n for n, step in enumerate(steps) if any(step in span for span in spans)}


def record(recipe: Recipe, arch: str, corpus: Corpus) -> Case:
    with tempfile.TemporaryDirectory() as folder:
        sysroot = Path(folder).resolve()
        program = build(recipe, arch, sysroot)
        with on_one_core(), launch(ARCHES[arch], sysroot, program, recipe.cpu) as guest:
            return record_guest(guest, recipe.name, corpus, fingerprint(recipe, arch))


def record_guest(
    guest: Guest, name: str, corpus: Corpus, fingerprint: str, steps: int | None = None
) -> Case:
    tracer = Tracer(guest, steps)
    records, undefined = _trace(guest, tracer)
    modules = [
        Module(path, corpus.add_file(elf.data), bias) for path, (elf, bias) in guest.modules.items()
    ]
    case = Case(
        guest.arch,
        name,
        modules,
        sorted(guest.mappings),
        guest.stack.start,
        guest.auxv,
        records,
        corpus,
        list(tracer.shadow.hops),
        fingerprint,
    )
    case = without(case, undefined)
    case = without(case, unsolvable(case))
    corpus.save(case)
    return case
