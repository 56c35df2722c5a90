"""Symbol tables, as functions by code address."""

from collections import namedtuple

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, strcmp, strncmp

from unspool.binary.symbol_rows cimport Row, next_row, string_at
from unspool.native.address_map cimport AddressMap, as_address, end_of
from unspool.native.arena cimport Arena
from unspool.native.reader cimport Reader, reader, u8, u64

from unspool import limits
from unspool.binary.elf import SHT_DYNSYM, SHT_SYMTAB

cdef extern from "<string.h>":
    size_t strnlen(const char *, size_t) noexcept nogil

cdef enum:
    NOTYPE = 0
    FUNC = 2
    IFUNC = 10
    GLOBAL = 1
    WEAK = 2
    SHN_LORESERVE = 0xFF00  # from here on, a section index names no section
    MOST_LABELS = 64  # that are passed over on the way back to the function around an address
    LONGEST_COMPARED = 4096  # bytes of a name

cdef size_t LONGEST_NAME = limits.DEMANGLED_NAME.most

Symbol = namedtuple("Symbol", "start end name pointer is_function sized")


cdef struct Entry:
    uint64_t pointer, size, section_end
    const char *name
    uint32_t number  # in the order of the files
    uint8_t kind, binding


cdef struct Stretch:
    uint64_t start, end


cdef inline bint is_before(uint64_t address, uint64_t border, Stretch *alike) noexcept:
    """It also cuts `alike` down to the address's side of the border."""
    if address < border:
        alike.end = min(alike.end, border)
    else:
        alike.start = max(alike.start, border)
    return address < border


cdef inline size_t unversioned_length(const char *name) noexcept:
    """Of `memcpy` in `memcpy@GLIBC_2.14`."""
    cdef size_t length = strnlen(name, LONGEST_COMPARED)
    cdef const char *version = <const char *>memchr(name, c"@", length)
    return version - name if version else length


cdef inline bint is_exported(const Entry *entry) noexcept:
    return entry.binding == GLOBAL or entry.binding == WEAK


cdef inline int binding_rank(const Entry *entry) noexcept:
    return entry.binding if is_exported(entry) else WEAK + 1


cdef inline long underscores(const char *name, long length) noexcept:
    cdef long count = 0
    while count < length and name[count] in b"_.":
        count += 1
    return count


cdef bint is_more_familiar(const Entry *one, const Entry *other) noexcept:
    """Of two names for one address, such as `malloc` and `__libc_malloc`."""
    cdef long length = unversioned_length(one.name), others = unversioned_length(other.name)
    cdef long difference = (
        <long>(one.kind == NOTYPE) - <long>(other.kind == NOTYPE)
        or <long>(one.size == 0) - <long>(other.size == 0)
        or underscores(one.name, length) - underscores(other.name, others)
        or binding_rank(one) - binding_rank(other)
        or length - others
        or memcmp(one.name, other.name, length)
    )
    return difference < 0


cdef uint64_t hash_of(const char *name) noexcept:
    """Of a name without its version. It has only as many bits as three passes can sort."""
    cdef Reader r = reader(<const uint8_t *>name, unversioned_length(name), False)
    cdef uint64_t mixed = 0
    while r.at < r.size:
        mixed ^= mixed >> 32 ^ (u64(&r) if r.size - r.at >= 8 else u8(&r))
        mixed *= 0x9E3779B97F4A7C15ULL
    return mixed >> 37


cdef inline bint is_local_label(const char *name) noexcept:
    return name[0] == c"$" or (name[0] == c"." and name[1] == c"L")


cdef inline bint is_mapping_symbol(const char *name) noexcept:
    return name[0] == c"$" and name[1] in b"atdx"


cdef inline str name_text(const char *name):
    """Every symbol of a table could point into one string of megabytes."""
    return name[:strnlen(name, LONGEST_NAME)].decode("utf-8", "backslashreplace")


def dynamic_values(elf):
    cdef int word = elf.word
    cdef bytes strings, data
    cdef Reader rows
    cdef Row row
    found = {}
    for table in elf.sections:
        if table.type == SHT_DYNSYM:
            strings, data = elf.contents(elf.linked(table)), elf.entries(table, 8 + 2 * word)
            rows = reader(data, len(data), elf.order == "big")
            while next_row(&rows, word, &row):
                found.setdefault(name_text(string_at(strings, row.name)), []).append(row.value)
            break  # ELF allows one
    return found


