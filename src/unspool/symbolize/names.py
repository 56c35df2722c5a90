"""What a place in a binary is called."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.arch.model import Call
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.binary.symbols import Symbol
from unspool.memo import Memo
from unspool.rule import Place
from unspool.symbolize.demangle import function_name, function_suffix
from unspool.symbolize.lines import NO_LINES, Lines, Source, Sources, lines_of


class Function(NamedTuple):
    name: str | None
    start: int | None
    suffix: str | None = None  # of its symbol, if `start` is that of a part or a clone


def _named(symbol: Symbol) -> Function:
    return Function(function_name(symbol.name), symbol.start, function_suffix(symbol.name))


class Names:
    def __init__(self, binary: Binary, plt: Plt, go: GoTable, analysis: Analysis) -> None:
        self._binary, self._plt, self._go, self._analysis = binary, plt, go, analysis
        self._named = Memo(_named)

    @cached_property
    def lines(self) -> Lines:
        return lines_of(self._binary)

    @cached_property
    def has_sources(self) -> bool:
        return bool(self._go) or self.lines is not NO_LINES

    def function_at(self, place: Place) -> Function:
        plt, address = self._plt, place.lookup
        if entry := plt.entry_at(address):
            return Function(f"{function_name(entry.name)}@plt" if entry.name else None, entry.start)
        if section := plt.section_at(address):
            return Function(section.name, section.address)
        if function := self._go.at(address):
            return Function(function.name, function.start)
        symbol = self._binary.symbols.at(address)
        is_sure = symbol and self._is_sure(symbol)
        if not is_sure and (listed := self._listed(place)):
            return listed
        return self.function_of(symbol, None if is_sure else self._analysis.function_start(place))

    def of_destination(self, call: Call) -> str | None:
        """Such as `parse`, `puts@plt`, `puts@got`, `parse+0x10` or, with no name, `app+0x1a0`."""
        if call.target is None:
            callee = self._plt.through(call.slot) if call.slot else None
            return f"{function_name(callee.name)}@got" if callee and callee.name else None
        address = self._analysis.starts.function_start(call.target) & self._binary.arch.code_mask
        if not self._binary.is_code(address) and not self._plt.section_at(address):
            return None
        name, start, suffix = self.function_at(Place(address, interrupted=True))
        if not name or start is None:
            return f"{self._binary.path.rpartition('/')[2]}+{address:#x}"
        return name + (suffix or "") + f"{address - start:+#x}" * (address != start)

    def _listed(self, place: Place) -> Function | None:
        """By a Breakpad file. A name that it has no size for must be that of the very function."""
        symbols, base = self._binary.symbol_file, self._binary.elf.load_address
        if not symbols or not (listed := symbols.function_at(place.lookup - base)):
            return None
        if not listed.is_sized and self._analysis.function_start(place) != base + listed.start:
            return None
        return Function(function_name(listed.name), base + listed.start)

    def function_of(self, symbol: Symbol | None, start: int | None) -> Function:
        """For a place that is in no stub nor in Go, from its symbol and its function's start."""
        if symbol and start != symbol.start and self._binary.is_listed_without_size(symbol):
            symbol = None
        if symbol and (start is None or start <= symbol.start or self._is_sure(symbol)):
            return self._named[symbol]
        return Function(self._analysis.starts.known_names.get(start or 0), start)

    def _is_sure(self, symbol: Symbol) -> bool:
        """An exported name with no size would reach over the nameless functions after it."""
        if symbol.sized:
            return True
        binary = self._binary
        return bool(binary.debug.section(".symtab")) and not binary.is_listed_without_size(symbol)

    def sources_at(self, address: int) -> Sources:
        go = self._go
        if (function := go.at(address)) and (found := go.sources(function, address)):
            *inlined, real = map(Source._make, found)
            return *inlined, real._replace(function=None)
        return self.lines.at(address)

    def sources_between(self, start: int, end: int) -> Iterator[tuple[range, Sources]]:
        """For all of one function: each stretch of addresses, with what they come from."""
        if function := self._go.at(start):
            changes = [at for at in self._go.line_changes(function) if start < at < end]
            for low, high in pairwise([start, *changes, end]):
                yield range(low, high), self.sources_at(low)
            return
        lines = self.lines
        while start < end:
            stop = max(min(lines.holds_until(start), end), start + 1)
            yield range(start, stop), lines.at(start)
            start = stop
