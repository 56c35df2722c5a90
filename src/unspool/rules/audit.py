"""Compares a binary's unwind tables with its code, function by function."""

from collections.abc import Iterator
from contextlib import ExitStack
from enum import StrEnum
from itertools import cycle
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.comparison import Comparison, Disagreement, Tally
from unspool.analysis.sweep import LONGEST_SPAN, Sweep
from unspool.forking import in_fork
from unspool.frames import Method
from unspool.rule import Place, Rule
from unspool.rules.signal import trampoline_rule
from unspool.table.cfi import Cfi
from unspool.table.exidx import Exidx

_LONGEST_PADDING = 64  # bytes
_SHARE, _WORTH_A_FORK = 1 << 14, 1 << 17  # bytes of code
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


class _Audited(NamedTuple):
    """One span."""

    findings: list[Finding]
    end: int


class Audit:
    def __init__(self, analysis: Analysis, cfi: Cfi, exidx: Exidx) -> None:
        self._binary, self._arch = analysis.binary, analysis.binary.arch
        self._analysis, self._cfi, self._exidx = analysis, cfi, exidx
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
        """Every function, by address. This process and its forks take shares of the code in turn.

        A span can grow past its end, so a fork may begin a share where no span does. Until the two
        are in step this process does the work, so the result is the same on any number of cores.
        """
        areas = self._analysis.starts.areas
        shares = [
            range(at, min(at + _SHARE, end))
            for start, end in areas
            for at in range(start, end, _SHARE)
        ]
        count = max(min(cores, sum(map(len, shares)) // _WORTH_A_FORK), 1)
        with ExitStack() as forks:
            results: list[Iterator[dict[int, _Audited]]] = [iter(())]
            for n in range(1, count):
                results.append(forks.enter_context(in_fork(map(self._all_in, shares[n::count]))))
            address, area_starts = 0, dict(areas)
            for share, coming in zip(shares, cycle(results)):
                ready = next(coming, {})
                address = share.start if share.start in area_starts else address
                while address < share.stop:
                    audited = ready.get(address) or self._span_at(address)
                    yield from audited.findings
                    address = audited.end

    def _all_in(self, share: range) -> dict[int, _Audited]:
        """The spans that start in it, by address."""
        found, first = {}, next(self._analysis.starts.spans_before(share.start))
        address = share.start if first.start == share.start else first.end
        while address < share.stop:
            found[address] = audited = self._span_at(address)
            address = audited.end
        return found

    def _span_at(self, address: int) -> _Audited:
        """From `address` on."""
        span = next(self._analysis.starts.spans_before(address))
        if address >= span.start + LONGEST_SPAN:
            # No sweep comes so far. If the span's size is false, other functions lie within it.
            next_symbol = self._binary.symbols.bounds_at(address).stop
            return _Audited([], max(min(span.end, next_symbol), address + 1))
        sweep = self._analysis.swept(span)
        tallies: dict[int, Tally] = {}
        for found, (callers, sure) in sweep.pieces:
            if callers:
                self._comparison.add(tallies, sweep.draft, found, callers[0], sure, address)
        findings = [_finding(start, tallies[start]) for start in sorted(tallies)]
        return _Audited(findings, max(self._past_padding(sweep), address + 1))

    def _past_padding(self, sweep: Sweep) -> int:
        """Its end; or the next stated function, if only padding lies between: a sweep less."""
        analysis, end = self._analysis, sweep.draft.end
        address = end
        while address - end <= _LONGEST_PADDING and not analysis.modes.has_two:
            if analysis.starts.stated(address):
                return address
            if not (size := sweep.machine.padding(address)):
                break
            address += size
        return end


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
