"""Where the instructions and the functions of a range of code lie."""

from typing import NamedTuple

from unspool.analysis.draft import Run
from unspool.analysis.sweep import Sweep
from unspool.analysis.whole import Swept
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import at_entry


class Part(NamedTuple):
    """A function, or a piece of one that lies apart from the rest."""

    pointer: int
    end: int
    is_entry: bool


def runs_in(binary: AnalysedBinary, swept: Swept) -> list[Run]:
    start, _, sweep = swept
    if not sweep:
        return []
    mask = binary.arch.code_mask
    runs = sweep.draft.runs(mask)
    if runs and runs[0].pointer < start:
        inside = (run for run in runs if run.end > start)
        runs = [r._replace(pointer=max(r.pointer, start | r.pointer & ~mask)) for r in inside]
    if binary.arch.isa.landing:
        return [_with_landing(binary, sweep, start, run) for run in runs]
    return runs


def _with_landing(binary: AnalysedBinary, sweep: Sweep, lowest: int, run: Run) -> Run:
    """A sweep passes over the `endbr64` that opens a function as if it were padding."""
    landing = binary.arch.isa.landing
    start = run.pointer - len(landing)
    if start < lowest or binary.read(start, len(landing)) != landing:
        return run
    return run._replace(pointer=start) if sweep.draft.next_gap(start) == start else run


def parts_in(binary: AnalysedBinary, swept: Swept, runs: list[Run]) -> list[Part]:
    """No part starts within a function whose bounds the file states."""
    mask, sweep = binary.arch.code_mask, swept.sweep
    if span := binary.starts.stated(swept.start):
        first = runs[0].pointer if runs else span.start | bool(span.thumb)
        whole = Part(span.start | first & ~mask, span.end, _is_entry(binary, sweep, first))
        return [whole] if span.start == swept.start else []
    parts, function = list[Part](), None
    for run in runs:
        if run.function == function:
            parts[-1] = Part(parts[-1].pointer, run.end, parts[-1].is_entry)
        else:
            is_first = 0 <= run.function - (run.pointer & mask) <= len(binary.arch.isa.landing)
            is_entry = is_first and _is_entry(binary, sweep, run.pointer)
            parts.append(Part(run.pointer, run.end, is_entry))
        function = run.function
    return parts


def _is_entry(binary: AnalysedBinary, sweep: Sweep | None, pointer: int) -> bool:
    past_landing = pointer + len(binary.arch.isa.landing)
    row = sweep and (sweep.draft.row(pointer) or sweep.draft.row(past_landing))
    if not row or not row.rules or not row.rules[0].return_address:
        return True
    return row.rules[0].cfa == at_entry(binary.arch).cfa
