# cython: infer_types=True
"""States each Rule of a table by how it differs from the one before, as both formats do."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from unspool.analysis.state cimport MOST_REGISTERS
from unspool.native.pairs cimport PairSet

cdef enum:  # the cells of a Rule: these, and then one for each register
    CFA_CELL = 0
    RETURN_CELL = 1
    FIRST_REGISTER = 2
    CELLS = FIRST_REGISTER + MOST_REGISTERS


@cython.final
@cython.internal
cdef class Spelled:
    cdef object rule  # kept, so that its id stays its own
    cdef PyObject *cells[CELLS]  # bytes, which Changes keeps alive. NULL if it is in place.


@cython.final
cdef class Changes:
    cdef object cfas, return_addresses, registers
    cdef PairSet numbers  # of the Rules, by their ids: tables share them, and they are slow to hash
    cdef list spelled, restores
    cdef dict items  # the words for each item of `Rule.saved`, by its id

    def __cinit__(self, cfas, return_addresses, registers, restores):
        self.cfas, self.return_addresses, self.registers = cfas, return_addresses, registers
        self.restores, self.numbers = list(restores)[:MOST_REGISTERS], PairSet()
        self.spelled, self.items = [], {}

    def of(self, list rules not None, initial):
        cdef Spelled now, before = Spelled() if initial is None else self._spelled(initial)
        cdef list found = [], words
        for rule in rules:
            now, words = self._spelled(rule), []
            for n in range(CELLS):
                if now.cells[n] == before.cells[n]:
                    continue
                if now.cells[n] == NULL:
                    words.append(self.restores[n - FIRST_REGISTER])
                else:
                    words.append(<object>now.cells[n])
            found.append(words[0] if len(words) == 1 else b"".join(words))
            before = now
        return found

    cdef Spelled _spelled(self, rule):
        cdef uint64_t identity = <size_t><PyObject *>rule, lost
        cdef int slot
        if (number := self.numbers.find(identity, 0)) >= 0:
            return <Spelled>self.spelled[number]
        cdef Spelled made = Spelled()
        made.rule, lost = rule, rule.lost
        cfa, return_address = self.cfas[rule.cfa], self.return_addresses[rule.return_address]
        made.cells[CFA_CELL], made.cells[RETURN_CELL] = <PyObject *>cfa, <PyObject *>return_address
        for item in rule.saved:
            if (words := self.items.get(key := <size_t><PyObject *>item)) is None:
                words = self.items[key] = self.registers[item]
            slot, _ = item
            if 0 <= slot < len(self.restores) and words:
                made.cells[FIRST_REGISTER + slot] = <PyObject *>words
        for slot in range(len(self.restores) if lost else 0):
            if lost >> slot & 1 and (words := self.registers[slot, None]):
                made.cells[FIRST_REGISTER + slot] = <PyObject *>words
        self.numbers.number(identity, 0)
        self.spelled.append(made)
        return made
