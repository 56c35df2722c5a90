"""Dynamic relocations: what the loader will put in a file's pointers."""

from collections import namedtuple

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from unspool.binary.symbol_rows cimport Row, next_row
from unspool.native.address_map cimport AddressMap, Item, as_address
from unspool.native.arena cimport Arena
from unspool.native.reader cimport Reader, reader, signed_of, skip, unsigned_of

from unspool.binary.elf import SHF_ALLOC, SHT_REL, SHT_RELA, text

cdef enum:
    MOST_TABLES = 16  # linkers make two or three
    USUAL_NAME = 512  # bytes
    LONGEST_NAME = 1 << 16

Relocation = namedtuple("Relocation", "type symbol value addend")
Referent = namedtuple("Referent", "name value")


cdef struct Entry:
    int64_t addend
    uint32_t type, symbol
    int table  # an index of `Relocations._tables`


cdef inline uint64_t composed_info(Reader *rows) noexcept:
    """As a usual r_info. Of the three types that it can have, a loader goes by the last byte's."""
    cdef uint64_t symbol = unsigned_of(rows, 4)
    skip(rows, 3, 1)
    return symbol << 32 | unsigned_of(rows, 1)


@cython.final
cdef class Relocations:
    """A Relocation is made when it is asked for: a large library has half a million."""

    cdef object _elf
    cdef list _tables
    cdef AddressMap _entries
    cdef Arena _arena

    def __cinit__(self, elf, types=None):
        self._elf, self._entries, self._arena = elf, AddressMap(), Arena()
        loaded = [s for s in elf.sections if s.type in (SHT_REL, SHT_RELA) and s.flags & SHF_ALLOC]
        self._tables = loaded[:MOST_TABLES]
        for table, section in enumerate(self._tables):
            words = 3 if section.type == SHT_RELA else 2
            for data in elf.entries_in_runs(section, words * elf.word):
                self._add(table, data, types)
        self._entries.sort()

    cdef int _add(self, int table, bytes data, types) except -1:
        cdef int word = self._elf.word, type_bits = 32 if word == 8 else 8
        cdef bint has_addends = self._tables[table].type == SHT_RELA, is_wanted = False
        cdef Reader rows = reader(data, len(data), self._elf.order == "big")
        cdef int64_t addend, kind, kind_before = -1
        cdef uint64_t address, info
        cdef Entry *entry
        cdef bint is_composed = bool(self._elf.arch and self._elf.arch.abi.composed_relocations)
        while True:
            address = unsigned_of(&rows, word)
            info = composed_info(&rows) if is_composed else unsigned_of(&rows, word)
            addend = signed_of(&rows, word) if has_addends else 0
            if rows.failed:
                return 0
            kind = info & (1ULL << type_bits) - 1
            if kind != kind_before:  # linkers put those of one type together
                is_wanted, kind_before = types is None or kind in types, kind
            if is_wanted:
                entry = <Entry *>self._arena.take(sizeof(Entry))
                entry[0] = Entry(addend, kind, info >> type_bits, table)
                self._entries.add(address, <size_t>entry)

    def __len__(self):
        return self._entries.count

    def __contains__(self, address):
        return address in self._entries

    def addresses(self, kind=None):
        cdef Item item
        return [
            item.address
            for item in self._entries.items[: self._entries.count]
            if kind is None or (<Entry *><size_t>item.value).type == kind
        ]

    def addends(self):
        cdef Item item
        return {
            self._addend(<Entry *><size_t>item.value)
            for item in self._entries.items[: self._entries.count]
        }

    def at(self, address):
        cdef uint64_t wanted
        cdef Item *item = self._entries.last_at(wanted) if as_address(address, &wanted) else NULL
        if item == NULL:
            return None
        cdef const Entry *entry = <Entry *><size_t>item.value
        symbols = self._elf.linked(self._tables[entry.table])
        name, value = symbol_in(self._elf, symbols, entry.symbol)
        return Relocation(entry.type, name, value, self._addend(entry))

    cdef _addend(self, const Entry *entry):
        return entry.addend if self._tables[entry.table].type == SHT_RELA else None


def symbol_in(elf, table, uint64_t index):
    cdef int word = elf.word, size = 8 + 2 * word
    cdef bytes data = elf.part_of(table, index * size, size) if index and table else b""
    cdef Reader rows = reader(data, len(data), elf.order == "big")
    cdef Row row
    if not next_row(&rows, word, &row):
        return Referent("", None)
    return Referent(name_in(elf, elf.linked(table), row.name), row.value if row.section else None)


cdef str name_in(elf, table, uint64_t offset):
    data = elf.part_of(table, offset, USUAL_NAME) if table else b""
    if len(data) == USUAL_NAME and 0 not in data:
        data = elf.part_of(table, offset, LONGEST_NAME)
    return text(data)
