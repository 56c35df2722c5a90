"""Settles the ordinary sites of one binary by searching their functions' Tables.

It holds no policy. Python marks off a stretch (rules/ordinary.pyx), says which Table to believe in
it (`Candidates.shortcut`), and what to make of each distinct Row (`Candidates.first_rule`).
"""

cimport cython
from cpython.object cimport PyObject

from bisect import bisect_right

from unspool.analysis.tail_calls import MAIN, calls_main
from unspool.rule import Place
from unspool.table.serial import rule_to_bytes

cdef uint64_t BLOCK = 1 << 14  # no stretch crosses a multiple of this, so each is quick to find
cdef object new_tuple = tuple.__new__


cdef object as_place(Spot spot):
    thumb = spot.thumb if spot.knows_mode else None
    return new_tuple(Place, (spot.address, spot.interrupted, thumb))


cdef object row_at(table, pointer):
    """As `Table.at`, but for its test that an instruction is there."""
    if not table.start <= pointer < table.end:
        return None
    cdef Py_ssize_t index = bisect_right(table.starts, pointer)
    return table.rows[index - 1] if index else None


cdef object read_row(table, uint64_t pointer, bint interrupted):
    """As `Table.row`, in one that comes from the code."""
    if not interrupted:
        return table.reading.calls.get(pointer)
    if (row := row_at(table, pointer)) is None:
        return None
    cdef uint64_t offset = pointer - <uint64_t>table.start
    return row if <int>table.reading.instructions[offset >> 3] >> (offset & 7) & 1 else None


cdef uint64_t pointer_in(table, Spot spot) except? 0:
    """A site whose instruction set is not known is in the one for which the code has a Row."""
    if spot.knows_mode:
        return spot.address | spot.thumb
    if spot.may_be_thumb and read_row(table, spot.address, spot.interrupted) is None:
        return spot.address | 1
    return spot.address


cdef object row_for(table, Spot spot):
    if table.reading is None:
        return row_at(table, lookup_of(spot))
    return read_row(table, pointer_in(table, spot), spot.interrupted)


@cython.final
cdef class KnownShortcut:
    def __cinit__(self, shortcut, bint interrupted, KnownShortcut following):
        self.start, self.end, self.following = shortcut.start, shortcut.end, following
        self.interrupted, self.for_both = interrupted, shortcut.for_both
        self.table, self.trust, self.code = shortcut.table, shortcut.trust, shortcut.code

    cdef bint covers(self, uint64_t lookup, bint interrupted) noexcept:
        cdef bint is_for_it = self.for_both or interrupted == self.interrupted
        return is_for_it and self.start <= lookup < self.end


@cython.final
cdef class KnownStretch:
    def __cinit__(self, stretch):
        self.stretch, self.start, self.end = stretch, stretch.start, stretch.end
        self.stated_function, self.code = stretch.function, stretch.code

    cdef object function(self, Spot spot):
        """Its start. As `Table.function_at` and `function_calling`, if only the code tells."""
        if self.code is None:
            return self.stated_function
        reading, pointer = self.code.reading, pointer_in(self.code, spot)
        if not spot.interrupted:
            return reading.call_functions.get(pointer, self.code.start)
        cdef Py_ssize_t index = bisect_right(reading.parts, pointer)
        return reading.functions[index - 1] if index else self.code.start


@cython.final
cdef class Stretches:
    def __cinit__(self, binary, methods):
        self.binary, self.methods, self.blocks, self.calls = binary, methods, {}, {}
        self.cases, self.first_rules = PairSet(), []

    cdef KnownStretch around(self, Spot spot):
        """None if the site is not ordinary. The result lives as long as this object."""
        cdef uint64_t lookup = lookup_of(spot), first = lookup - lookup % BLOCK
        cdef KnownStretch known
        if not spot.interrupted and self.call_before(spot) is None:
            return None
        cdef list block = self.blocks.get(lookup // BLOCK)
        if block is None:
            block = self.blocks[lookup // BLOCK] = []
        for known in block:
            if known.start <= lookup < known.end:
                break
        else:
            stretch = self.binary.ordinary_code.around(as_place(spot), first, first + BLOCK)
            if stretch is None:
                return None
            known = KnownStretch(stretch)
            block.append(known)
        return known if known.code is None or row_for(known.code, spot) is not None else None

    cdef object first_rule(self, KnownStretch stretch, Spot spot):
        """As bytes. None if it takes a Site to tell."""
        cdef uint64_t lookup = lookup_of(spot)
        cdef KnownShortcut known = stretch.shortcuts
        while known is not None and not known.covers(lookup, spot.interrupted):
            known = known.following
        if known is None:
            found = self.binary.candidates.shortcut(stretch.stretch, as_place(spot), self.methods)
            if found is None:
                return None
            known = stretch.shortcuts = KnownShortcut(found, spot.interrupted, stretch.shortcuts)
        if (row := row_for(known.table, spot)) is None:
            return None
        by_code = None if known.code is None else row_for(known.code, spot)
        # Tables share their Rows, and are kept, so a Row is known by where it is in memory.
        cdef uint64_t first = <size_t><PyObject *>row, second = <size_t><PyObject *>by_code
        first = first << 4 | <int>known.trust << 1 | spot.interrupted
        if self.cases.find(first, second) < 0:
            rule = self.binary.candidates.first_rule(known.trust, spot.interrupted, row, by_code)
            self.first_rules.append(rule and rule_to_bytes(rule))
        return self.first_rules[self.cases.number(first, second)]

    cdef object call_before(self, Spot spot):
        if spot.interrupted:
            return None
        cdef object pointer = spot.address | spot.thumb
        if (call := self.calls.get(pointer)) is None:
            if (call := self.binary.analysis.call_before(pointer)) is not None:
                self.calls[pointer] = call
        return call

    cdef object called(self, KnownStretch stretch, Spot spot):
        """As `Site.called`."""
        if (call := self.call_before(spot)) is None:
            return None
        if call.target is not None:
            return self.binary.starts.function_start(call.target) & self.binary.arch.code_mask
        if call.slot is not None:
            return call.slot
        if stretch.calls_main is None:
            stretch.calls_main = calls_main(self.binary, as_place(spot))
        return MAIN if stretch.calls_main else None

    def settle(self, place):
        """All that is told of a place, to compare with its Site. None if it is not ordinary."""
        cdef Spot spot = Spot(
            address=place.address,
            interrupted=place.interrupted,
            knows_mode=place.thumb is not None,
            thumb=bool(place.thumb),
            may_be_thumb=bool(self.binary.arch.isa.thumb_flag),
        )
        if (known := self.around(spot)) is None:
            return None
        called, rule = self.called(known, spot), self.first_rule(known, spot)
        return known.stretch, known.function(spot), called, rule
