"""Searches code for a few forms of instruction at once, twenty times as fast as `re` does."""

cimport cython
from libc.stdint cimport uint8_t

from unspool.native.reader cimport Reader, reader, u8

import re

cdef enum:
    LONGEST = 4  # bytes of a form
    MOST = 8  # forms


@cython.final
cdef class ByteForms:
    cdef uint8_t _fitting[LONGEST][256]  # a bit for each form that allows this byte there

    def __cinit__(self, forms):
        cdef int n, position
        cdef uint8_t byte
        if len(forms) > MOST or any([len(form) > LONGEST for form in forms]):
            raise ValueError("too many forms, or too long a one")
        every = bytes(range(256))
        for n, form in enumerate(forms):
            for position in range(LONGEST):
                pattern = form[position] if position < len(form) else b"."
                for byte in b"".join(re.findall(pattern, every, re.S)):
                    self._fitting[position][byte] |= 1 << n

    def found_in(self, bytes code not None, int alignment):
        cdef Reader rest = reader(code, len(code), False)
        cdef uint8_t one = 0, two = 0, three = 0, byte  # the forms begun so many bytes ago
        cdef Py_ssize_t at
        for at in range(len(code) + LONGEST - 1):
            byte = u8(&rest)  # 0 past the end
            if three & self._fitting[3][byte] and not (at - 3) & alignment - 1:
                return True
            three, two = two & self._fitting[2][byte], one & self._fitting[1][byte]
            one = self._fitting[0][byte]
        return False
