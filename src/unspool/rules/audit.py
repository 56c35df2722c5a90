"""Compares a binary's unwind tables with its code, function by function."""

from collections.abc import Iterator
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.comparison import Comparison, Disagreement, Tally
from unspool.analysis.whole import Swept, WholeBinary
from unspool.binary.go import GoTable
from unspool.frames import Method
from unspool.rule import Place, Rule
from unspool.rules.signal import trampoline_rule
from unspool.table.cfi import Cfi
from unspool.table.exidx import Exidx

_BEST_FIRST = Method.CFI, Method.SIGNAL, Method.EXIDX


class Verdict(StrEnum):
    GOOD = "good"
    CALLS_ONLY = "calls-only"
    NO_TABLES = "no-tables"
    WRONG = "wrong-tables"
    GUESS = "guess"


class Finding(NamedTuple):
    start: int
    method: Method  # at its calls, or everywhere in a function that makes none
    verdict: Verdict
    instructions: int
    unsolved: int  # instructions for which neither the tables nor the code give a Rule
    disagreements: list[Disagreement]


class Audit:
    def __init__(self, analysis: Analysis, cfi: Cfi, exidx: Exidx, go: GoTable) -> None:
        self._binary, self._arch = analysis.binary, analysis.binary.arch
        self._analysis, self._cfi, self._exidx, self._go = analysis, cfi, exidx, go
        self._comparison = Comparison(cfi.table_at, exidx.table_at)

    def rules_at(self, address: int) -> dict[Method, Rule | None]:
        """What each method says of a frame that was interrupted there."""
        place = Place(address, interrupted=True)
        return {
            Method.SIGNAL: trampoline_rule(self._arch, self._binary.read, place),
            Method.CFI: self._cfi.rule(address),
            Method.EXIDX: self._exidx.rule(address),
            Method.CODE: next(self._analysis.rules(place), None),
        }

    def findings(self, cores: int = 1) -> Iterator[Finding]:
        """Every function, by address."""
        return chain.from_iterable(WholeBinary(self._analysis, self._findings_in).results(cores))

    def faults_in(self, swept: Swept) -> list[int]:
        """The addresses of the instructions at which a table is wrong, in order."""
        return sorted([at for tally in self._tallies(swept).values() for at in tally.disagreements])

    def _findings_in(self, swept: Swept) -> list[Finding]:
        tallies = self._tallies(swept)
        return [_finding(start, tallies[start]) for start in sorted(tallies)]

    def _tallies(self, swept: Swept) -> dict[int, Tally]:
        """By the start of each function."""
        if not (sweep := swept.sweep):
            return {}
        tallies: dict[int, Tally] = {}
        keeps_registers = not self._go.at(swept.start)  # Go's functions save none for their callers
        for found, (callers, sure) in sweep.pieces:
            if callers:
                self._comparison.add(
                    tallies, sweep.draft, found, callers[0], sure, swept.start, keeps_registers
                )
        return tallies


def _finding(start: int, tally: Tally) -> Finding:
    found = sorted(tally.disagreements.values())
    method = next(filter(tally.methods.__contains__, _BEST_FIRST), Method.CODE)
    if tally.unsolved:
        verdict = Verdict.GUESS
    elif found and any(each.at_call for each in found):
        verdict = Verdict.WRONG
    elif found or method is Method.EXIDX:
        verdict = Verdict.CALLS_ONLY
    else:
        verdict = Verdict.NO_TABLES if method is Method.CODE else Verdict.GOOD
    return Finding(start, method, verdict, tally.instructions, tally.unsolved, found)
