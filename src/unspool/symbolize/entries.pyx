"""One unit of .debug_info: its tree of entries and their values (DWARF 5, section 7.5)."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from unspool.native.pairs cimport resized
from unspool.native.reader cimport Reader, reader, seek, sleb, take, u8, u16, u64, uleb, unsigned_of
from unspool.symbolize.addresses cimport RangeMap
from unspool.symbolize.section cimport *

cdef enum:
    MOST_ATTRIBUTES = 256  # of one entry. Some take no bytes, so its size is no bound

    UT_TYPE = 2
    UT_SKELETON = 4
    UT_SPLIT_COMPILE = 5
    UT_SPLIT_TYPE = 6

    TAG_LEXICAL_BLOCK = 0x0B
    TAG_INLINED_SUBROUTINE = 0x1D
    TAG_SUBPROGRAM = 0x2E

    AT_LOW_PC = 0x11
    AT_HIGH_PC = 0x12
    AT_RANGES = 0x55
    AT_STR_OFFSETS_BASE = 0x72
    AT_ADDR_BASE = 0x73
    AT_RNGLISTS_BASE = 0x74
    AT_GNU_DWO_ID = 0x2131
    AT_GNU_RANGES_BASE = 0x2132
    AT_GNU_ADDR_BASE = 0x2133

    RLE_END_OF_LIST = 0
    RLE_BASE_ADDRESSX = 1
    RLE_STARTX_ENDX = 2
    RLE_STARTX_LENGTH = 3
    RLE_OFFSET_PAIR = 4
    RLE_BASE_ADDRESS = 5
    RLE_START_END = 6
    RLE_START_LENGTH = 7

cdef struct Attribute:
    uint32_t name
    uint32_t form
    uint64_t constant  # for FORM_IMPLICIT_CONST

cdef struct Abbreviation:
    uint32_t tag
    uint32_t first  # of its attributes
    uint32_t end
    int size  # of all their values, or -1 if it varies
    bint has_children
    bint has_code

cdef struct Node:
    uint32_t offset  # in the unit
    uint32_t abbreviation
    uint32_t parent
    uint32_t end  # the first node that is not beneath it


@cython.final
@cython.internal
cdef class Abbreviations:
    """The shapes of entries, which name theirs by a code. The table is read as far as needed."""

    cdef Section section
    cdef uint64_t unread
    cdef Sizes sizes
    cdef Abbreviation *shapes
    cdef Attribute *attributes
    cdef uint64_t count, room, attribute_count, attribute_room
    cdef uint64_t in_order  # so many of the first have the codes 1, 2, 3..., as nearly all do
    cdef dict others

    def __dealloc__(self):
        free(self.shapes)
        free(self.attributes)

    cdef inline int64_t index_of(self, uint64_t code) except -1:
        while code - 1 >= self.in_order:
            if self.others and code in self.others:
                return <uint32_t>self.others[code]
            self.read_next()
        return code - 1

    cdef int read_next(self) except -1:
        cdef Reader r = self.section.near(self.unread)
        cdef uint64_t start = r.at, code = uleb(&r), name, form
        cdef Abbreviation shape = Abbreviation(uleb(&r), self.attribute_count, 0, 0, False, False)
        cdef int size
        self.make_room()
        shape.has_children, shape.end = u8(&r), shape.first
        while code and shape.end - shape.first < MOST_ATTRIBUTES:
            name = uleb(&r)
            form = uleb(&r)
            if not name:
                break
            self.attributes[shape.end] = Attribute(name, form, 0)
            if form == FORM_IMPLICIT_CONST:
                self.attributes[shape.end].constant = sleb(&r)
            shape.end += 1
            size = size_of(form, self.sizes)
            shape.size = -1 if min(size, shape.size) < 0 else shape.size + size
            shape.has_code |= name in (AT_LOW_PC, AT_RANGES)
        if r.failed or not code or name:
            raise IndexError("an entry has no abbreviation")
        self.section.charge(r.at - start)
        self.unread += r.at - start
        if code - 1 == self.in_order == self.count:
            self.in_order += 1
        else:
            self.others[code] = self.count
        self.shapes[self.count], self.attribute_count = shape, shape.end
        self.count += 1
        return 0

    cdef int make_room(self) except -1:
        cdef uint64_t room = 2 * self.room + 8
        if self.count == self.room:
            self.shapes = <Abbreviation *>resized(self.shapes, room * sizeof(Abbreviation))
            self.room = room
        if self.attribute_count + MOST_ATTRIBUTES > self.attribute_room:
            room = 2 * self.attribute_count + MOST_ATTRIBUTES
            self.attributes = <Attribute *>resized(self.attributes, room * sizeof(Attribute))
            self.attribute_room = room
        return 0


@cython.final
cdef class Unit:
    cdef readonly object file, split_id
    cdef readonly uint64_t offset
    cdef Unit skeleton
    cdef bytes data
    cdef bint big
    cdef int version
    cdef Sizes sizes
    cdef uint64_t first_entry, lowest
    cdef Abbreviations abbreviations
    cdef uint64_t base_address, addresses_at, strings_at, range_lists_at, split_ranges_at
    cdef Node *nodes
    cdef uint32_t count
    cdef bint has_tree

    def __cinit__(self, file, uint64_t offset, Unit skeleton=None, uint32_t most=0xFFFFFFFFU):
        self.file, self.offset, self.skeleton = file, offset, skeleton
        self.lowest = self.linked().file.lowest_code
        cdef Section section = self.section(".debug_info")
        self.data = section.read(offset, min(section.length_at(offset), most))
        self.big = section.big
        section.charge(len(self.data))
        self.read_header()
        self.read_bases()

    def __dealloc__(self):
        free(self.nodes)

    cdef Unit linked(self):
        """The unit in the linked file, which has the addresses."""
        return self if self.skeleton is None else self.skeleton

    cdef Section section(self, str name):
        return self.file.sections[name]

    cdef Reader data_at(self, uint64_t offset) noexcept:
        cdef Reader r = reader(self.data, len(self.data), self.big)
        seek(&r, offset)
        return r

    cdef int read_header(self) except -1:
        cdef Reader r = self.data_at(0)
        cdef uint64_t table, kind
        initial_length(&r, &self.sizes)
        self.version = u16(&r)
        if self.version < 5:
            table = unsigned_of(&r, self.sizes.offset)
            self.sizes.address = u8(&r)
        else:
            kind = u8(&r)
            self.sizes.address = u8(&r)
            table = unsigned_of(&r, self.sizes.offset)
            if kind in (UT_SKELETON, UT_SPLIT_COMPILE):
                self.split_id = u64(&r)
            elif kind in (UT_TYPE, UT_SPLIT_TYPE):
                take(&r, 8 + self.sizes.offset)
        if r.failed or not 2 <= self.version <= 5 or self.sizes.address not in (4, 8):
            raise IndexError("the header of a unit is damaged")
        self.sizes.reference = self.sizes.offset if self.version > 2 else self.sizes.address
        self.first_entry = r.at
        key = table, self.sizes.address, self.sizes.offset, self.sizes.reference
        cdef Abbreviations new = Abbreviations()
        new.section, new.unread, new.sizes = self.section(".debug_abbrev"), table, self.sizes
        new.others = {}
        self.abbreviations = self.file.abbreviations.setdefault(key, new)
        return 0

    cdef int read_bases(self) except -1:
        """Where its part of each table begins."""
        cdef Entry root = self.entry(self.first_entry)
        cdef uint64_t length_size = 4 if self.sizes.offset == 4 else 12
        cdef Value low_pc
        if self.split_id is None:
            self.split_id = root.number_of(AT_GNU_DWO_ID)
        if self.skeleton is not None:  # its own parts begin just after their headers
            self.strings_at = length_size + 4 if self.version >= 5 else 0
            self.range_lists_at = length_size + 8
            self.base_address = self.skeleton.base_address
            return 0
        self.strings_at = root.value_of(AT_STR_OFFSETS_BASE).number
        self.range_lists_at = root.value_of(AT_RNGLISTS_BASE).number
        self.split_ranges_at = root.value_of(AT_GNU_RANGES_BASE).number
        self.addresses_at = (
            root.value_of(AT_ADDR_BASE).number or root.value_of(AT_GNU_ADDR_BASE).number
        )
        self.base_address = self.address(root.value_of(AT_LOW_PC))
        return 0

    @property
    def root(self):
        return self.entry(self.first_entry)

    cpdef Entry entry(self, uint64_t offset):
        cdef Reader r = self.data_at(offset)
        cdef Entry entry = Entry.__new__(Entry)
        cdef int64_t index = self.abbreviations.index_of(uleb(&r))
        entry.unit, entry.offset, entry.values_at = self, offset, r.at
        entry.shape = self.abbreviations.shapes[index]
        return entry

    cdef int read_tree(self) except -1:
        if self.has_tree:
            return 0
        if self.count:
            raise IndexError("its entries are damaged")  # as the first attempt has found
        cdef Reader r = self.data_at(self.first_entry)
        cdef Abbreviations table = self.abbreviations
        cdef Abbreviation *shape
        cdef uint64_t room = 0, start, code
        cdef uint32_t parent = 0, index, attribute
        while r.at < r.size and not r.failed:
            start = r.at
            if not (code := uleb(&r)):  # the end of a list of children
                if not parent:
                    break
                self.nodes[parent].end = self.count
                parent = self.nodes[parent].parent
                continue
            index = table.index_of(code)
            shape = table.shapes + index
            if shape.size >= 0:
                take(&r, shape.size)
            else:
                for attribute in range(shape.first, shape.end):
                    read_value(&r, table.attributes[attribute].form, self.sizes)
            if self.count == room:
                room = 2 * room + 64
                self.nodes = <Node *>resized(self.nodes, room * sizeof(Node))
            self.nodes[self.count] = Node(start, index, parent, self.count + 1)
            if shape.has_children:
                parent = self.count
            self.count += 1
        if r.failed or not self.count:
            raise IndexError("an entry is cut short or of an unknown form")
        while parent:  # lists that the unit's end has left open
            self.nodes[parent].end = self.count
            parent = self.nodes[parent].parent
        self.nodes[0].end, self.has_tree = self.count, True
        return 0

    cdef int64_t node_at(self, uint64_t offset) except -1:
        self.read_tree()
        cdef uint32_t last = 0, beyond = self.count, middle
        while beyond - last > 1:
            middle = last + (beyond - last) // 2
            if self.nodes[middle].offset <= offset:
                last = middle
            else:
                beyond = middle
        if self.nodes[last].offset != offset:
            raise IndexError("a reference leads to no entry")
        return last

    def functions(self):
        cdef RangeMap code = RangeMap(self.lowest)
        cdef Abbreviation *shape
        self.read_tree()
        for node in range(self.count):
            shape = self.abbreviations.shapes + self.nodes[node].abbreviation
            if shape.tag == TAG_SUBPROGRAM and shape.has_code:
                self.entry(self.nodes[node].offset).add_code(code, self.nodes[node].offset)
        return code

    def inlined_in(self, uint64_t offset):
        cdef RangeMap code = RangeMap(self.lowest)
        cdef Entry call
        for call in self.children(offset, (TAG_INLINED_SUBROUTINE,)):
            call.add_code(code, call.offset)
        return code

    cdef list children(self, uint64_t offset, tuple tags):
        cdef list found = []
        cdef uint32_t parent = self.node_at(offset), node = parent + 1, tag
        while node < self.nodes[parent].end:
            tag = self.abbreviations.shapes[self.nodes[node].abbreviation].tag
            if tag in tags:
                found.append(self.entry(self.nodes[node].offset))
            node = node + 1 if tag == TAG_LEXICAL_BLOCK else self.nodes[node].end
        return found

    cpdef str string(self, uint64_t form, uint64_t number):
        if form == FORM_STRING:
            return self.section(".debug_info").string(self.offset + number)
        if form == FORM_LINE_STRP:
            return self.section(".debug_line_str").string(number)
        if form in (FORM_STRP_SUP, FORM_GNU_STRP_ALT):
            shared = self.file.shared
            return shared.sections[".debug_str"].string(number) if shared else None
        if form in (FORM_STRX, FORM_GNU_STR_INDEX) or FORM_STRX1 <= form <= FORM_STRX4:
            number = self.strings_at + number * self.sizes.offset
            number = self.section(".debug_str_offsets").number(number, self.sizes.offset)
        elif form != FORM_STRP:
            raise IndexError("a name is not a string")
        return self.section(".debug_str").string(number)

    cdef uint64_t address(self, Value value) except? 0:
        return self.indexed_address(value.number) if is_indexed(value.form) else value.number

    cdef uint64_t indexed_address(self, uint64_t index) except? 0:
        cdef Unit linked = self.linked()
        cdef int size = self.sizes.address
        return linked.section(".debug_addr").number(linked.addresses_at + index * size, size)

    cdef int add_pairs(self, uint64_t offset, RangeMap code, uint64_t number) except -1:
        """A list of ranges before DWARF 5."""
        cdef Section section = self.linked().section(".debug_ranges")
        cdef int size = self.sizes.address
        cdef uint64_t base = self.base_address, start, end
        if self.skeleton is not None:
            offset += self.skeleton.split_ranges_at
        while True:
            section.charge(2 * size)
            start, end = section.number(offset, size), section.number(offset + size, size)
            offset += 2 * size
            if start == ~0ULL >> (64 - 8 * size):
                base = end
            elif start or end:
                code.add(base + start, base + end, number)
            else:
                return 0

    cdef int add_range_list(self, Value value, RangeMap code, uint64_t number) except -1:
        cdef Section section = self.section(".debug_rnglists")
        cdef uint64_t offset = value.number, base = self.base_address, at, kind, start, end
        cdef bint is_discarded = False
        cdef Reader r
        if value.form == FORM_RNGLISTX:
            at = self.range_lists_at + value.number * self.sizes.offset
            offset = self.range_lists_at + section.number(at, self.sizes.offset)
        while True:
            r = section.near(offset)
            at, kind = r.at, u8(&r)
            if kind == RLE_OFFSET_PAIR:
                start = base + uleb(&r)
                end = base + uleb(&r)
                if not is_discarded:
                    code.add(start, end, number)
            elif kind in (RLE_BASE_ADDRESS, RLE_BASE_ADDRESSX):
                base = self.listed_address(&r, kind)
                is_discarded = base < self.lowest or base == ~0ULL
            elif kind in (RLE_START_END, RLE_STARTX_ENDX):
                start = self.listed_address(&r, kind)
                code.add(start, self.listed_address(&r, kind), number)
            elif kind in (RLE_START_LENGTH, RLE_STARTX_LENGTH):
                start = self.listed_address(&r, kind)
                code.add(start, start + uleb(&r), number)
            elif kind == RLE_END_OF_LIST and not r.failed:
                return 0
            else:
                raise IndexError("a list of ranges is damaged")
            section.charge(r.at - at)
            offset += r.at - at

    cdef uint64_t listed_address(self, Reader *r, uint64_t kind) except? 0:
        if kind >= RLE_BASE_ADDRESS:
            return unsigned_of(r, self.sizes.address)
        return self.indexed_address(uleb(r))


cdef inline bint is_indexed(uint64_t form) noexcept:
    return form in (FORM_ADDRX, FORM_GNU_ADDR_INDEX) or FORM_ADDRX1 <= form <= FORM_ADDRX4


@cython.final
cdef class Entry:
    cdef readonly Unit unit
    cdef readonly uint64_t offset
    cdef uint64_t values_at
    cdef Abbreviation shape

    def __eq__(self, other):
        return isinstance(other, Entry) and self.unit is other.unit and self.offset == other.offset

    def __hash__(self):
        return hash(self.unit.offset + self.offset)

    @property
    def tag(self):
        return self.shape.tag

    @property
    def parent(self):
        cdef uint32_t node = self.unit.node_at(self.offset)
        cdef uint32_t parent = self.unit.nodes[node].parent
        return self.unit.entry(self.unit.nodes[parent].offset) if parent else None

    def children(self, *tags):
        return self.unit.children(self.offset, tags)

    cdef Value value_of(self, uint64_t name) except *:
        """Its form is 0 if the entry has no such attribute."""
        cdef Reader r = self.unit.data_at(self.values_at)
        cdef Attribute *attributes = self.unit.abbreviations.attributes
        cdef uint32_t wanted = self.shape.first
        cdef Value value
        while wanted < self.shape.end and attributes[wanted].name != name:
            wanted += 1
        if wanted == self.shape.end:
            return Value(0, 0)
        if attributes[wanted].form == FORM_IMPLICIT_CONST:
            return Value(FORM_IMPLICIT_CONST, attributes[wanted].constant)
        for index in range(self.shape.first, wanted + 1):
            value = read_value(&r, attributes[index].form, self.unit.sizes)
        if r.failed:
            raise IndexError("an entry is cut short or of an unknown form")
        return value

    cdef Value first_of(self, tuple names) except *:
        for name in names:
            value = self.value_of(name)
            if value.form:
                return value
        return Value(0, 0)

    cpdef number_of(self, uint64_t name):
        cdef Value value = self.value_of(name)
        return value.number if value.form else None

    def string(self, *names):
        cdef Value value = self.first_of(names)
        return self.unit.string(value.form, value.number) if value.form else None

    def referred_to(self, *names):
        cdef Value value = self.first_of(names)
        if not value.form:
            return None
        if FORM_REF1 <= value.form <= FORM_REF_UDATA:
            return self.unit.entry(value.number)
        if value.form == FORM_REF_ADDR:
            return self.unit.file.entry_at(value.number)
        if value.form in (FORM_REF_SUP4, FORM_REF_SUP8, FORM_GNU_REF_ALT) and self.unit.file.shared:
            return self.unit.file.shared.entry_at(value.number)
        raise LookupError("it is in a type unit, or in a file that is missing")

    cpdef int add_code(self, RangeMap code, uint64_t number) except -1:
        cdef Value ranges = self.value_of(AT_RANGES)
        if ranges.form and self.unit.version >= 5:
            return self.unit.add_range_list(ranges, code, number)
        if ranges.form:
            return self.unit.add_pairs(ranges.number, code, number)
        cdef Value low = self.value_of(AT_LOW_PC), high = self.value_of(AT_HIGH_PC)
        if not low.form or not high.form:
            return 0
        cdef uint64_t start = self.unit.address(low)
        if high.form == FORM_ADDR or is_indexed(high.form):
            return code.add(start, self.unit.address(high), number)
        return code.add(start, start + high.number, number)
