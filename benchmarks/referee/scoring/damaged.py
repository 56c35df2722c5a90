"""Scores what unspool says when it cannot know: a smashed stack, or a missing library."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..corpus import Case
from ..inputs.damage import MISSING_FILES, Damage, Damaged, write_damaged
from ..inputs.files import write_perf_data
from ..inputs.levels import write_sysroot
from ..inputs.samples import Sample, choose
from .product import Ended, Product
from .report import describe, spread

FAULTS = ("invented", "falsely_whole")
KEYS = ("recovered", "program_recovered", *FAULTS)
HEADING = (
    "arch      level    damage    samples  recovered%  of the program%  invented%  falsely whole%"
)


class Miss(NamedTuple):
    damaged: Damaged
    answer: Ended
    faults: list[str]


@dataclass
class DamageTally:
    """Counts are by "samples" and KEYS."""

    arch: str
    level: str
    damage: Damage
    counts: Counter[str] = field(default_factory=Counter)
    misses: list[Miss] = field(default_factory=list)

    def share(self, key: str) -> float:
        return self.counts[key] / self.counts["samples"]

    def add(self, damaged: Damaged, answer: Ended, beyond_main: set[int]) -> None:
        case, intact = damaged.sample.case, damaged.intact
        found = [frame.address for frame in answer.frames]
        if intact[-1] in found:
            del found[found.index(intact[-1]) + 1 :]

        def of_program(addresses: list[int]) -> list[int]:
            return [at for at in addresses if case.module_at(at) == case.modules[0]]

        holds = {
            "recovered": found == intact,
            "program_recovered": of_program(found) == of_program(intact),
            "invented": not set(found) <= {*intact, *beyond_main},
            # Even one that is recovered lacks the frame whose address was overwritten.
            "falsely_whole": answer.end == "outermost" and found != damaged.sample.truth.frames,
        }
        self.counts.update(["samples", *(key for key in KEYS if holds[key])])
        faults = [fault for fault in FAULTS if holds[fault]]
        if faults or not holds["program_recovered"]:
            self.misses.append(Miss(damaged, answer, faults))


def _beyond_main(product: Product, samples: list[Sample], sysroot: Path, path: Path) -> set[int]:
    """The truth ends at main, so the frames above it come from a run with no damage."""
    one_each = list({sample.pid: sample for sample in samples}.values())
    write_perf_data(one_each, path)
    answers = product.ended(sysroot, path)
    return {
        frame.address
        for sample in one_each
        if sample.time_ns in answers
        for frame in answers[sample.time_ns].frames[len(sample.truth.frames) :]
    }


def damage_tallies(
    cases: list[Case],
    product: Product,
    levels: Sequence[str],
    damages: Sequence[Damage],
    count: int | None = None,
    seed: int = 0,
) -> Iterator[DamageTally]:
    """Scores cases of one row. A damage that no sample can take has no tally."""
    samples = choose(cases, "perf", count, seed)
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root)
        written = {each: list(write_damaged(samples, each, folder / each)) for each in damages}
        for level in levels:
            sysroot = folder / level
            write_sysroot(cases, level, sysroot)
            beyond_main = _beyond_main(product, samples, sysroot, folder / "whole")
            for damage in sorted(filter(written.get, damages), key="missing".__eq__):
                if damage == "missing":
                    for library in sysroot.rglob(MISSING_FILES):
                        library.unlink()
                tally = DamageTally(cases[0].arch.name, level, damage)
                answers = product.ended(sysroot, folder / damage)
                for damaged in written[damage]:
                    answer = answers.get(damaged.sample.time_ns, Ended([], ""))
                    tally.add(damaged, answer, beyond_main)
                yield tally


def _miss_lines(miss: Miss) -> Iterator[str]:
    sample, _, intact = miss.damaged
    found = {frame.address for frame in miss.answer.frames}
    yield f"  {', '.join(miss.faults) or 'short'}: {sample.label}, ends {miss.answer.end}"
    for n, address in enumerate(sample.truth.frames):
        fate = "" if address in found else " MISSING" if address in intact else " (overwritten)"
        yield f"    true {describe(sample.case, address, n > 0)}{fate}"
    for n, frame in enumerate(miss.answer.frames):
        if frame.address not in intact:
            yield f"    #{n:<3} {describe(sample.case, frame.address, n > 0)} [{frame.method}]"


def as_text(tally: DamageTally, misses: int = 0) -> str:
    """The tally's line of the table, then up to so many misses, those with a fault first."""
    row = f"{tally.arch:10}{tally.level:9}{tally.damage:9}{tally.counts['samples']:8}"
    widths = dict(zip(KEYS, (12, 17, 11, 16), strict=True))
    row += "".join(f"{100 * tally.share(key):{widths[key]}.2f}" for key in KEYS)
    worst = [miss for miss in tally.misses if "falsely_whole" in miss.faults]
    shown = spread(worst, misses // 2) + spread(tally.misses, misses - min(len(worst), misses // 2))
    return "\n".join([row, *(line for miss in shown for line in _miss_lines(miss))])
