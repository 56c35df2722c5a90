# cython: infer_types=True
"""One Rule for each address of a range, which is all that another tool can be told."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from unspool.native.pairs cimport PairSet

from bisect import bisect_left, bisect_right
from collections import namedtuple

Described = namedtuple("Described", "starts rules end", module=__name__)


@cython.final
cdef class RowMemo:
    cdef object compute
    cdef PairSet numbers  # by id
    cdef list rows, values  # a Row is kept, so that its id stays its own

    def __cinit__(self, compute):
        self.compute, self.numbers, self.rows, self.values = compute, PairSet(), [], []

    cpdef object of(self, row):
        cdef uint64_t identity = <size_t><PyObject *>row
        if (number := self.numbers.find(identity, 0)) >= 0:
            return self.values[number]
        value = self.compute(row)
        self.numbers.number(identity, 0)
        self.rows.append(row)
        self.values.append(value)
        return value

    def of_all(self, list rows not None):
        return [self.of(row) for row in rows]


@cython.final
cdef class Rows:
    cdef readonly object start, end
    cdef list _starts, _rules

    def __cinit__(self, start, end):
        self.start, self.end, self._starts, self._rules = start, end, [start], [None]

    cpdef object at(self, address):
        cdef Py_ssize_t count = bisect_right(self._starts, address)
        return self._rules[count - 1] if count else None

    def put(self, start, end, rule):
        if start < self.end and self.start < end:
            self.put_all([start], [rule], end)

    cpdef put_all(self, list starts, list rules, end):
        start, end = max(starts[0], self.start), min(end, self.end)
        if start >= end:
            return
        cdef Py_ssize_t first = bisect_right(starts, start), stop = bisect_left(starts, end)
        starts, rules = [start] + starts[first:stop], rules[first - 1:stop]
        if end < self.end:
            starts.append(end)
            rules.append(self.at(end))
        first, stop = bisect_left(self._starts, start), bisect_right(self._starts, end)
        self._starts[first:stop], self._rules[first:stop] = starts, rules

    def unlike(self, dict calls not None, RowMemo choices not None, mask):
        return [
            resume for resume, row in calls.items()
            if choices.of(row) is not self.at((resume & mask) - 1)
        ]

    def holes(self):
        cdef list ends = self._starts[1:] + [self.end]
        return [range(self._starts[n], ends[n]) for n in range(len(ends)) if self._rules[n] is None]

    def between(self, start, end):
        cdef Py_ssize_t n, first = max(bisect_right(self._starts, start), 1) - 1
        cdef list found = [], starts = [], rules = []
        latest = None
        for n in range(first, bisect_left(self._starts, end)):
            rule, address = self._rules[n], start if n == first else self._starts[n]
            if rule is latest:
                continue
            if rule is None:
                found.append(tuple.__new__(Described, (starts, rules, address)))
                starts, rules = [], []
            else:
                starts.append(address)
                rules.append(rule)
            latest = rule
        if rules:
            found.append(tuple.__new__(Described, (starts, rules, end)))
        return found
