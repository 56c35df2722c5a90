"""The stacks that unspool gets wrong, by name, and the lists of those that are known.

A miss is named by the place where the walk went astray: the last frame that was still true. A
list has a line for each function with such places, in columns that tabs divide:

    ROW  CASE  LEVELS  KIND  FUNCTION  PLACES

The place `1c*3` is 0x1c bytes into the function, and three stacks go astray there; `1c` alone is
one stack. Code that has no symbol goes by its file's name.
"""

import fcntl
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import referee
from benchmarks.referee.corpus import PAGE

_FOLDER = Path(__file__).with_name("misses")


class Miss(NamedTuple):
    row: str
    case: str
    level: str
    kind: str  # short, wrong, wrong-scan, missing or invented-tail-call
    function: str
    offset: int

    def __str__(self) -> str:
        place = f"{self.function}+{self.offset:#x}"
        return f"{self.row} {self.case} {self.level}: {self.kind} at {place}"


Misses = Counter[Miss]  # how many stacks go astray at each place


def _miss(tally: referee.Tally, case: referee.Case, kind: str, address: int, is_pc: bool) -> Miss:
    if (module := case.module_at(address)) is None:  # a trampoline, or code that the program wrote
        return Miss(tally.arch, case.name, tally.level, kind, "[anonymous]", address % PAGE)
    name, start = Path(module.path).name, module.bias
    if function := case.symbols(module).at(address - module.bias - (not is_pc)):
        name, start = function.name, module.bias + function.address
    return Miss(tally.arch, case.name, tally.level, kind, name, address - start)


def _misses(tally: referee.Tally) -> Iterator[Miss]:
    for sample, _, verdict in tally.failures:
        is_guess = verdict.outcome == "wrong" and not verdict.confident
        kind = "wrong-scan" if is_guess else verdict.outcome
        last_true = max(verdict.good - 1, 0)
        yield _miss(tally, sample.case, kind, sample.truth.frames[last_true], last_true == 0)
    for sample, frame, _ in tally.inventions:
        is_pc = frame.address == sample.truth.frames[0]
        yield _miss(tally, sample.case, "invented-tail-call", frame.address, is_pc)


def found_in(tallies: Iterable[referee.Tally]) -> Misses:
    return Misses(miss for tally in tallies for miss in _misses(tally))


def _read(suite: str) -> Misses:
    misses = Misses()
    for line in (_FOLDER / f"{suite}.tsv").read_text().splitlines():
        row, case, levels, kind, function, places = line.split("\t")
        for place in places.split():
            offset, _, stacks = place.partition("*")
            for level in levels.split():
                misses[Miss(row, case, level, kind, function, int(offset, 16))] = int(stacks or 1)
    return misses


def known(suite: str, row: str) -> Misses:
    """The suite is one of the referee's, or "sample" for the gate's."""
    return Misses({miss: stacks for miss, stacks in _read(suite).items() if miss.row == row})


def _lines(misses: Misses) -> Iterator[str]:
    """Levels that miss the same places share a line."""
    places, levels = defaultdict(list), defaultdict(list)
    for miss, stacks in sorted(misses.items()):
        places[miss._replace(offset=0)].append(f"{miss.offset:x}" + f"*{stacks}" * (stacks > 1))
    for miss, listed in places.items():
        levels[miss._replace(level=""), " ".join(listed)].append(miss.level)
    for (miss, listed), names in levels.items():
        ordered = " ".join(level for level in referee.LEVELS if level in names)
        yield "\t".join([miss.row, miss.case, ordered, miss.kind, miss.function, listed]) + "\n"


def replace_known(suite: str, row: str, misses: Misses) -> None:
    """Rows take minutes each, so several may be listed at once."""
    path = _FOLDER / f"{suite}.tsv"
    with path.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        whole = _read(suite) - known(suite, row) + misses
        path.write_text("".join(sorted(_lines(whole))))
