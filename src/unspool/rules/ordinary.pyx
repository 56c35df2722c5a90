"""Marks off stretches of ordinary code, whose sites the walk settles with no further question.

A stretch lies within one symbol, and within one FDE if only that tells its function. It is clear
of the PLT, of Go's special functions, and of all that landmarks.py lists. So its sites have one
name, and the call before one of them is all that it seems.
"""

cimport cython

from unspool.analysis.extent cimport Extent

from unspool.rules.go import is_ordinary
from unspool.rules.landmarks import landmarks

cdef enum:
    LONGEST_LANDMARK = 32  # bytes


@cython.final
cdef class Stretch:
    cdef readonly object start, end, symbol, is_go, function, code


@cython.final
cdef class OrdinaryCode:
    cdef object binary, symbols, frames, go, starts, analysis, margin
    cdef list plts, searches

    def __cinit__(self, binary, frames, go, plt, starts, analysis):
        self.binary, self.symbols, self.frames = binary, binary.symbols, frames
        self.go, self.starts, self.analysis = go or None, starts, analysis
        self.plts = [(each.address, each.address + each.size) for each in plt.sections]
        self.searches = [(each.pattern.search, each.reach) for each in landmarks(binary.arch)]
        self.margin = max([reach for _, reach in self.searches]) + LONGEST_LANDMARK

    def around(self, place, start, end):
        address = place.address if place.interrupted else place.address - 1
        if self.binary.symbol_file:  # only a Site knows of Breakpad's names and tables
            return None
        cdef Extent extent = Extent(address, start, end)
        cdef Stretch stretch = Stretch()
        extent.leave_out_all(self.plts)
        named_alike = self.symbols.bounds_at(address)
        extent.keep_within(named_alike.start, named_alike.stop)
        stretch.symbol = symbol = self.symbols.at(address)
        go = None if self.go is None else self.go.at(address)
        # In the order of `Starts.stated`, which would make a Span of each.
        if symbol and symbol.sized and symbol.is_function:
            stretch.function = symbol.start
        elif go:
            stretch.function = go.start
        elif fde := self.frames.span(address):
            stretch.function, fde_end = fde
            extent.keep_within(stretch.function, fde_end)
            if self.frames.span(extent.end - 1) != fde:  # another starts inside this one
                return None
        elif not extent or not self._read_function(stretch, extent, place):
            return None
        if not extent or (self.go is not None and not self._keep_to_go_function(extent, go)):
            return None
        self._leave_out_landmarks(extent)
        stretch.start, stretch.end, stretch.is_go = extent.start, extent.end, go is not None
        return stretch if extent else None

    cdef bint _read_function(self, Stretch stretch, Extent extent, place) except -1:
        """Where no start behaves as an entry, the table to believe can vary from place to place."""
        span = next(self.starts.spans_before(extent.address), None)
        found = span and self.analysis.find(place)
        if not (found and found.reading.has_entry):
            return False
        extent.keep_within(span.start, span.end)
        stretch.code = found.table
        return True

    cdef bint _keep_to_go_function(self, Extent extent, function) except -1:
        """False if it is one of the runtime's special ones, or if C runs on into Go."""
        if not function:
            return not (self.go.at(extent.start) or self.go.at(extent.end - 1))
        # A return address at its very end may be one that the runtime has planted.
        extent.keep_within(function.start, function.end - 1)
        return is_ordinary(function)

    cdef int _leave_out_landmarks(self, Extent extent) except -1:
        first, size = extent.start - self.margin, extent.end - extent.start + 2 * self.margin
        code = self.binary.read(first, size)
        if len(code) < size:  # it is near an end of its segment
            code = self.binary.read_before(extent.start, self.margin)
            code += self.binary.read(extent.start, size - self.margin)
        for search, reach in self.searches:
            match = search(code)
            while match is not None:
                extent.leave_out(first + match.start() - reach, first + match.end() + reach)
                match = search(code, match.start() + 1)
        return 0
