# cython: infer_types=True
"""A table while a sweep fills it in: the Rules of each instruction, and which bytes are left."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memset

from unspool.native.pairs cimport resized

from collections import namedtuple

from unspool.frames import Method
from unspool.table.form import Reading, Table

Run = namedtuple("Run", "pointer end function")

cdef object CODE = Method.CODE


cdef inline object new_run(pointer, end, function):
    return tuple.__new__(Run, (pointer, end, function))


@cython.final
cdef class Draft:
    def __cinit__(self, RuleSets sets not None, uint64_t start, end):
        self.sets, self.start, self.end = sets, start, start
        self.literals, self._calls, self._call_functions = PairSet(), {}, {}
        self.callees = {}
        self.extend(end)

    def __dealloc__(self):
        free(self._points)

    def extend(self, end):
        cdef uint64_t had = self.end - self.start
        cdef uint32_t size = min(max(end, self.end), <object>~0ULL) - self.start
        self._points = <Point *>resized(self._points, size * sizeof(Point))
        memset(self._points + had, 0, (size - had) * sizeof(Point))
        self.end = self.start + size

    cdef void cover(self, uint64_t address, uint64_t size) noexcept:
        if self.contains(address) and size <= self.end - address:
            for n in range(size):
                self._points[address - self.start + n].covered = True

    cdef int put(self, uint64_t pointer, RuleSet rules, uint64_t function, bint sure) except -1:
        if not (self.contains(pointer) and self.contains(function)):
            raise IndexError(pointer)
        cdef Point *point = self._points + (pointer - self.start)
        point.rules, point.function, point.sure = <PyObject *>rules, function - self.start, sure
        self.has_rows = True
        return 0

    cdef int put_call(self, uint64_t resume, RuleSet rules, uint64_t function, bint sure) except -1:
        self._calls[resume] = rules.row(sure)
        if function != self.start:
            self._call_functions[resume] = function
        return 0

    def next_gap(self, address):
        if not self.start <= address < self.end:
            return None
        cdef uint64_t at = address
        while at < self.end and self._points[at - self.start].covered:
            at += 1
        return at if at < self.end else None

    def row(self, uint64_t pointer):
        cdef Point *point = self.point(pointer)
        return None if point == NULL else (<RuleSet>point.rules).row(point.sure)

    def function_at(self, uint64_t pointer):
        cdef Point *point = self.point(pointer)
        return None if point == NULL else self.start + point.function

    def replace(self, uint64_t pointer, tuple rules not None):
        cdef Point *point
        for pointer in self._with_delay_slot(pointer):
            if (point := self.point(pointer)) != NULL:
                self.put(pointer, self.sets.of(rules), self.start + point.function, point.sure)

    cdef list _with_delay_slot(self, uint64_t pointer):
        cdef Point *point = self.point(pointer)
        return [pointer, pointer + point.size] if point and point.has_delay_slot else [pointer]

    def replace_call(self, resume, tuple rules not None):
        if (row := self._calls.get(resume)) is not None:
            self._calls[resume] = row._replace(rules=self.sets.of(rules).rules())
        return row is not None

    def runs(self, uint64_t code_mask):
        cdef uint64_t offset, address, first = 0, end = 0
        cdef list found = []
        cdef Point *point
        cdef Point *opening = NULL
        for offset in range(self.end - self.start):
            point, address = self._points + offset, self.start + offset & code_mask
            if point.rules == NULL:
                continue
            # An instruction can lie within another, as one does after x86's `lock`.
            if opening == NULL or address > end or address == end and (
                point.function != opening.function or (self.start + offset ^ first) & ~code_mask
            ):
                if opening != NULL:
                    found.append(new_run(first, end, self.start + opening.function))
                opening, first = point, self.start + offset
            end = max(end, address + point.size)
        if opening != NULL:
            found.append(new_run(first, end, self.start + opening.function))
        return found

    def table(self, exits, has_entry, seeds, new_thread, set switching not None):
        cdef uint64_t offset, size = self.end - self.start
        cdef bytearray instructions = bytearray(size + 7 >> 3)
        cdef list starts = [], rows = [], parts = [], functions = []
        cdef Point *point
        cdef Point *before = NULL
        cdef bint may_switch = len(switching) > 0
        switching = {each for pointer in switching for each in self._with_delay_slot(pointer)}
        for offset in range(size):
            point = self._points + offset
            if point.rules == NULL:
                continue
            instructions[offset >> 3] |= 1 << (offset & 7)
            if before == NULL or point.function != before.function:
                parts.append(self.start + offset)
                functions.append(self.start + point.function)
            if may_switch or before == NULL or (
                point.rules != before.rules or point.sure != before.sure
            ):
                row = (<RuleSet>point.rules).row(point.sure)
                if may_switch and self.start + offset in switching:
                    row = row._replace(switching=True)
                if not (may_switch and rows and row == rows[-1]):
                    starts.append(self.start + offset)
                    rows.append(row)
            before = point
        for resume in switching:
            if resume in self._calls:
                self._calls[resume] = self._calls[resume]._replace(switching=True)
        reading = Reading(
            instructions=bytes(instructions),
            calls=self._calls,
            exits=tuple(exits),
            parts=parts,
            functions=functions,
            call_functions=self._call_functions,
            has_entry=has_entry,
            seeds=seeds,
            new_thread=new_thread,
            callees=self.callees,
        )
        return Table(CODE, self.start, self.end, starts, rows, reading)
