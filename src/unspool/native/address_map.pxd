cimport cython
from cpython.exc cimport PyErr_Clear, PyErr_Occurred
from libc.stdint cimport uint64_t

cdef extern from "Python.h":
    unsigned long long unchecked_unsigned "PyLong_AsUnsignedLongLong" (object) noexcept


cdef struct Item:
    uint64_t address
    uint64_t value


@cython.final
cdef class AddressMap:
    cdef Item *items
    cdef Py_ssize_t count, _room

    cdef int _grow(self) except -1
    cdef int sort(self) except -1

    cdef inline int add(self, uint64_t address, uint64_t value) except -1:
        if self.count == self._room:
            self._grow()
        self.items[self.count].address, self.items[self.count].value = address, value
        self.count += 1
        return 0

    cdef inline Py_ssize_t up_to(self, uint64_t address) noexcept:
        """How many items lie at or below an address."""
        cdef Py_ssize_t low = 0, left = self.count
        while left > 1:  # in this form it compiles to no branch that could be mispredicted
            low += (left >> 1) * (self.items[low + (left >> 1)].address <= address)
            left -= left >> 1
        return low + (left and self.items[low].address <= address)

    cdef inline Py_ssize_t below(self, uint64_t address) noexcept:
        return self.up_to(address - 1) if address else 0

    cdef inline Item *last_at(self, uint64_t address) noexcept:
        """NULL if there is none."""
        cdef Py_ssize_t index = self.up_to(address) - 1
        return &self.items[index] if index >= 0 and self.items[index].address == address else NULL


cdef inline bint as_address(object number, uint64_t *address) noexcept:
    """False if it is negative or too large, as Python's sums of a damaged file's numbers can be."""
    address[0] = unchecked_unsigned(number)
    if address[0] + 1 == 0 and PyErr_Occurred():
        PyErr_Clear()
        return False
    return True


cdef inline uint64_t end_of(uint64_t start, uint64_t size) noexcept:
    """It stops at the last address, where the sum would wrap."""
    return start + min(size, ~start)
