"""A sorted array of addresses, each with a number, that makes no Python object for an item."""

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from unspool.native.pairs cimport resized
from unspool.native.reader cimport HOST_IS_BIG, Reader, reader, u64

cdef enum:
    DIGIT_BITS = 9  # three such digits tell apart the addresses of 128 MB of code
    DIGITS = 1 << DIGIT_BITS


cdef void sort_by_digit(const Item *items, Py_ssize_t count, int shift, Item *out) noexcept:
    cdef Py_ssize_t places[DIGITS]
    cdef Py_ssize_t n, digit, total = 0
    memset(places, 0, sizeof(places))
    for n in range(count):
        places[items[n].address >> shift & (DIGITS - 1)] += 1
    for digit in range(DIGITS):
        places[digit], total = total, total + places[digit]
    for n in range(count):
        digit = items[n].address >> shift & (DIGITS - 1)
        out[places[digit]] = items[n]
        places[digit] += 1


@cython.final
cdef class AddressMap:
    """Add the items in any order, `sort` them, and then search. An address may come many times."""

    def __dealloc__(self):
        free(self.items)

    cdef int _grow(self) except -1:
        self.items = <Item *>resized(self.items, (2 * self._room + 16) * sizeof(Item))
        self._room = 2 * self._room + 16
        return 0

    @staticmethod
    def of(bytes addresses not None):
        cdef Reader r = reader(addresses, len(addresses), HOST_IS_BIG)
        cdef AddressMap made = AddressMap()
        cdef uint64_t address
        while r.size - r.at >= 8:
            address = u64(&r)
            if not made.count or made.items[made.count - 1].address != address:
                made.add(address, 0)
        made.sort()
        return made

    cdef int sort(self) except -1:
        """A radix sort, so the items of one address keep their order."""
        cdef uint64_t differing = 0  # the bits that are not the same in every address
        cdef bint is_sorted = True
        cdef Py_ssize_t n
        cdef int shift
        for n in range(1, self.count):
            differing |= self.items[n].address ^ self.items[n - 1].address
            is_sorted &= self.items[n].address >= self.items[n - 1].address
        if is_sorted:
            return 0
        cdef Item *spare = <Item *>resized(NULL, self.count * sizeof(Item))
        for shift in range(0, 64, DIGIT_BITS):
            if differing >> shift & (DIGITS - 1):
                sort_by_digit(self.items, self.count, shift, spare)
                self.items, spare = spare, self.items
        self._room = self.count
        free(spare)
        return 0

    def __len__(self):
        return self.count

    def __getitem__(self, Py_ssize_t index):
        if not 0 <= index < self.count:
            raise IndexError(index)
        return self.items[index].address

    def __contains__(self, address):
        cdef uint64_t wanted
        return as_address(address, &wanted) and self.last_at(wanted) != NULL

    def bisect(self, uint64_t address):
        return self.up_to(address)

    def values_at(self, address):
        cdef uint64_t wanted
        cdef Py_ssize_t n
        if not as_address(address, &wanted):
            return []
        return [self.items[n].value for n in range(self.below(wanted), self.up_to(wanted))]
