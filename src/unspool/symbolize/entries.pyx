"""The tree of debugging information entries in one unit of .debug_info (DWARF 5, section 7.5)."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free

from unspool.native.pairs cimport resized
from unspool.native.reader cimport Reader, reader, seek, sleb, take, u8, uleb, unsigned_of

cdef enum:
    MOST_ATTRIBUTES = 256  # of one entry. Some take no bytes, so its size is no bound
    FORM_STRING = 0x08
    FORM_INDIRECT = 0x16
    FORM_IMPLICIT_CONST = 0x21

cdef struct Sizes:
    int address
    int offset
    int reference  # to an entry of another unit

cdef struct Node:
    uint32_t offset  # in the unit
    uint32_t abbreviation  # where its tag lies in .debug_abbrev
    uint32_t tag
    uint32_t parent
    uint32_t end  # the number of the first entry that is not beneath it


cdef uint64_t three_bytes(Reader *r) noexcept:
    cdef uint64_t first = u8(r)
    cdef uint64_t rest = unsigned_of(r, 2)
    return first << 16 | rest if r.big else rest << 8 | first


cdef uint64_t value_of(Reader *r, uint64_t form, Sizes sizes) noexcept:
    """Steps over a value. A string gives its start, and a block nothing of use."""
    cdef uint64_t start = r.at
    if form in (0x0B, 0x0C, 0x11, 0x25, 0x29):  # data1, flag, ref1, strx1, addrx1
        return u8(r)
    if form in (0x05, 0x12, 0x26, 0x2A):  # data2, ref2, strx2, addrx2
        return unsigned_of(r, 2)
    if form in (0x27, 0x2B):  # strx3, addrx3
        return three_bytes(r)
    if form in (0x06, 0x13, 0x1C, 0x28, 0x2C):  # data4, ref4, ref_sup4, strx4, addrx4
        return unsigned_of(r, 4)
    if form in (0x07, 0x14, 0x20, 0x24):  # data8, ref8, ref_sig8, ref_sup8
        return unsigned_of(r, 8)
    # strp, sec_offset, strp_sup, line_strp, GNU_ref_alt, GNU_strp_alt
    if form in (0x0E, 0x17, 0x1D, 0x1F, 0x1F20, 0x1F21):
        return unsigned_of(r, sizes.offset)
    # udata, ref_udata, strx, addrx, loclistx, rnglistx, GNU_addr_index, GNU_str_index
    if form in (0x0F, 0x15, 0x1A, 0x1B, 0x22, 0x23, 0x1F01, 0x1F02):
        return uleb(r)
    if form == 0x01:  # addr
        return unsigned_of(r, sizes.address)
    if form == 0x10:  # ref_addr
        return unsigned_of(r, sizes.reference)
    if form == 0x0D:  # sdata
        return sleb(r)
    if form == 0x19:  # flag_present
        return 1
    if form == FORM_STRING:
        while u8(r):
            pass
    elif form in (0x09, 0x18):  # block, exprloc
        take(r, uleb(r))
    elif form in (0x0A, 0x03, 0x04):  # block1, block2, block4
        take(r, unsigned_of(r, 1 if form == 0x0A else 2 if form == 0x03 else 4))
    elif form == 0x1E:  # data16
        take(r, 16)
    else:
        r.failed = True
    return start


cdef int read_attributes(Reader *r, Reader *plan, Sizes sizes, dict found) except -1:
    """`plan` is at an abbreviation's list of names and forms. With no `found` it only skips."""
    cdef uint64_t name, form, value
    for _ in range(MOST_ATTRIBUTES):
        name = uleb(plan)
        form = uleb(plan)
        if not name:
            return 0
        if form == FORM_INDIRECT:
            form = uleb(r)
        value = <uint64_t>sleb(plan) if form == FORM_IMPLICIT_CONST else value_of(r, form, sizes)
        if found is not None:
            found[name] = form, value
    r.failed = True
    return 0


@cython.final
cdef class Fields:
    """Reads values one after another, as in a list of ranges or the header of a line table."""

    cdef bytes data
    cdef Reader r
    cdef Sizes sizes

    def __cinit__(self, bytes data not None, bint big, int address_size, int offset_size):
        self.data = data
        self.r = reader(data, len(data), big)
        self.sizes = Sizes(address_size, offset_size, offset_size)

    def read(self, uint64_t form):
        cdef uint64_t value = value_of(&self.r, form, self.sizes)
        if self.r.failed:
            raise IndexError("a value is cut short or of an unknown form")
        return value


