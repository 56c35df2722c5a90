"""Compares a binary's unwind tables with its code, function by function."""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.caller import caller_by
from unspool.analysis.region import Region
from unspool.analysis.state import Machine, Value, is_loaded
from unspool.analysis.sweep import Visit
from unspool.arch.instruction import Flow
from unspool.frames import Method
from unspool.rule import Place, Rule, at_entry
from unspool.rules.signal import trampoline_rule
from unspool.table.cfi import Cfi
from unspool.table.exidx import Exidx


class Verdict(StrEnum):
    GOOD = "good"
    CALLS_ONLY = "calls-only"
    NO_TABLES = "no-tables"
    WRONG = "wrong-tables"
    GUESS = "guess"


class Disagreement(NamedTuple):
    address: int
    at_call: bool
    about: str  # "cfa" or "return-address"
    table: Rule
    code: Rule


class Finding(NamedTuple):
    start: int
    method: Method  # at its calls, or everywhere in a function that makes none
    verdict: Verdict
    instructions: int
    unsolved: int  # instructions for which neither the tables nor the code give a Rule
    disagreements: list[Disagreement]


class Audit:
    def __init__(self, analysis: Analysis, cfi: Cfi, exidx: Exidx) -> None:
        self._binary, self._arch = analysis.binary, analysis.binary.arch
        self._analysis, self._cfi, self._exidx = analysis, cfi, exidx

    def rules_at(self, address: int) -> dict[Method, Rule | None]:
        """What each method says of a frame that was interrupted there."""
        place = Place(address, interrupted=True)
        return {
            Method.SIGNAL: trampoline_rule(self._arch, self._binary.read, place),
            Method.CFI: self._cfi.rule(address),
            Method.EXIDX: self._exidx.rule(address),
            Method.CODE: next(self._analysis.rules(place), None),
        }

    def findings(self) -> Iterator[Finding]:
        """Every function, by address."""
        starts, analysis = self._analysis.starts, self._analysis
        for address, end in starts.areas:
            while address < end:
                span, visits = next(starts.spans_before(address)), list[Visit]()
                region = analysis.sweep(span, observe=visits.append).run()
                functions = defaultdict[int, list[Visit]](list)
                for visit in visits:
                    if visit.pointer >= address:
                        functions[region.points[visit.pointer].function].append(visit)
                for start in sorted(functions):
                    yield self._finding(region, start, functions[start])
                address = max(region.end, address + 1)

    def _finding(self, region: Region, start: int, visits: list[Visit]) -> Finding:
        cfi, exidx, mask = self._cfi, self._exidx, self._arch.code_mask
        methods, unsolved, disagreements = set[Method](), set[int](), dict[int, Disagreement]()
        for visit in visits:
            address, at_call = visit.pointer & mask, visit.instruction.flow is Flow.CALL
            table = cfi.rule(address) or (exidx.rule(address) if at_call else None)
            code = region.points[visit.pointer].rules
            if table:
                methods.add(table.method)
            elif not code:
                unsolved.add(address)
            if table and code and visit.sure and (about := self._difference(table, visit)):
                disagreements[address] = Disagreement(address, at_call, about, table, code[0])

        found = sorted(disagreements.values())
        method = next(
            (m for m in (Method.CFI, Method.SIGNAL, Method.EXIDX) if m in methods), Method.CODE
        )
        if unsolved:
            verdict = Verdict.GUESS
        elif any(each.at_call for each in found):
            verdict = Verdict.WRONG
        elif found or method is Method.EXIDX:
            verdict = Verdict.CALLS_ONLY
        else:
            verdict = Verdict.NO_TABLES if method is Method.CODE else Verdict.GOOD
        return Finding(
            start, method, verdict, len({v.pointer for v in visits}), len(unsolved), found
        )

    def _difference(self, table: Rule, visit: Visit) -> str | None:
        """Runs the table's Rule on the abstract state. Two Rules may differ and both be right."""
        if table.return_address is None or table.signal:
            return None
        machine, real = Machine(self._binary), visit.caller
        stated = caller_by(machine, table, visit.state)
        if not stated.sp or not real.sp or stated.sp[0] != real.sp[0]:
            return None  # it rests on something that the interpreter does not follow
        if stated.sp != real.sp:
            return "cfa"
        if stated.return_address == real.return_address or table.return_address.expression:
            return None
        from_entry = real.agrees(caller_by(machine, at_entry(self._arch), machine.start))
        return "return-address" if from_entry or not _untouched(stated.return_address) else None


def _untouched(value: Value) -> bool:
    """Whether a block found it so, and it may be a second copy of the return address."""
    return value is not None and not value[1] and (is_loaded(value) or value[0] > 0)
