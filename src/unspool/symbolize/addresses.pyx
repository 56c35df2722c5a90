"""DWARF's tables by address: ranges of code, .debug_aranges, and line tables."""

cimport cython
from libc.stdint cimport int8_t, uint8_t
from libc.stdlib cimport free, qsort

from unspool.native.pairs cimport resized
from unspool.native.reader cimport (
    Reader,
    part,
    reader,
    seek,
    sleb,
    take,
    u8,
    u16,
    uleb,
    unsigned_of,
)
from unspool.symbolize.section cimport (
    FORM_STRING,
    Section,
    Sizes,
    Value,
    initial_length,
    read_value,
)

cdef enum:
    MOST_OVERLAPS = 1024


cdef int by_start(const void *one, const void *other) noexcept nogil:
    """Of ranges with one start, the lowest number comes last, where a search meets it first."""
    cdef const Range *a = <const Range *>one
    cdef const Range *b = <const Range *>other
    if a.start != b.start:
        return -1 if a.start < b.start else 1
    return (a.number < b.number) - (a.number > b.number)


@cython.final
cdef class RangeMap:
    def __cinit__(self, uint64_t lowest):
        self.lowest = lowest

    def __dealloc__(self):
        free(self.ranges)

    cdef int add(self, uint64_t start, uint64_t end, uint64_t number) except -1:
        if self.lowest <= start < end:
            if self.count == self.room:
                self.ranges = <Range *>resized(self.ranges, (2 * self.room + 4) * sizeof(Range))
                self.room = 2 * self.room + 4
            self.ranges[self.count] = Range(start, end, number, -1)
            self.count += 1
            self.is_sorted = False
        return 0

    cdef void sort(self) noexcept:
        cdef int64_t index, outer
        if self.count:
            qsort(self.ranges, self.count, sizeof(Range), by_start)
        for index in range(self.count):
            outer = index - 1
            while outer >= 0 and self.ranges[outer].end <= self.ranges[index].end:
                outer = self.ranges[outer].outer
            self.ranges[index].outer = outer
        self.is_sorted = True

    cdef int64_t last_up_to(self, uint64_t address) noexcept:
        """The index of the last range that starts there or before, or -1."""
        cdef int64_t last = -1, beyond = self.count, middle
        if not self.is_sorted:
            self.sort()
        while beyond - last > 1:
            middle = (last + beyond) // 2
            if self.ranges[middle].start <= address:
                last = middle
            else:
                beyond = middle
        return last

    cdef Range *find(self, uint64_t address) noexcept:
        cdef int64_t last = self.last_up_to(address)
        for _ in range(MOST_OVERLAPS):
            if last < 0:
                break
            if address < self.ranges[last].end:
                return self.ranges + last
            last = self.ranges[last].outer
        return NULL

    def at(self, uint64_t address):
        cdef Range *found = self.find(address)
        return found.number if found else None

    cpdef uint64_t holds_until(self, uint64_t address) noexcept:
        cdef int64_t following = self.last_up_to(address) + 1
        cdef uint64_t end = self.ranges[following].start if following < self.count else ~0ULL
        cdef Range *found = self.find(address)
        return min(end, found.end) if found else end

    def starts(self):
        if not self.is_sorted:
            self.sort()
        return {self.ranges[n].number: self.ranges[n].start for n in range(self.count)}


def read_aranges(Section section not None, RangeMap code not None):
    cdef bytes data = section.read(0, section.size)
    cdef Reader whole = reader(data, len(data), section.big), r
    cdef Sizes sizes
    cdef uint64_t length, header, unit, start, size
    listed = set()
    while length := initial_length(&whole, &sizes):
        r = part(&whole, length)
        u16(&r)  # the version
        unit = unsigned_of(&r, sizes.offset)
        sizes.address = u8(&r)
        if u8(&r) or sizes.address not in (4, 8):  # it has segments, or is damaged
            continue
        header = r.at + (4 if sizes.offset == 4 else 12)
        take(&r, -header % (2 * sizes.address))
        listed.add(unit)
        while r.at < r.size and not r.failed:
            start = unsigned_of(&r, sizes.address)
            size = unsigned_of(&r, sizes.address)
            code.add(start, start + size, unit)
    return listed


