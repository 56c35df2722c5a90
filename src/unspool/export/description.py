"""Decides what to say of each address: what the compiler said, what the code shows, or nothing.

The compiler's table stands unless `check` faults it. The code then overrules it where it is sure.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Self

from unspool.analysis.draft import Run
from unspool.analysis.whole import Swept
from unspool.export.parts import Part, parts_in, runs_in
from unspool.export.rows import Described, RowMemo, Rows
from unspool.export.trampolines import trampolines
from unspool.frames import Method
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import CFA, Rule, at_entry, outermost
from unspool.rules.candidates import is_doubtful
from unspool.table.form import Certainty, Row, Table

_TAIL = 64  # bytes of padding and data after a function that its table may take in
_POINTER, _END = attrgetter("pointer"), attrgetter("end")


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

    def mode_at(self, address: int) -> int:
        """What a pointer to the first code from `address` on adds to its address."""
        pieces: Sequence[Run | Part] = self.runs or self.parts
        index = min(bisect_right(pieces, address, key=_END), len(pieces) - 1)
        return pieces[index].pointer & 1 if pieces else 0


class Describer:
    """`can_say` tells which Rules the format has words for."""

    def __init__(self, binary: AnalysedBinary, can_say: Callable[[Rule], bool]) -> None:
        self.binary, self.can_say = binary, can_say
        self.trampolines = trampolines(binary)
        self.entry_code = binary.entry_code.ranges
        self.has_exidx = len(binary.exidx.starts) > 0
        self.has_tables = bool(binary.go) or any(
            each.addresses() for each in binary.frames.tables()
        )
        self.outermost = outermost(binary.arch, Method.CODE)
        self._frameless = at_entry(binary.arch).cfa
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
            rule = next((each for each in row.rules if each.cfa == self._frameless), rule)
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
        self._start, self._end, self._sweep = swept
        self._runs = runs = runs_in(self._binary, swept)
        # Where a limit has stopped the sweep, any byte may be code.
        self._is_whole = bool(self._sweep and not self._sweep.was_cut_short())
        self._size = self._end - self._start
        if self._is_whole:
            self._size = sum([run.end - (run.pointer & self._mask) for run in runs])

    def description(self) -> Description:
        parts, stated = parts_in(self._binary, self._swept, self._runs), self._stated()
        faults = self._faults() if stated else []
        kept = [table for table in stated if self._can_keep(table, faults)]
        kept_size = sum([self._code_in(table.start, table.end) for table in kept])
        if kept_size == self._size:
            return Description(parts, self._runs, kept, [], Coverage(kept_size))
        rows, code = Rows(self._start, self._end), self._sweep.table() if self._sweep else None
        if code:
            self._read_code(rows, code)
        for table in stated:
            self._take(rows, table, code, faults)
        for start, end in self._shared.entry_code:
            rows.put(start, end, self._shared.outermost)
        holes = sum([self._code_in(hole.start, hole.stop) for hole in rows.holes()])
        for trampoline in self._shared.trampolines:  # each has a table of its own
            rows.put(trampoline.starts[0], trampoline.end, None)
        for table in kept:
            rows.put(table.start, table.end, None)
        new = [each for cut in self._cuts(parts, stated) for each in rows.between(*cut)]
        coverage = Coverage(kept_size, self._size - kept_size - holes, holes)
        return Description(parts, self._runs, kept, new, coverage)

    def _code_in(self, start: int, end: int) -> int:
        """In bytes."""
        runs, mask = self._runs, self._mask
        if not self._is_whole:
            return max(min(end, self._end) - max(start, self._start), 0)
        if runs and start <= runs[0].pointer & mask and runs[-1].end <= end:
            return self._size
        first, stop = bisect_right(runs, start, key=_END), bisect_left(runs, end, key=_POINTER)
        return sum(min(run.end, end) - max(run.pointer & mask, start) for run in runs[first:stop])

    def _cuts(self, parts: list[Part], stated: list[Table]) -> Iterable[tuple[int, int]]:
        """The ranges that get a table each.

        gdb prefers .debug_frame to .eh_frame only where two FDEs start at the same address.
        """
        if len(parts) < 2 and not stated:
            return [(self._start, self._end)]
        edges = {self._start, self._end, *(part.pointer & self._mask for part in parts)}
        edges.update(edge for table in stated for edge in (table.start, table.end))
        return pairwise(sorted(edge for edge in edges if self._start <= edge <= self._end))

    # ---- The code ----

    def _read_code(self, rows: Rows, code: Table) -> None:
        runs, mask, choices = self._runs, self._mask, self._shared.choices
        if not code.reading or not runs:
            return
        starts = [at & mask for at in code.starts] if self._arch.isa.thumb_flag else code.starts
        rows.put_all(starts, choices.of_all(code.rows), runs[-1].end + _TAIL)
        if landing := len(self._arch.isa.landing):
            for run in runs:
                if not code.at(run.pointer):
                    rows.put(run.pointer, run.pointer + landing, rows.at(run.pointer + landing))
        if not self._is_whole:
            for before, after in pairwise([*runs, Run(self._end, self._end, 0)]):
                rows.put(before.end, after.pointer & mask, None)
        calls = code.reading.calls
        for resume in calls if self._shared.has_exidx else rows.unlike(calls, choices, mask):
            self._read_call(rows, resume & mask, calls[resume])

    def _read_call(self, rows: Rows, resume: int, row: Row) -> None:
        """While a call runs, tools look one byte before its return address.

        That byte is within the call, so it can have a Rule of its own: one that rests on no
        register which the callee may change.
        """
        rule = self._shared.choices.of(row)
        if not rule or row.certainty is not Certainty.EXACT:
            rule = self._binary.exidx.rule(resume - 1) or rule
        if rule is not rows.at(resume - 1):
            rows.put(resume - 1, resume, rule)

    # ---- The compiler's tables ----

    def _stated(self) -> list[Table]:
        binary, address, found = self._binary, self._start, []
        end = self._runs[-1].end if self._runs and self._is_whole else self._end
        while address < end and self._shared.has_tables:
            if table := binary.cfi.table_at(address) or binary.go_frames.table_at(address):
                found.append(table)
                address = max(table.end, address + 1)
            else:
                ends = (section.gap(address)[1] for section in binary.frames.tables())
                address = max(min(ends), address + 1)
        return found

    def _faults(self) -> list[int]:
        """The addresses of the instructions at which `check` finds one, in order."""
        if self._binary.go.at(self._start):  # its table knows what its code does not show
            return []
        return self._binary.audit.faults_in(self._swept)

    def _can_keep(self, table: Table, faults: list[int]) -> bool:
        """One that reaches into another range cannot be judged here, and Go's is no FDE."""
        shared, start, end = self._shared, table.start, table.end
        if start < self._start or end > self._end or _any_between(faults, start, end):
            return False
        rules = shared.sound.of_all(table.rows)
        if not all(rules) or self._binary.frames.span(start) != (start, end):
            return False
        for trampoline in shared.trampolines:
            if trampoline.starts[0] < end and start < trampoline.end:
                return False
        for low, high in shared.entry_code:
            if low < end and start < high and rules[0] and rules[0].return_address:
                return False
        return True

    def _take(self, rows: Rows, table: Table, code: Table | None, faults: list[int]) -> None:
        """Its Rules take the place of the code's, where they are the better."""
        mask = self._mask
        start, end = max(table.start, self._start), min(table.end, self._end)
        changes = {start, *table.starts, *(at & mask for at in (code.starts if code else ()))}
        calls = code.reading.calls if code and code.reading else {}
        inside = sorted(at for at in changes if start <= at < end)
        for low, high in pairwise([*inside, end]):
            stated = table.at(low)
            by_code = code.at(low) or code.at(low | ~mask & 1) if code else None
            if not stated or not stated.rules or _any_between(faults, low, high):
                continue
            if not (rule := self._better_rule(stated, by_code)):
                continue
            rows.put(low, high, rule)
            if rule is not stated.rules[0]:  # it is the code's, and may not outlast a call
                for resume in (at & mask for at in calls if low < at & mask <= high):
                    rows.put(resume - 1, resume, stated.rules[0])

    def _better_rule(self, stated: Row, by_code: Row | None) -> Rule | None:
        """Than the code's. `check` has found no fault here, but it cannot compare every Rule."""
        shared, rule = self._shared, stated.rules[0]
        if not shared.can_say(rule):
            return None
        is_sure = by_code and by_code.certainty is Certainty.EXACT
        if not (other := shared.choices.of(by_code) if by_code and is_sure else None):
            return rule
        if rule.cfa.expression or not shared.sound.of(stated):
            return None
        # A CFA that is loaded, as from a back chain, is a last resort: an alloca can overwrite it.
        is_better = stated.certainty is Certainty.EXACT or other.cfa.load
        return rule if is_better else _completed(other, rule)


def _completed(by_code: Rule, stated: Rule) -> Rule | None:
    """With the slots of any registers that the analysis has lost sight of; else None."""
    known = [(slot, at) for slot, at in stated.saved if by_code.lost >> slot & 1 and at.base == CFA]
    lost = by_code.lost & ~sum(1 << slot for slot, _ in known)
    return by_code._replace(saved=(*by_code.saved, *known), lost=lost) if known else None


def _any_between(addresses: list[int], start: int, end: int) -> bool:
    return bool(addresses) and bisect_left(addresses, start) < bisect_left(addresses, end)
