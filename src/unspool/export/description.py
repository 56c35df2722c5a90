"""Decides what to say of each address: what the compiler said, what the code shows, or nothing.

The compiler's table stands unless `check` faults it. Then it is overruled only where it is wrong.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

from unspool.analysis.draft import Run
from unspool.analysis.whole import Swept
from unspool.export.rows import Described, RowMemo, Rows
from unspool.export.trampolines import trampolines
from unspool.frames import Method
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Rule, at_entry, outermost
from unspool.rules.candidates import is_doubtful
from unspool.table.form import Certainty, Row, Table

_TAIL = 64  # bytes of padding and data after a function that its table may take in


class Part(NamedTuple):
    """A function, or a piece of one that lies apart from the rest."""

    pointer: int
    end: int
    is_entry: bool


class Coverage(NamedTuple):
    """In bytes of instructions. Padding and data do not count."""

    kept: int = 0  # that the compiler's tables describe rightly
    new: int = 0
    holes: int = 0

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*parts, strict=True)))


class Description(NamedTuple):
    """Of one range of code."""

    parts: list[Part]
    runs: list[Run]
    kept: list[Table]  # each is a whole FDE
    new: list[Described]
    coverage: Coverage


class Describer:
    """`can_say` tells which Rules the format has words for."""

    def __init__(self, binary: AnalysedBinary, can_say: Callable[[Rule], bool]) -> None:
        self.binary, self.can_say = binary, can_say
        self.trampolines = trampolines(binary)
        self.entry_code = binary.entry_code.ranges
        self.outermost = outermost(binary.arch, Method.CODE)
        self.frameless = at_entry(binary.arch).cfa
        self.choices, self.sound = RowMemo(self._choose), RowMemo(self._sound_rule)

    def describe(self, swept: Swept) -> Description:
        return _Range(self, swept).description()

    def _choose(self, row: Row) -> Rule | None:
        """None if the analysis is unsure."""
        if not row.rules:
            return None
        rule = row.rules[0]
        if row.certainty is Certainty.INFERRED:
            # Our own walk tries each frame that code may have inherited, and last that of an entry.
            # With one to inherit, the first is nearly always right. With two it is a toss-up.
            sizes = {each.cfa.offset for each in row.rules if each.cfa.base == rule.cfa.base}
            if len(sizes) > 2:
                return None
        elif rule.cfa.base != self.binary.arch.sp:
            # Once an epilogue has dropped the frame, the frame pointer is about to go.
            rule = next((each for each in row.rules if each.cfa == self.frameless), rule)
        return rule if self.can_say(rule) else None

    def _sound_rule(self, stated: Row) -> Rule | None:
        """None if it has a fault that `check` cannot see, or cannot be passed on."""
        if not stated.rules or not self.can_say(stated.rules[0]):
            return None
        if stated.certainty is not Certainty.EXACT:  # that alone is for `check` to judge
            stated = Row(stated.rules, Certainty.EXACT)
        return None if is_doubtful(self.binary.arch, stated, interrupted=True) else stated.rules[0]


class _Range:
    def __init__(self, shared: Describer, swept: Swept) -> None:
        self._shared, self._binary, self._swept = shared, shared.binary, swept
        self._arch, self._mask = shared.binary.arch, shared.binary.arch.code_mask
        self._start, self._end = swept.start, swept.end
        self._rows = Rows(swept.start, swept.end)

    def description(self) -> Description:
        stated, parts = list(self._stated()), self._parts()
        size = sum(run.end - (run.pointer & self._mask) for run in self._runs) + self._unread()
        kept = [table for table in stated if self._can_keep(table)]
        kept_size = sum(self._code_in(table.start, table.end) for table in kept)
        if kept_size == size:
            return Description(parts, self._runs, kept, [], Coverage(kept=size))
        self._read_code()
        for table in stated:
            self._take(table)
        for start, end in self._shared.entry_code:
            self._rows.put(start, end, self._shared.outermost)
        for trampoline in self._shared.trampolines:
            self._rows.put(trampoline.starts[0], trampoline.end, None)
        holes = self._holes()
        for table in kept:
            self._rows.put(table.start, table.end, None)
        new = [each for cut in self._cuts(parts, stated) for each in self._rows.between(*cut)]
        coverage = Coverage(kept_size, size - kept_size - holes, holes)
        return Description(parts, self._runs, kept, new, coverage)

    # ---- The code ----

    @cached_property
    def _runs(self) -> list[Run]:
        sweep, mask = self._swept.sweep, self._mask
        runs = sweep.draft.runs(mask) if sweep else []
        if runs and runs[0].pointer < self._start:
            runs = [
                run._replace(pointer=max(run.pointer, self._start | run.pointer & ~mask))
                for run in runs
                if run.end > self._start
            ]
        return [self._with_landing(run) for run in runs] if self._arch.isa.landing else runs

    def _with_landing(self, run: Run) -> Run:
        """A sweep passes over the `endbr64` that opens a function as if it were padding."""
        landing, sweep = self._arch.isa.landing, self._swept.sweep
        start = run.pointer - len(landing)
        if start < self._start or not sweep or sweep.draft.next_gap(start) != start:
            return run
        if self._binary.read(start, len(landing)) != landing:
            return run
        return Run(start, run.end, start if run.function == run.pointer else run.function)

    def _unread(self) -> int:
        """The bytes that a sweep has left because of a limit. Any of them may be code."""
        sweep = self._swept.sweep
        if sweep and not sweep.was_cut_short():
            return 0
        read = sum(run.end - (run.pointer & self._mask) for run in self._runs)
        return max(self._end - self._start - read, 0)

    def _code_in(self, start: int, end: int) -> int:
        if self._unread():
            return max(min(end, self._end) - max(start, self._start), 0)
        runs = self._runs
        first, size = bisect_right(runs, start, key=lambda run: run.end), 0
        for run in runs[first : bisect_left(runs, end, key=lambda run: run.pointer)]:
            size += min(run.end, end) - max(run.pointer & self._mask, start)
        return size

    def _holes(self) -> int:
        holes = sum(self._code_in(hole.start, hole.stop) for hole in self._rows.holes())
        crossed = (self._code_in(each.starts[0], each.end) for each in self._shared.trampolines)
        return holes - sum(crossed)

    def _parts(self) -> list[Part]:
        if (span := self._binary.starts.stated(self._start)) and span.start == self._start:
            first = self._runs[0].pointer if self._runs else span.start | bool(span.thumb)
            return [Part(span.start | first & ~self._mask, span.end, self._is_entry(first))]
        parts, function = list[Part](), None
        for run in () if span else self._runs:
            if run.function == function:
                parts[-1] = parts[-1]._replace(end=run.end)
            else:
                is_first = run.function == run.pointer & self._mask
                parts.append(Part(run.pointer, run.end, is_first and self._is_entry(run.pointer)))
            function = run.function
        return parts

    def _is_entry(self, pointer: int) -> bool:
        sweep = self._swept.sweep
        row = sweep and (
            sweep.draft.row(pointer) or sweep.draft.row(pointer + len(self._arch.isa.landing))
        )
        if not row or not row.rules or not row.rules[0].return_address:
            return True
        return row.rules[0].cfa == self._shared.frameless

    @cached_property
    def _code(self) -> Table | None:
        return self._swept.sweep.table() if self._swept.sweep else None

    def _read_code(self) -> None:
        code, rows, runs, mask = self._code, self._rows, self._runs, self._mask
        if not code or not code.reading or not code.starts or not runs:
            return
        starts = [at & mask for at in code.starts] if self._arch.isa.marked_modes else code.starts
        rows.put_all(starts, self._shared.choices.of_all(code.rows), runs[-1].end + _TAIL)
        if landing := len(self._arch.isa.landing):
            for run in runs:
                if not code.at(run.pointer):
                    rows.put(run.pointer, run.pointer + landing, rows.at(run.pointer + landing))
        if self._unread():
            for before, after in pairwise([*runs, Run(self._end, self._end, 0)]):
                rows.put(before.end, after.pointer & mask, None)
        calls, has_index = code.reading.calls, len(self._binary.exidx.starts) > 0
        for resume in calls if has_index else rows.unlike(calls, self._shared.choices, mask):
            self._read_call(resume & mask, calls[resume])

    def _read_call(self, resume: int, row: Row) -> None:
        """While a call runs, tools look one byte before its return address.

        That byte is within the call, so it can have a Rule of its own: one that rests on no
        register which the callee may change.
        """
        rule = self._shared.choices.of(row)
        if not rule or row.certainty is not Certainty.EXACT:
            rule = self._binary.exidx.rule(resume - 1) or rule
        if rule is not self._rows.at(resume - 1):
            self._rows.put(resume - 1, resume, rule)

    # ---- The compiler's tables ----

    def _stated(self) -> Iterator[Table]:
        binary, address = self._binary, self._start
        while address < self._end:
            if table := binary.cfi.table_at(address) or binary.go_frames.table_at(address):
                yield table
                address = max(table.end, address + 1)
            else:
                ends = (section.gap(address)[1] for section in binary.frames.tables())
                address = max(min(ends), address + 1)

    @cached_property
    def _faults(self) -> list[int]:
        """The addresses of the instructions at which `check` finds one, in order."""
        if self._binary.go.at(self._start):  # its table knows what its code does not show
            return []
        findings = self._binary.audit.findings_in(self._swept)
        return sorted(each.address for finding in findings for each in finding.disagreements)

    def _has_fault(self, start: int, end: int) -> bool:
        return bisect_left(self._faults, start) < bisect_left(self._faults, end)

    def _can_keep(self, table: Table) -> bool:
        """One that reaches into another range cannot be judged here."""
        shared, start, end = self._shared, table.start, table.end
        if (
            start < self._start
            or end > self._end
            or self._binary.frames.span(start) != (start, end)
        ):
            return False
        if not all(shared.sound.of_all(table.rows)) or self._has_fault(start, end):
            return False
        if any(each.starts[0] < end and start < each.end for each in shared.trampolines):
            return False
        is_entry_code = any(low < end and start < high for low, high in shared.entry_code)
        return not (is_entry_code and table.rows[0].rules[0].return_address)

    def _take(self, table: Table) -> None:
        """Its Rules take the place of the code's, except where it is at fault."""
        code, mask = self._code, self._mask
        start, end = max(table.start, self._start), min(table.end, self._end)
        changes = {start, *table.starts, *(at & mask for at in (code.starts if code else ()))}
        inside = sorted(at for at in changes if start <= at < end)
        for low, high in pairwise([*inside, end]):
            row = table.at(low)
            if not row or not row.rules or self._has_fault(low, high):
                continue
            by_code = code and (code.at(low) or code.at(low | ~mask & 1))
            is_sure = (
                by_code
                and by_code.certainty is Certainty.EXACT
                and self._shared.choices.of(by_code)
            )
            is_weak = row.rules[0].cfa.expression or not self._shared.sound.of(row)
            if not (is_sure and is_weak) and self._shared.can_say(row.rules[0]):
                self._rows.put(low, high, row.rules[0])

    def _cuts(self, parts: list[Part], stated: list[Table]) -> Iterator[tuple[int, int]]:
        """The ranges that get a table each.

        gdb prefers .debug_frame to .eh_frame only where two FDEs start at the same address.
        """
        edges = {self._start, self._end, *(part.pointer & self._mask for part in parts)}
        edges.update(edge for table in stated for edge in (table.start, table.end))
        return pairwise(sorted(edge for edge in edges if self._start <= edge <= self._end))
