"""One section of DWARF, read from its file only where it is used."""

cimport cython
from libc.string cimport memchr

from unspool.native.reader cimport reader, seek

from unspool import limits

cdef enum:
    PAGE = 1 << 14
    OVERLAP = 1 << 12  # what a page also holds of the next
    LONGEST_LENGTH = 12
    REREADS = 64


@cython.final
cdef class Section:
    def __cinit__(self, read, uint64_t size, bint big):
        self._read, self.size, self.big, self._pages = read, size, big, {}
        self._allowance = REREADS * (size + PAGE)

    def part(self, uint64_t start):
        def read(offset, size):
            return self.read(start + offset, size)

        return Section(read, self.size - min(start, self.size), self.big)

    cpdef bytes read(self, uint64_t offset, uint64_t size):
        return self._read(offset, min(size, self.size - offset)) if offset < self.size else b""

    cdef Reader near(self, uint64_t offset) except *:
        """A reader at `offset`, which has the next OVERLAP bytes unless the section ends first."""
        cdef bytes page = self._pages.get(offset // PAGE)
        if page is None:
            page = self._pages[offset // PAGE] = self.read(offset - offset % PAGE, PAGE + OVERLAP)
        cdef Reader r = reader(page, len(page), self.big)
        seek(&r, offset % PAGE)
        return r

    cdef uint64_t number(self, uint64_t offset, int size) except? 0:
        cdef Reader r = self.near(offset)
        cdef uint64_t number = unsigned_of(&r, size)
        if r.failed:
            raise IndexError("an index leads out of its table")
        return number

    cpdef str string(self, uint64_t offset):
        cdef Reader r = self.near(offset)
        cdef const char *start = <const char *>r.data + r.at
        if r.failed:
            raise IndexError("a string lies outside its section")
        if memchr(start, 0, r.size - r.at):
            return start.decode("utf-8", "backslashreplace")
        long = self.read(offset, limits.DEMANGLED_NAME.most)
        return long.partition(b"\0")[0].decode("utf-8", "backslashreplace")

    cpdef uint64_t length_at(self, uint64_t offset) except? 0:
        cdef bytes data = self.read(offset, LONGEST_LENGTH)
        cdef Reader r = reader(data, len(data), self.big)
        cdef Sizes sizes
        cdef uint64_t length = initial_length(&r, &sizes)
        return r.at + min(length, self.size) if length else 0

    cdef int charge(self, uint64_t count) except -1:
        """Counts bytes that are parsed.

        Each is parsed about once. But a crafted file could have a million entries refer to one
        list of a million ranges, and this keeps time and memory in step with the file's size.
        """
        if count > self._allowance:
            self._allowance = 0
            raise IndexError("its tables overlap")
        self._allowance -= count
        return 0