cdef uint64_t end_of_code(list segments, address, bint is_label) except? 0:
    """Of the executable segment around an address, or 0. A label in a writable one marks data."""
    for segment in segments:
        if 0 <= address - segment.address < segment.file_size:
            return 0 if is_label and segment.writable else segment.address + segment.file_size
    return 0


@cython.final
cdef class SymbolTable:
    """The code symbols of a binary and its debug files. A Symbol is made when it is asked for."""

    cdef readonly AddressMap starts  # each once, with the greatest size that is stated for it
    cdef AddressMap _entries  # the Entries, by their start
    cdef AddressMap _exported  # indexes of `_entries`, by the hash of the name
    cdef AddressMap _marks  # the letter of each mapping symbol
    cdef Arena _arena
    cdef list _strings  # the tables that the Entries point into
    cdef list _symbols  # by index in `starts`
    cdef dict _definitions

    def __cinit__(self, arch, files, read_word):
        self._entries, self._marks, self._arena = AddressMap(), AddressMap(), Arena()
        self._strings, self._definitions = [], {}
        for elf in files:
            tables = {s.type: s for s in elf.sections if s.type in (SHT_SYMTAB, SHT_DYNSYM)}
            for table in tables.values():  # ELF allows one of each
                self._add(arch, elf, table, read_word)
        self._entries.sort()
        self._marks.sort()
        self.starts = self._distinct_starts()
        self._symbols = [None] * self.starts.count

    cdef int _add(self, arch, elf, table, read_word) except -1:
        cdef int word = elf.word
        cdef bytes strings = elf.contents(elf.linked(table))
        cdef bytes data = elf.entries(table, 8 + 2 * word)
        cdef Reader rows = reader(data, len(data), elf.order == "big")
        cdef uint64_t mask = arch.code_mask, end
        cdef bint is_listed = bool(elf.listed_sections), has_descriptors = arch.abi.descriptors
        cdef list ends = [end_of(s.address, s.size) if s.executable else None for s in elf.sections]
        cdef list segments = [segment for segment in elf.loads if segment.executable]
        cdef const char *name
        cdef Entry *entry
        cdef Row row
        cdef uint8_t mode_mark = arch.abi.mode_mark
        cdef bytes prefix = arch.abi.body_prefix
        descriptors = elf.section(".opd") if has_descriptors else None
        last = max(filter(None, ends), default=0)
        self._strings.append(strings)
        while next_row(&rows, word, &row):
            if row.kind not in (FUNC, NOTYPE, IFUNC) or not row.name:
                continue
            if row.section < len(ends) and ends[row.section] is not None:
                end = ends[row.section]
            elif row.kind != NOTYPE and descriptors and descriptors.holds(row.value):
                if not (code := read_word(row.value)):
                    continue
                row.value, end = code & mask, last
            elif not is_listed and 0 < row.section < SHN_LORESERVE:
                if has_descriptors:
                    row.value = (read_word(row.value) or 0) & mask
                end = end_of_code(segments, row.value, row.kind == NOTYPE)
            else:
                continue
            name = string_at(strings, row.name)
            if prefix and strncmp(name, prefix, len(prefix)) == 0:
                name += len(prefix)
            if mode_mark and row.other & mode_mark == mode_mark:
                row.value |= 1
            if row.kind == NOTYPE and is_local_label(name):
                if is_mapping_symbol(name):
                    self._marks.add(row.value, name[1])
            elif row.value & mask < end:
                entry = <Entry *>self._arena.take(sizeof(Entry))
                entry[0] = Entry(
                    row.value, row.size, end, name, self._entries.count, row.kind, row.binding
                )
                self._entries.add(row.value & mask, <size_t>entry)
        return 0

    cdef inline const Entry *_entry(self, Py_ssize_t index) noexcept:
        return <const Entry *><size_t>self._entries.items[index].value

    cdef AddressMap _distinct_starts(self):
        cdef AddressMap starts = AddressMap()
        cdef uint64_t start, size = 0
        cdef Py_ssize_t n
        for n in range(self._entries.count):
            start, size = self._entries.items[n].address, max(size, self._entry(n).size)
            if n + 1 == self._entries.count or self._entries.items[n + 1].address != start:
                starts.add(start, size)
                size = 0
        return starts

    def mark_at(self, address):
        cdef uint64_t wanted
        cdef Py_ssize_t count = self._marks.up_to(wanted) if as_address(address, &wanted) else 0
        return chr(self._marks.items[count - 1].value) if count else None

    def function_bounds(self):
        cdef AddressMap bounds = AddressMap()
        cdef uint64_t start, end, start_before = 1, end_before = 0
        cdef Py_ssize_t n
        for n in range(self._entries.count):
            start = self._entries.items[n].address
            end = end_of(start, self._entry(n).size)
            if self._entry(n).kind != NOTYPE and (start != start_before or end != end_before):
                bounds.add(start, 0)
                bounds.add(end, 0)
                start_before, end_before = start, end
        bounds.sort()
        return bounds

    def start_of(self, str name not None):
        cdef bytes wanted = name.encode(errors="backslashreplace")
        cdef Py_ssize_t n, first = -1
        for n in range(self._entries.count):
            if strcmp(self._entry(n).name, wanted) == 0:
                if first < 0 or self._entry(n).number < self._entry(first).number:
                    first = n
        return self._entries.items[first].address if first >= 0 else None

    def definitions(self, str name not None):
        found = self._definitions.get(name)
        if found is None:
            found = self._definitions[name] = self._defined(name.encode(errors="backslashreplace"))
        return found

    cdef set _defined(self, bytes name):
        cdef AddressMap exported = self._by_hash()
        cdef const char *wanted = name
        cdef uint64_t hashed = hash_of(wanted)
        cdef size_t length = min(len(name), LONGEST_COMPARED)
        cdef const Entry *entry
        cdef Py_ssize_t n, index
        cdef set found = set()
        for n in range(exported.below(hashed), exported.up_to(hashed)):
            index = exported.items[n].value
            entry = self._entry(index)
            if unversioned_length(entry.name) == length and not memcmp(entry.name, wanted, length):
                found.add(None if entry.kind == IFUNC else self._entries.items[index].address)
        return found

    cdef AddressMap _by_hash(self):
        cdef AddressMap exported
        cdef Py_ssize_t n
        if self._exported is None:
            exported = AddressMap()
            for n in range(self._entries.count):
                if is_exported(self._entry(n)):
                    exported.add(hash_of(self._entry(n).name), n)
            exported.sort()
            self._exported = exported
        return self._exported

    cpdef nth(self, Py_ssize_t index):
        if index < 0:
            raise IndexError(index)
        if self._symbols[index] is None:
            self._symbols[index] = self._symbol(index)
        return self._symbols[index]

    cdef _symbol(self, Py_ssize_t index):
        cdef uint64_t start = self.starts.items[index].address, end
        cdef uint64_t size = self.starts.items[index].value
        cdef Py_ssize_t n = self._entries.below(start)
        cdef const Entry *best = self._entry(n)
        for n in range(n + 1, self._entries.up_to(start)):
            if is_more_familiar(self._entry(n), best):
                best = self._entry(n)
        end = end_of(start, size) if size else best.section_end
        if not size and index + 1 < self.starts.count:
            end = min(end, self.starts.items[index + 1].address)
        name = name_text(best.name)
        return tuple.__new__(Symbol, (start, end, name, best.pointer, best.kind != NOTYPE, size > 0))

    def at(self, address):
        cdef uint64_t wanted
        cdef Stretch alike
        return self._at(wanted, &alike) if as_address(address, &wanted) else None

    def bounds_at(self, uint64_t address):
        cdef Stretch alike
        self._at(address, &alike)
        return range(alike.start, alike.end)

    cdef _at(self, uint64_t address, Stretch *alike):
        """`alike` is set to the addresses around this one that have the same answer."""
        cdef Py_ssize_t index, last = self.starts.up_to(address) - 1
        cdef uint64_t start, size
        alike.start = self.starts.items[last].address if last >= 0 else 0
        alike.end = self.starts.items[last + 1].address if last + 1 < self.starts.count else ~0ULL
        label = None
        for index in range(last, max(last - MOST_LABELS, -1), -1):
            start, size = self.starts.items[index].address, self.starts.items[index].value
            if size:
                if is_before(address, end_of(start, size), alike):
                    return self.nth(index)
                # A label inside a function does not name the gap after it.
                return label if label and label.start >= end_of(start, size) else None
            # An earlier label has ended at the next start.
            if index == last and is_before(address, self.nth(index).end, alike):
                label = self.nth(index)
        return label