# DWARF 5, section 6.2.
cdef enum:
    LNS_EXTENDED = 0
    LNS_COPY = 1
    LNS_ADVANCE_PC = 2
    LNS_ADVANCE_LINE = 3
    LNS_SET_FILE = 4
    LNS_CONST_ADD_PC = 8
    LNS_FIXED_ADVANCE_PC = 9
    LNE_END_SEQUENCE = 1
    LNE_SET_ADDRESS = 2
    LNCT_PATH = 1
    LNCT_DIRECTORY_INDEX = 2

cdef struct Row:
    uint64_t address
    uint32_t file
    uint32_t line

cdef struct Opcodes:
    uint8_t instruction_size
    int8_t line_base
    uint8_t line_range
    uint8_t first_special
    Reader operand_counts


@cython.final
@cython.internal
cdef class Name:
    """Of a file or a folder, as the header has it."""

    cdef Value path
    cdef uint64_t folder


@cython.final
cdef class LineTable:
    cdef Section section
    cdef uint64_t offset
    cdef object string
    cdef list folders, files
    cdef RangeMap sequences  # a sequence is a run of rows whose addresses rise
    cdef list first_rows  # of each sequence, and of the one that is being read
    cdef Row *rows
    cdef uint64_t count, room

    def __cinit__(self, Section section not None, uint64_t offset, uint64_t lowest, string):
        self.section, self.offset, self.string = section, offset, string
        self.folders, self.files = [], []
        self.sequences, self.first_rows = RangeMap(lowest), [0]
        cdef bytes data = section.read(offset, section.length_at(offset))
        cdef Reader r = reader(data, len(data), section.big)
        section.charge(len(data))
        cdef Opcodes opcodes = self.read_header(&r)
        if r.failed or not opcodes.line_range:
            raise IndexError("the header of a line table is damaged")
        self.run(&r, opcodes)

    def __dealloc__(self):
        free(self.rows)

    cdef Opcodes read_header(self, Reader *r) except *:
        cdef Sizes sizes = Sizes(0, 0, 0)
        cdef Opcodes opcodes
        initial_length(r, &sizes)
        cdef int version = u16(r)
        if version >= 5:
            take(r, 2)  # the sizes of an address and of a segment
        cdef uint64_t program = unsigned_of(r, sizes.offset)
        program += r.at
        opcodes.instruction_size = u8(r)
        take(r, 2 if version >= 4 else 1)  # operations in an instruction, and is_stmt's default
        opcodes.line_base = <int8_t>u8(r)
        opcodes.line_range = u8(r)
        opcodes.first_special = u8(r)
        opcodes.operand_counts = part(r, opcodes.first_special - 1)
        if version >= 5:
            self.folders = described_names(r, sizes)
            self.files = described_names(r, sizes)
        else:  # these count from 1
            self.folders = [None, *plain_names(r, sizes, False)]
            self.files = [None, *plain_names(r, sizes, True)]
        seek(r, program)
        return opcodes

    cdef int run(self, Reader *r, Opcodes opcodes) except -1:
        cdef Row row = Row(0, 1, 1)
        cdef Reader operands
        cdef uint64_t first = 0
        cdef uint8_t opcode, special
        while r.at < r.size and not r.failed:
            opcode = u8(r)
            if opcode >= opcodes.first_special:
                special = opcode - opcodes.first_special
                row.address += special // opcodes.line_range * opcodes.instruction_size
                row.line += opcodes.line_base + special % opcodes.line_range
                self.add(row, first)
            elif opcode == LNS_COPY:
                self.add(row, first)
            elif opcode == LNS_ADVANCE_PC:
                row.address += uleb(r) * opcodes.instruction_size
            elif opcode == LNS_ADVANCE_LINE:
                row.line += <uint32_t>sleb(r)
            elif opcode == LNS_SET_FILE:
                row.file = uleb(r)
            elif opcode == LNS_CONST_ADD_PC:
                special = 255 - opcodes.first_special
                row.address += special // opcodes.line_range * opcodes.instruction_size
            elif opcode == LNS_FIXED_ADVANCE_PC:
                row.address += u16(r)
            elif opcode == LNS_EXTENDED:
                operands = part(r, uleb(r))
                opcode = u8(&operands)
                if opcode == LNE_SET_ADDRESS and 1 < operands.size <= 9:
                    row.address = unsigned_of(&operands, operands.size - 1)
                elif opcode == LNE_END_SEQUENCE:
                    if self.count > first:
                        number = len(self.first_rows) - 1
                        self.sequences.add(self.rows[first].address, row.address, number)
                        self.first_rows.append(self.count)
                    first, row = self.count, Row(0, 1, 1)
            else:
                seek(&opcodes.operand_counts, opcode - 1)
                for _ in range(u8(&opcodes.operand_counts)):
                    uleb(r)
        return 0

    cdef inline int add(self, Row row, uint64_t first) except -1:
        """Of the rows at one address the last counts. One that changes only the column does not."""
        cdef Row *last
        if self.count > first:
            last = self.rows + self.count - 1
            if row.address == last.address:
                last[0] = row
            if row.address <= last.address or (row.file == last.file and row.line == last.line):
                return 0
        if self.count == self.room:
            self.rows = <Row *>resized(self.rows, (2 * self.room + 64) * sizeof(Row))
            self.room = 2 * self.room + 64
        self.rows[self.count] = row
        self.count += 1
        return 0

    def at(self, uint64_t address):
        cdef Range *sequence = self.sequences.find(address)
        if not sequence:
            return None, 0
        cdef Row row = self.rows[self.row_in(sequence, address)]
        return row.file, row.line

    def holds_until(self, uint64_t address):
        cdef Range *sequence = self.sequences.find(address)
        cdef uint64_t end = self.sequences.holds_until(address), following
        if sequence:
            following = self.row_in(sequence, address) + 1
            if following < <uint64_t>self.first_rows[sequence.number + 1]:
                return min(end, self.rows[following].address)
        return end

    cdef uint64_t row_in(self, const Range *sequence, uint64_t address) except? 0:
        cdef uint64_t last = self.first_rows[sequence.number], middle
        cdef uint64_t beyond = self.first_rows[sequence.number + 1]
        while beyond - last > 1:
            middle = (last + beyond) // 2
            if self.rows[middle].address <= address:
                last = middle
            else:
                beyond = middle
        return last

    def path_parts(self, uint64_t number):
        cdef Name file = self.files[number] if number < <uint64_t>len(self.files) else None
        if file is None:
            return []
        if not file.folder:  # that of the compilation, which DWARF 5 lists again
            return [self.text(file)]
        return [self.text(self.folders[file.folder]), self.text(file)]

    cdef str text(self, Name name):
        if name.path.form == FORM_STRING:
            return self.section.string(self.offset + name.path.number)
        return self.string(name.path.form, name.path.number) or ""


cdef list plain_names(Reader *r, Sizes sizes, bint are_files):
    """Before DWARF 5: strings up to an empty one, each file's followed by three numbers."""
    cdef list names = []
    cdef Name name
    while True:
        name = Name()
        name.path = read_value(r, FORM_STRING, sizes)
        if r.failed or r.at == name.path.number + 1:
            return names
        if are_files:
            name.folder = uleb(r)
            uleb(r)  # its time
            uleb(r)  # its size
        names.append(name)


cdef list described_names(Reader *r, Sizes sizes):
    """From DWARF 5 on: the kind and form of each field, and then rows of those fields."""
    cdef list names = []
    cdef Name name
    cdef uint64_t fields = u8(r), kind, start
    cdef Reader first_field = r[0], field
    for _ in range(2 * fields):
        uleb(r)
    for _ in range(uleb(r)):
        name, field, start = Name(), first_field, r.at
        for _ in range(fields):
            kind = uleb(&field)
            value = read_value(r, uleb(&field), sizes)
            if kind == LNCT_PATH:
                name.path = value
            elif kind == LNCT_DIRECTORY_INDEX:
                name.folder = value.number
        if r.failed or r.at == start:
            break
        names.append(name)
    return names
