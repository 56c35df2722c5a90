"""Where functions start: by their symbols and FDEs, or else by the calls to them."""

from array import array
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from unspool.analysis.extent import Extent
from unspool.arch.model import Call
from unspool.binary.call_frames import CallFrames
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.binary.symbols import Symbol
from unspool.memo import Memo
from unspool.native.address_map import AddressMap

_CHUNK = 1 << 20  # bytes of code that are searched at a time
_OVERLAP = 8  # with the next chunk, for the instructions that lie across the border


class Evidence(IntEnum):
    """That a function is entered at the start of a Span."""

    NONE = auto()  # it is a part of one, or padding
    CALLED = auto()  # by something that looks like a call
    DESCRIBED = auto()  # an FDE starts here, as one does for a cold part too
    NAMED = auto()


class Span(NamedTuple):
    """Code that is analysed as one."""

    start: int
    end: int
    evidence: Evidence
    thumb: bool | None = None
    whole: bool = False  # it is one function or part, and nothing else


class _Searched(NamedTuple):
    called: AddressMap
    prologues: AddressMap


def _span_of(symbol: Symbol) -> Span:
    evidence = Evidence.NONE if ".cold" in symbol.name else Evidence.NAMED
    return Span(symbol.start, symbol.end, evidence, symbol.pointer != symbol.start, True)


def _span_of_fde(bounds: tuple[int, int]) -> Span:
    start, end = bounds
    return Span(start, end, Evidence.DESCRIBED, whole=True)


def _areas(binary: Binary) -> Iterator[tuple[int, int]]:
    """The sections of code, or else its segments: only as far as the file has their bytes."""
    elf = binary.elf
    sections = [(s.address, s.size) for s in elf.sections if s.executable]
    for start, size in sections or [(s.address, s.file_size) for s in binary.code_segments]:
        if (segment := binary.segment_at(start)) and segment.executable:
            in_file = segment.address + min(segment.file_size, elf.size - segment.offset)
            if start < (end := min(start + size, in_file)):
                yield start, end


