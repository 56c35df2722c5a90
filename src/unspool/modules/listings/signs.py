"""What a stripped binary itself shows of where its functions start."""

from functools import cached_property
from itertools import repeat

from unspool.arch.instruction import Flow
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place, at_entry

_MOST_SWEEPS = 64


class Signs:
    """`binary` must have taken no names from a listing."""

    def __init__(self, binary: AnalysedBinary) -> None:
        self._binary, self._mask = binary, binary.arch.code_mask
        self._sweeps = repeat(True, _MOST_SWEEPS)

    @cached_property
    def entries(self) -> dict[int, int]:
        """The code pointer of each function that is called, by its start."""
        binary = self._binary
        pointers = [*map(binary.starts.function_start, binary.starts.called_pointers())]
        pointers += filter(None, (binary.entry_point, binary.starts.main))
        return {pointer & self._mask: pointer for pointer in pointers}

    @cached_property
    def described(self) -> set[int]:
        return {start for table in self._binary.frames.tables() for start, _ in table.spans()}

    @cached_property
    def indexed(self) -> set[int]:
        starts = self._binary.exidx.starts
        return {starts[n] for n in range(len(starts))}

    @cached_property
    def seen(self) -> set[int]:
        """Where functions start, by any sign."""
        return {*self.entries, *self.described, *self.indexed, *self._binary.symbols.starts}

    def end_of_area(self, address: int) -> int:
        """0 outside the code."""
        for start, end in self._binary.starts.areas:
            if start <= address < end:
                return end
        return 0

    def is_padding(self, start: int, end: int) -> bool:
        """Assembly may open an FDE before it aligns the function, as a signal trampoline's does."""
        if end - start <= self._binary.arch.isa.alignment:
            return True
        while start < end and (each := self._binary.decoder.at(start)) and each.idle:
            start += each.size
        return start == end

    def is_entry(self, start: int) -> bool:
        """Data can look like a call to anywhere, but the code there is seldom a whole function."""
        if start in self.described:
            return True
        span = next(self._binary.starts.spans_before(start), None)
        reading = span and self._binary.analysis.table(span).reading
        return bool(reading and reading.has_entry)

    def is_in_mid_function(self, address: int) -> bool:
        """Whether there is a frame here, or the instruction before runs on to here or past it.

        It takes a sweep of the code, so only the first few addresses are looked at.
        """
        if not next(self._sweeps, False):
            return False
        binary, analysis = self._binary, self._binary.analysis
        rules = analysis.sure_rules(Place(address, interrupted=True))
        if rules and all(rule.cfa != at_entry(binary.arch).cfa for rule in rules):
            return True
        span = next(binary.starts.spans_before(address - 1), None)
        swept = analysis.table(span).instructions() if span else ()
        last = max((pointer for pointer in swept if pointer & self._mask < address), default=None)
        if last is None or not (before := binary.decoder.at(last)) or before.idle:
            return False
        start = last & self._mask
        if not analysis.sure_rules(Place(start, interrupted=True)):
            return False
        end = start + before.size
        return end > address or (end == address and before.flow is Flow.NEXT)
