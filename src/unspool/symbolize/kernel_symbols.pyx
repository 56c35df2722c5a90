"""The code symbols of a kernel, from text such as `ffffffff81001000 T do_one_initcall`.

There are 100,000 lines or more, which are read without the GIL.
"""

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free, qsort

from unspool.native.pairs cimport resized
from unspool.native.reader cimport Reader, part, reader, take, u8

cdef enum:
    SHORTEST_LINE = 6  # "1 t f\n"

cdef struct Symbol:
    uint64_t address
    const uint8_t *name
    uint64_t name_size


cdef inline uint8_t peek(Reader r) noexcept nogil:
    """The next byte. The text ends as a line does."""
    return u8(&r) if r.at < r.size else c"\n"


cdef inline bint skip_blanks(Reader *r) noexcept nogil:
    """Whether there were any."""
    cdef uint64_t start = r.at
    while peek(r[0]) in (c" ", c"\t"):
        take(r, 1)
    return r.at > start


cdef inline int hex_digit(uint8_t letter) noexcept nogil:
    if c"0" <= letter <= c"9":
        return letter - c"0"
    return (letter | 32) - c"a" + 10 if c"a" <= letter | 32 <= c"f" else -1


cdef bint parse(Reader *r, Symbol *symbol) noexcept nogil:
    """Stays within the line. False if it is not of code, or is ARM's `$a` or the like."""
    cdef int digits = 0
    cdef Reader name
    skip_blanks(r)
    symbol.address = 0
    while hex_digit(peek(r[0])) >= 0 and digits < 16:
        symbol.address, digits = symbol.address << 4 | hex_digit(u8(r)), digits + 1
    if not digits or not skip_blanks(r) or peek(r[0]) not in (c"t", c"T", c"w", c"W"):
        return False
    take(r, 1)
    if not skip_blanks(r) or peek(r[0]) == c"$":
        return False
    name = r[0]
    while peek(r[0]) not in (c" ", c"\t", c"\n", c"\v", c"\f", c"\r"):
        take(r, 1)
    name = part(&name, r.at - name.at)
    symbol.name, symbol.name_size = name.data, name.size
    return name.size > 0


cdef int by_address(const void *a, const void *b) noexcept nogil:
    cdef uint64_t x = (<const Symbol *>a).address, y = (<const Symbol *>b).address
    return (x > y) - (x < y)


@cython.final
cdef class KernelSymbols:
    cdef bytes text  # which the names point into
    cdef Symbol *symbols  # by address
    cdef Py_ssize_t count

    def __cinit__(self, bytes text not None):
        cdef Reader r = reader(text, len(text), False)
        cdef Symbol symbol
        cdef bint is_sorted = True
        self.text = text
        self.symbols = <Symbol *>resized(NULL, (r.size // SHORTEST_LINE + 1) * sizeof(Symbol))
        with nogil:
            while r.at < r.size:
                if parse(&r, &symbol) and symbol.address:  # an unprivileged reader sees zeros
                    if self.count and symbol.address < self.symbols[self.count - 1].address:
                        is_sorted = False
                    self.symbols[self.count] = symbol
                    self.count += 1
                while r.at < r.size and u8(&r) != c"\n":
                    pass
            if not is_sorted:
                qsort(self.symbols, self.count, sizeof(Symbol), by_address)

    def __dealloc__(self):
        free(self.symbols)

    def __len__(self):
        return self.count

    cdef bytes _name(self, Py_ssize_t n):
        return self.symbols[n].name[:self.symbols[n].name_size]

    def address_of(self, bytes name not None):
        cdef Py_ssize_t n
        for n in range(self.count):
            if self.symbols[n].name_size == <uint64_t>len(name) and self._name(n) == name:
                return self.symbols[n].address
        return None

    def before(self, uint64_t address):
        cdef Py_ssize_t low = 0, high = self.count, middle
        while low < high:
            middle = (low + high) // 2
            if address < self.symbols[middle].address:
                high = middle
            else:
                low = middle + 1
        cdef uint64_t start = self.symbols[high - 1].address if high else 0
        while low and self.symbols[low - 1].address == start:
            low -= 1
        return start, [self._name(middle) for middle in range(low, high)]