class Starts:
    def __init__(self, binary: Binary, frames: CallFrames, go: GoTable, plt: Plt) -> None:
        self._binary, self._arch, self._mask = binary, binary.arch, binary.arch.code_mask
        self._frames, self._go, self._plt = frames, go, plt
        self.areas = sorted(_areas(binary))
        self._plts = [(each.address, each.address + each.size) for each in plt.sections]
        self._mode_bits = binary.arch.address_mask ^ self._mask  # of a code pointer
        self._named, self._described = Memo(_span_of), Memo(_span_of_fde)
        # These are asked often and of the same addresses, so a repeat runs no Python.
        self.stated: Callable[[int], Span | None] = Memo(self._stated).__getitem__
        self.is_entry: Callable[[int], bool] = Memo(self._is_entry).__getitem__

    def _stated(self, address: int) -> Span | None:
        """The function or part around `address`, if the file says where it starts and ends."""
        if self._plt.section_at(address):
            entry = self._plt.entry_at(address)
            return entry and Span(entry.start, entry.end, Evidence.NAMED, whole=True)
        symbol = self._binary.symbols.at(address)
        if symbol and symbol.sized and symbol.is_function:
            return self._named[symbol]
        if function := self._go.at(address):
            return Span(function.start, function.end, Evidence.NAMED, False, whole=True)
        if bounds := self._frames.span(address):
            return self._described[bounds]
        return None

    def alike_around(self, address: int) -> range:
        """Addresses of which the file states the same function, or none. It may be empty."""
        if self._go or not 0 <= address < self._arch.address_mask:
            return range(0)
        alike = self._binary.symbols.bounds_at(address)
        extent = Extent(address, alike.start, alike.stop)
        extent.leave_out_all(self._plts)
        for table in self._frames.tables():
            extent.keep_within(*table.span(address) or table.gap(address))
        if not extent or self._frames.span(extent.end - 1) != self._frames.span(address):
            return range(0)
        return range(extent.start, extent.end)

    def spans_before(self, address: int) -> Iterator[Span]:
        """The Span around `address`, then those before it for as long as a start is in doubt."""
        if span := self.stated(address):
            yield span
        elif any(start <= address < end for start, end in self.areas):
            gap, called = self._between_stated(address), self._entered
            index = called.bisect(address | self._mode_bits)
            end = min(gap.stop, called[index] & self._mask) if index < len(called) else gap.stop
            while index and (start := called[index - 1] & self._mask) > gap.start:
                yield Span(start, end, Evidence.CALLED, called[index - 1] != start)
                index, end = index - 1, start
            yield self._first_span(gap.start, end)

    def _first_span(self, start: int, end: int) -> Span:
        symbol = self._binary.symbols.at(start)
        if symbol and symbol.start == start and symbol.is_function:
            return Span(start, end, Evidence.NAMED, symbol.pointer != start)
        for entry in self._binary.entry_point, self.main:
            if entry and entry & self._mask == start:
                return Span(start, end, Evidence.NAMED, entry != start)
        for pointer in (start | self._mode_bits, start):
            if pointer in self._entered:
                return Span(start, end, Evidence.CALLED, pointer != start)
        return Span(start, end, Evidence.NONE)

    def next_start(self, address: int) -> int | None:
        """The end of the Span that starts at `address`, if only a call makes that a start."""
        span = next(self.spans_before(address), None)
        doubtful = span and span.start == address and span.evidence is Evidence.CALLED
        return span.end if span and doubtful else None

    def function_start(self, pointer: int) -> int:
        """Of the function that a call or a jump enters at `pointer`."""
        if not (prefix := self._arch.abi.entry_prefix):
            return pointer
        return pointer - prefix(self._arch, self._binary.read_before(pointer, 8))

    def follows_its_call(self, pointer: int) -> bool:
        """Whether the call just before `pointer`, which goes to it, enters a function.

        A function that ends by calling one that never returns can lie just before it. But code
        also reads its own address in that way, as with `call 1f; 1: pop %ebx`.
        """
        address, binary = pointer & self._mask, self._binary
        if span := self.stated(address):
            return span.start == address
        before, after = binary.read_before(address, 8), binary.read(address, 16).ljust(16, b"\0")
        return self._arch.isa.calls_next(self._arch, before, after)

    def call_before(self, pointer: int) -> Call | None:
        """The call that leaves `pointer`, with its Thumb bit, as the return address.

        Instructions of varying length cannot be read backward with certainty; a direct call to
        something other than code is taken for the end of another instruction.
        """
        arch, before = self._arch, self._binary.read_before(pointer & self._mask, 8)
        for call in arch.isa.calls_before(arch, before, pointer):
            if call.target == pointer and not self.follows_its_call(pointer):
                continue
            if call.target is None or self._binary.is_code(call.target):
                return call
        return None

    def called_pointers(self) -> Iterator[int]:
        """All that seem to be called. A few only seem so, as data can look like a call."""
        return iter(self._entered)

    def is_called(self, pointer: int) -> bool:
        """By a call that names it."""
        return pointer in self._searched.called

    def is_known_entry(self, pointer: int) -> bool:
        """With no symbol to say so."""
        return pointer in self._entered or pointer == self.main

    def _is_entry(self, target: int) -> bool:
        """Whether code that jumps here makes a tail call."""
        pointer = self.function_start(target)
        address = pointer & self._mask
        if self._plt.entry_at(address):
            return True
        span = self.stated(address)
        if span and (span.start != address or span.evidence is not Evidence.DESCRIBED):
            return span.start == address and span.evidence is Evidence.NAMED
        symbol = self._binary.symbols.at(address)
        named = symbol is not None and symbol.pointer == pointer and symbol.is_function
        return named or self.is_known_entry(pointer)

    def jumps_to(self, pointer: int) -> list[int]:
        """The far jumps to a part of a function."""
        chunks = self._far_jumps if pointer in self._extent else ()
        return sorted({source for jumps in chunks for source in jumps.values_at(pointer)})

    def _between_stated(self, address: int) -> range:
        low, high = 0, 1 << 64
        for bounds in self._bounds:
            index = bounds.bisect(address)
            low = max(low, bounds[index - 1]) if index else low
            high = min(high, bounds[index]) if index < len(bounds) else high
        for table in self._frames.tables():
            start, end = table.span(address) or table.gap(address)
            low, high = max(low, start), min(high, end)
        return range(low, high)

    @cached_property
    def main(self) -> int | None:
        """As a code pointer."""
        symbols = self._binary.symbols
        for start in symbols.definitions("main") or [symbols.start_of("main")]:  # LTO may hide it
            if symbol := start and symbols.at(start):
                return symbol.pointer
        if not self._binary.can_be_started:
            return None
        from unspool.analysis.main_function import find_main

        return find_main(self._binary)

    @cached_property
    def known_names(self) -> dict[int, str]:
        """Of the functions that every program has, by their starts."""
        known = {self._binary.entry_point: "_start", self.main: "main"}
        is_program = self._binary.can_be_started
        return {at & self._mask: name for at, name in known.items() if at and is_program}

    @cached_property
    def _bounds(self) -> list[AddressMap]:
        """Wherever the file says that code starts or ends, other than by its FDEs."""
        edges = array("Q", chain.from_iterable(self.areas))
        edges.extend(entry & self._mask for entry in (self._binary.entry_point, self.main) if entry)
        return [self._binary.symbols.function_bounds(), AddressMap.of(edges.tobytes())]

    @cached_property
    def _extent(self) -> range:
        """From the first byte of code to the last."""
        if not self.areas:
            return range(0)
        (start, _), (_, end) = self.areas[0], self.areas[-1]
        return range(start, end)

    @cached_property
    def _searched(self) -> _Searched:
        """It is not stored: the search runs at about 1 GB a second."""
        search, extent = self._arch.isa.branches(self._arch), self._extent
        called = search.called(self._chunks(), extent.start, extent.stop, self.follows_its_call)
        return _Searched(called, search.prologues)

    @cached_property
    def _entered(self) -> AddressMap:
        """What is called; and where calls go by a register, what else shows itself a function."""
        (called, prologues), got = self._searched, self._binary.got
        if not got and not prologues:
            return called
        listed = (at for at in (got.functions() if got else ()) if at in self._extent)
        found = {*called, *prologues, *(at for at in listed if not self._plt.section_at(at))}
        found -= {at & self._mask for at in found if at & self._mode_bits}  # it has but one mode
        return AddressMap.of(array("Q", found).tobytes())

    @cached_property
    def _far_jumps(self) -> list[AddressMap]:
        """By chunk, whose jumps are few enough to be sorted within the processor's cache."""
        search = self._arch.isa.branches(self._arch)
        return [search.sources([chunk], calls=False) for chunk in self._chunks()]

    def _chunks(self) -> Iterator[tuple[int, bytes]]:
        """Each starts where an instruction of any mode can. A damaged file's areas may overlap."""
        alignment, searched = 4 if self._mode_bits else self._arch.isa.alignment, 0
        for first, end in self.areas:
            first, searched = max(first, searched), max(end, searched)
            for start in range(first + -first % alignment, end, _CHUNK):
                yield start, self._binary.read(start, min(_CHUNK + _OVERLAP, end - start))