@cython.final
cdef class Entries:
    cdef bytes data, abbreviations
    cdef bint big
    cdef Sizes sizes
    cdef Node *nodes
    cdef uint32_t count

    def __cinit__(
        self,
        bytes data not None,
        uint64_t first,
        bytes abbreviations not None,
        uint64_t table,
        bint big,
        int address_size,
        int offset_size,
        int version,
    ):
        self.data, self.abbreviations, self.big = data, abbreviations, big
        self.sizes = Sizes(address_size, offset_size, offset_size if version > 2 else address_size)
        if len(data) < 1 << 32 and len(abbreviations) < 1 << 32:
            self.read_tree(first, self.read_abbreviations(table))

    def __dealloc__(self):
        free(self.nodes)

    cdef Reader plan_at(self, uint64_t at):
        cdef Reader plan = reader(self.abbreviations, len(self.abbreviations), self.big)
        seek(&plan, at)
        return plan

    cdef Reader data_at(self, uint64_t at):
        cdef Reader r = reader(self.data, len(self.data), self.big)
        seek(&r, at)
        return r

    cdef dict read_abbreviations(self, uint64_t table):
        cdef Reader plan = self.plan_at(table)
        cdef dict places = {}
        cdef uint64_t code, name
        while code := uleb(&plan):
            places[code] = plan.at
            uleb(&plan)
            u8(&plan)
            name = 1
            while name:
                name = uleb(&plan)
                if uleb(&plan) == FORM_IMPLICIT_CONST:
                    sleb(&plan)
        return places

    cdef int read_tree(self, uint64_t first, dict places) except -1:
        cdef Reader r = self.data_at(first)
        cdef Reader plan
        cdef uint64_t room = 0, start, code
        cdef uint32_t parent = 0, place, tag
        cdef bint has_children
        while r.at < r.size and not r.failed:
            start = r.at
            if not (code := uleb(&r)):  # the end of a list of children
                if not parent:
                    break
                self.nodes[parent].end = self.count
                parent = self.nodes[parent].parent
                continue
            if (known := places.get(code)) is None:
                break
            place = known
            plan = self.plan_at(place)
            tag = uleb(&plan)
            has_children = u8(&plan)
            read_attributes(&r, &plan, self.sizes, None)
            if r.failed:
                break
            if self.count == room:
                room = 2 * room + 64
                self.nodes = <Node *>resized(self.nodes, room * sizeof(Node))
            self.nodes[self.count] = Node(start, place, tag, parent, self.count + 1)
            if has_children:
                parent = self.count
            self.count += 1
        while self.count:  # the root, and any others that damage has left open
            self.nodes[parent].end = self.count
            if not parent:
                break
            parent = self.nodes[parent].parent
        return 0

    cdef Node *node(self, uint64_t number) except NULL:
        if number >= self.count:
            raise IndexError(number)
        return &self.nodes[number]

    def at(self, uint64_t offset):
        cdef uint32_t low = 0, high = self.count, middle
        while high - low > 1:
            middle = low + (high - low) // 2
            if self.nodes[middle].offset <= offset:
                low = middle
            else:
                high = middle
        if self.node(low).offset != offset:
            raise IndexError(offset)
        return low

    def tag(self, uint64_t number):
        return self.node(number).tag

    def parent(self, uint64_t number):
        return self.node(number).parent

    def children(self, uint64_t number, tags):
        cdef uint32_t end = self.node(number).end, child = number + 1
        found = []
        while child < end:
            if self.nodes[child].tag in tags:
                found.append(child)
            child = self.nodes[child].end
        return found

    def having(self, uint32_t tag, names):
        cdef Reader plan
        cdef uint64_t name
        cdef uint32_t number
        found = []
        for number in range(self.count):
            if self.nodes[number].tag == tag:
                plan = self.plan_at(self.nodes[number].abbreviation)
                uleb(&plan)
                u8(&plan)
                while name := uleb(&plan):
                    if name in names:
                        found.append(number)
                        break
                    if uleb(&plan) == FORM_IMPLICIT_CONST:
                        sleb(&plan)
        return found

    def attributes(self, uint64_t number):
        cdef Node *node = self.node(number)
        cdef Reader r = self.data_at(node.offset)
        cdef Reader plan = self.plan_at(node.abbreviation)
        cdef dict found = {}
        uleb(&r)
        uleb(&plan)
        u8(&plan)
        read_attributes(&r, &plan, self.sizes, found)
        return found
