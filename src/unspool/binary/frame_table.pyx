"""Decodes .eh_frame and .debug_frame (DWARF 5, section 6.4, and the LSB's extensions)."""

from collections import namedtuple

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from unspool.native.pairs cimport Pair, PairSet, resized
from unspool.native.reader cimport (
    Reader, part, reader, seek, signed_of, sleb, take, u8, u16, u32, u64, uleb, unsigned_of,
)

cdef extern from *:
    int lowest_bit "__builtin_ctzll" (uint64_t) noexcept nogil
    int zeros_above "__builtin_clzll" (uint64_t) noexcept nogil

cdef enum:
    COLUMNS = 128  # higher ones are vector registers
    MASK_WORDS = 2  # that hold a bit for each column
    REMEMBERED = 16  # how deep DW_CFA_remember_state may nest
    MOST_LETTERS = 16  # of a CIE's augmentation
    OMITTED = 0xFF  # the encoding of a pointer that is not there
    MOST_ROWS = 1 << 17  # of one FDE
    MOST_LINKS = 1 << 19  # in the distinct rows of a section
    NO_ROW = 0
    NO_REGISTERS = 1

cpdef enum How:
    SAME
    UNDEFINED
    AT_OFFSET
    IS_OFFSET
    IN_REGISTER
    AT_EXPRESSION
    IS_EXPRESSION

StatedRow = namedtuple("StatedRow", "base offset return_column signal registers")
StatedRegister = namedtuple("StatedRegister", "column how value")
CommonPart = namedtuple(
    "CommonPart", "code_align data_align return_column signal program", module=__name__
)
FdeSource = namedtuple("FdeSource", "common program can_be_moved highest_column")

cdef struct Cell:
    int how
    int64_t value  # for an expression, where its length lies in the section

cdef struct State:
    Cell base  # the CFA: IN_REGISTER or IS_EXPRESSION
    int64_t offset
    uint64_t touched[MASK_WORDS]  # a bit a column; the cells of the others hold rubbish
    Cell cells[COLUMNS]

cdef struct Cie:
    uint64_t entry  # where it lies in the section
    uint64_t code_align
    int64_t data_align
    uint64_t return_column
    int encoding
    int handlers_encoding
    bint augmented
    bint signal
    Reader program

cdef struct Span:
    uint64_t start
    uint64_t end
    uint64_t entry  # where its FDE lies in the section


cdef struct Machine:
    # It runs the programs of a CIE and then of an FDE.
    Cie cie
    State state
    State initial  # as the CIE's program has left it
    State remembered[REMEMBERED]
    int depth
    uint64_t pc
    bint shrinks  # it has undone a part of a frame
    bint sets_pc  # to an address, which is in the section's own encoding


cdef inline void put(State *state, uint64_t column, int how, int64_t value) noexcept:
    if column < COLUMNS:
        state.cells[column] = Cell(how, value)
        state.touched[column // 64] |= 1ULL << column % 64


cdef inline Cell cell_of(State *state, uint64_t column) noexcept:
    if column < COLUMNS and state.touched[column // 64] >> column % 64 & 1:
        return state.cells[column]
    return Cell(SAME, 0)


cdef inline bytes rest(Reader r):
    return r.data[r.at:r.size]


cdef void sort(Span *spans, Py_ssize_t count, Span *spare) noexcept:
    """A stable merge sort. Linkers leave long runs in order, which cost it nearly nothing."""
    cdef Py_ssize_t half = count // 2, left = 0, right = half
    if count < 2:
        return
    sort(spans, half, spare)
    sort(spans + half, count - half, spare)
    if spans[half - 1].start <= spans[half].start:
        return
    memcpy(spare, spans, half * sizeof(Span))
    while left < half:
        if right < count and spans[right].start < spare[left].start:
            spans[left + right - half] = spans[right]
            right += 1
        else:
            spans[left + right - half] = spare[left]
            left += 1


@cython.final
cdef class Fde:
    cdef readonly list starts, rows
    cdef readonly bint describes_epilogues


@cython.final
cdef class FrameTable:
    """Indexes the FDEs itself: that is quick, and .eh_frame_hdr may be absent.

    Equal rows get one number. A row is a chain of links in `_links`, each of which names the link
    before it: one for each register that has a rule, one for the CFA's base, one for its offset,
    and one for what the CIE adds. The number of the last link is that of the row.
    """

    cdef bytes _data
    cdef Reader _section
    cdef uint64_t _address, _mask
    cdef int _word
    cdef bint _eh
    cdef Span *_spans
    cdef Py_ssize_t _count
    cdef PairSet _links
    cdef dict _registers, _expressions  # by their last link; by where they lie

    def __cinit__(self, bytes data, uint64_t address, int word, bint big, bint eh, uint64_t mask):
        self._data, self._address, self._word, self._eh, self._mask = data, address, word, eh, mask
        self._section = reader(data, len(data), big)
        self._links, self._registers, self._expressions = PairSet(), {}, {}
        self._links.unlisted(0, 0)  # NO_ROW
        self._links.unlisted(0, 0)  # NO_REGISTERS
        self._index()

    def __dealloc__(self):
        free(self._spans)

    def addresses(self):
        cdef Reader r = self._section
        cdef uint64_t owner, end = 0
        while r.at < r.size and not r.failed:
            is_last = not self._entry(&r, &owner).size
            end = end if r.failed else r.at
            if is_last:
                break
        return range(self._address, <object>self._address + end)

    def spans(self):
        return [(self._spans[n].start, self._spans[n].end) for n in range(self._count)]

    def span(self, uint64_t address):
        cdef Span *span = self._find(address)
        return (span.start, span.end) if span else None

    def gap(self, uint64_t address):
        cdef Py_ssize_t n = self._up_to(address)
        start = self._spans[n - 1].end if n else 0
        return start, self._spans[n].start if n < self._count else self._mask

    def landing_pads(self, uint64_t address):
        cdef Span *span = self._find(address)
        cdef Reader r = self._section
        cdef Cie cie
        cdef uint64_t owner, table
        if span == NULL:
            return None
        seek(&r, span.entry)
        r = self._entry(&r, &owner)
        if not self._cie(owner, &cie) or cie.handlers_encoding == OMITTED:
            return None
        self._pointer(&r, cie.encoding)
        self._pointer(&r, cie.encoding & 0x0F)
        uleb(&r)
        table = self._pointer(&r, cie.handlers_encoding)
        return None if r.failed else (span.start, table & (self._mask | 1))

    def fde(self, uint64_t address):
        cdef Span *found = self._find(address)
        cdef Span span
        cdef Machine m
        cdef Reader program
        cdef uint64_t reached
        cdef int64_t row, last = -1
        cdef list starts = [], rows = []
        m.cie.entry = ~0ULL
        if found == NULL or not self._fde(found.entry, &span, &m.cie, &program):
            return None
        m.state.base, m.state.offset, m.depth, m.pc = Cell(SAME, 0), 0, 0, span.start
        memset(m.state.touched, 0, sizeof(m.state.touched))
        m.initial = m.state
        self._run(&m, &m.cie.program, ~0ULL)
        program.failed |= m.cie.program.failed
        m.initial, m.pc, m.shrinks = m.state, span.start, False
        while m.pc < span.end:
            reached = m.pc
            self._run(&m, &program, reached)
            program.failed |= len(rows) == MOST_ROWS
            row = NO_ROW if program.failed else self._number(&m)
            if row != last:
                starts.append(reached)
                rows.append(row)
                last = row
            if program.failed or m.pc <= reached:  # the last row holds to the end
                break
        self._run(&m, &program, ~0ULL)
        cdef Fde fde = Fde.__new__(Fde)
        fde.starts, fde.rows, fde.describes_epilogues = starts, rows, m.shrinks
        return fde

    def source(self, uint64_t address):
        cdef Span *found = self._find(address)
        cdef Span span
        cdef Machine m
        cdef Reader program
        cdef int word, highest = 0
        m.cie.entry = ~0ULL
        if found == NULL or not self._fde(found.entry, &span, &m.cie, &program):
            return None
        cdef Cie cie = m.cie
        common = cie.code_align, cie.data_align, cie.return_column, cie.signal, rest(cie.program)
        written = rest(program)
        m.state.base, m.state.offset, m.depth, m.pc, m.sets_pc = Cell(SAME, 0), 0, 0, 0, False
        memset(m.state.touched, 0, sizeof(m.state.touched))
        m.initial = m.state
        self._run(&m, &cie.program, ~0ULL)
        while program.at < program.size and not program.failed:  # a row at a time
            self._run(&m, &program, m.pc)
            for word in range(MASK_WORDS):
                if m.state.touched[word]:
                    highest = max(highest, 64 * word + 63 - zeros_above(m.state.touched[word]))
        return tuple.__new__(FdeSource, (
            tuple.__new__(CommonPart, common), written, not (m.sets_pc or program.failed), highest
        ))

    def stated(self, uint32_t row):
        if not NO_REGISTERS < row < self._links.count:
            return None
        cdef Pair cie = self._links.pairs[row]
        cdef Pair offset = self._links.pairs[cie.first >> 32]
        cdef Pair base = self._links.pairs[offset.first >> 32]
        # A NamedTuple's own constructor is Python, and several times slower.
        return tuple.__new__(StatedRow, (
            self._value(<uint8_t>base.first, base.second), <int64_t>offset.second,
            cie.second, cie.first & 1 != 0, self._registers_up_to(base.first >> 32),
        ))

    cdef int64_t _number(self, Machine *m) except -1:
        cdef State *state = &m.state
        cdef uint64_t link = NO_REGISTERS, word, left, column
        cdef Cell cell
        if state.base.how == SAME or self._links.count > MOST_LINKS:
            return NO_ROW
        for word in range(MASK_WORDS):
            left = state.touched[word]
            while left:
                column = 64 * word + lowest_bit(left)
                left &= left - 1
                cell = state.cells[column]
                if cell.how != SAME:
                    link = self._links.number(link << 32 | column << 8 | cell.how, cell.value)
        link = self._links.number(link << 32 | COLUMNS << 8 | state.base.how, state.base.value)
        link = self._links.number(link << 32, state.offset)
        return self._links.number(link << 32 | m.cie.signal, m.cie.return_column)

    cdef tuple _registers_up_to(self, uint32_t link):
        cdef Pair pair = self._links.pairs[link]
        cdef uint8_t column = pair.first >> 8 & 0xFF, how = pair.first & 0xFF
        if link <= NO_REGISTERS:
            return ()
        if (registers := self._registers.get(link)) is None:
            last = tuple.__new__(StatedRegister, (column, how, self._value(how, pair.second)))
            registers = self._registers[link] = self._registers_up_to(pair.first >> 32) + (last,)
        return registers

    cdef object _value(self, int how, int64_t value):
        cdef Reader r = self._section
        if how != AT_EXPRESSION and how != IS_EXPRESSION:
            return value
        if value not in self._expressions:
            seek(&r, value)
            r = part(&r, uleb(&r))
            self._expressions[value] = b"" if r.failed else r.data[:r.size]
        return self._expressions[value]

    cdef Span *_find(self, uint64_t address) noexcept:
        cdef Py_ssize_t n = self._up_to(address)
        return self._spans + n - 1 if n and address < self._spans[n - 1].end else NULL

    cdef Py_ssize_t _up_to(self, uint64_t address) noexcept:
        """How many FDEs start there or before."""
        cdef Py_ssize_t low = 0, high = self._count, middle
        while low < high:
            middle = (low + high) // 2
            if self._spans[middle].start <= address:
                low = middle + 1
            else:
                high = middle
        return low

    cdef int _index(self) except -1:
        cdef Reader r = self._section, body
        cdef Cie cie
        cdef Span span
        cdef uint64_t entry, owner
        cdef Span *spare
        cdef Py_ssize_t room = 0
        cie.entry = ~0ULL
        while r.at < r.size and not r.failed:
            entry = r.at
            self._entry(&r, &owner)
            # The linker leaves the FDEs of discarded functions at address 0.
            if self._fde(entry, &span, &cie, &body) and 0 < span.start < span.end:
                if self._count == room:
                    room = 2 * room + 256
                    self._spans = <Span *>resized(self._spans, room * sizeof(Span))
                self._spans[self._count] = span
                self._count += 1
        spare = <Span *>resized(NULL, self._count // 2 * sizeof(Span))
        sort(self._spans, self._count, spare)
        free(spare)
        return 0

    cdef Reader _entry(self, Reader *r, uint64_t *owner) noexcept:
        """The body of the entry at `r`. `owner` is where its CIE lies: all ones in a CIE."""
        cdef uint64_t length = u32(r), start, mark
        cdef bint wide = length == 0xFFFFFFFFU
        if wide:
            length = u64(r)
        start = r.at
        cdef Reader body = part(r, length)
        if self._eh:
            mark = u32(&body)
            owner[0] = start - mark if mark else ~0ULL
        else:
            mark = unsigned_of(&body, 8 if wide else 4)
            owner[0] = ~0ULL if mark == 0xFFFFFFFFU and not wide else mark
        return body

    cdef bint _cie(self, uint64_t at, Cie *cie) noexcept:
        cdef Reader r = self._section, letters, extra
        cdef uint64_t owner
        cdef uint8_t letter, version
        cie.entry = ~0ULL
        seek(&r, at)
        r = self._entry(&r, &owner)
        version = u8(&r)
        letters = r
        while u8(&r):
            if r.at - letters.at > MOST_LETTERS:
                return False
        if version >= 4:
            take(&r, 2)  # the sizes of an address and a segment
        cie.code_align = uleb(&r)
        cie.data_align = sleb(&r)
        cie.return_column = u8(&r) if version == 1 else uleb(&r)
        cie.encoding, cie.handlers_encoding, cie.signal = 0, OMITTED, False
        letter = u8(&letters)
        cie.augmented = letter == b"z"
        extra = part(&r, uleb(&r) if cie.augmented else 0)
        while letter:
            if letter == b"R":
                cie.encoding = u8(&extra)
            elif letter == b"L":
                cie.handlers_encoding = u8(&extra)
            elif letter == b"P":
                self._pointer(&extra, u8(&extra) & 0x0F)
            elif letter == b"S":
                cie.signal = True
            elif not cie.augmented:  # then nothing says how much data the letter has
                return False
            letter = u8(&letters)
        cie.program = r
        if owner != ~0ULL or r.failed or extra.failed:
            return False
        cie.entry = at
        return True

    cdef bint _fde(self, uint64_t at, Span *span, Cie *cie, Reader *program) noexcept:
        """`cie` is read only if it is not the one that this FDE belongs to already."""
        cdef Reader r = self._section
        cdef uint64_t owner
        seek(&r, at)
        r = self._entry(&r, &owner)
        if r.failed or owner == ~0ULL or owner != cie.entry and not self._cie(owner, cie):
            return False
        span.entry = at
        span.start = self._pointer(&r, cie.encoding) & self._mask
        span.end = span.start + self._pointer(&r, cie.encoding & 0x0F)
        if cie.augmented:
            take(&r, uleb(&r))
        program[0] = r
        return not r.failed

    cdef uint64_t _pointer(self, Reader *r, int encoding) noexcept:
        cdef uint64_t here = self._address + (r.data + r.at - self._section.data), value
        cdef int form = encoding & 7
        if form == 1:
            value = <uint64_t>sleb(r) if encoding & 8 else uleb(r)
        elif form > 4 or encoding & 0xE0:  # relative to text, data or a function, or indirect
            r.failed = True
            return 0
        elif encoding & 8:
            value = signed_of(r, 1 << (form - 1) if form else self._word)
        else:
            value = unsigned_of(r, 1 << (form - 1) if form else self._word)
        return value + here if encoding & 0x10 else value

    cdef int64_t _block(self, Reader *r) noexcept:
        cdef int64_t at = r.data + r.at - self._section.data
        take(r, uleb(r))
        return at

    cdef void _run(self, Machine *m, Reader *r, uint64_t target) noexcept:
        """Runs a program until its pc has passed `target`."""
        cdef Cie *cie = &m.cie
        cdef State *state = &m.state
        cdef State *initial = &m.initial
        cdef Cell cell
        cdef uint8_t op
        cdef uint64_t column, align = cie.data_align
        cdef int64_t before
        while r.at < r.size and not r.failed and m.pc <= target:
            op, before = u8(r), state.offset
            if op >> 6 == 1:  # advance_loc
                m.pc += (op & 63) * cie.code_align
            elif op >> 6 == 2:  # offset
                put(state, op & 63, AT_OFFSET, uleb(r) * align)
            elif op >> 6 == 3 or op == 0x06:  # restore, restore_extended
                column = uleb(r) if op == 0x06 else op & 63
                cell = cell_of(initial, column)
                put(state, column, cell.how, cell.value)
                m.shrinks = True
            elif op == 0x01:  # set_loc
                m.pc, m.sets_pc = self._pointer(r, cie.encoding) & self._mask, True
            elif 0x02 <= op <= 0x04:  # advance_loc1, 2 and 4
                m.pc += unsigned_of(r, 1 << (op - 2)) * cie.code_align
            elif op in (0x05, 0x07, 0x08, 0x09, 0x10, 0x11, 0x14, 0x15, 0x16, 0x2F):
                column = uleb(r)
                if op == 0x05:  # offset_extended
                    put(state, column, AT_OFFSET, uleb(r) * align)
                elif op == 0x07:  # undefined
                    put(state, column, UNDEFINED, 0)
                elif op == 0x08:  # same_value
                    put(state, column, SAME, 0)
                elif op == 0x09:  # register
                    put(state, column, IN_REGISTER, uleb(r))
                elif op == 0x10:  # expression
                    put(state, column, AT_EXPRESSION, self._block(r))
                elif op == 0x11:  # offset_extended_sf
                    put(state, column, AT_OFFSET, sleb(r) * align)
                elif op == 0x14:  # val_offset
                    put(state, column, IS_OFFSET, uleb(r) * align)
                elif op == 0x15:  # val_offset_sf
                    put(state, column, IS_OFFSET, sleb(r) * align)
                elif op == 0x16:  # val_expression
                    put(state, column, IS_EXPRESSION, self._block(r))
                else:  # GNU_negative_offset_extended
                    put(state, column, AT_OFFSET, -(uleb(r) * align))
            elif op == 0x0A and m.depth < REMEMBERED:  # remember_state
                m.remembered[m.depth] = state[0]
                m.depth += 1
            elif op == 0x0B and m.depth:  # restore_state
                m.depth -= 1
                state[0] = m.remembered[m.depth]
            elif op in (0x0C, 0x0D, 0x12):  # def_cfa, def_cfa_register, def_cfa_sf
                state.base = Cell(IN_REGISTER, uleb(r))
                if op != 0x0D:
                    state.offset = uleb(r) if op == 0x0C else sleb(r) * align
            elif op in (0x0E, 0x13):  # def_cfa_offset, def_cfa_offset_sf
                state.offset = uleb(r) if op == 0x0E else sleb(r) * align
            elif op == 0x0F:  # def_cfa_expression
                state.base = Cell(IS_EXPRESSION, self._block(r))
            elif op == 0x2E:  # GNU_args_size
                uleb(r)
            elif op == 0x2B:  # 0x2B to 0x2D say whether the return address is signed, but the
                uleb(r)  # walk strips every one, since other methods cannot tell
                sleb(r)
            elif op not in (0x00, 0x2C, 0x2D):
                r.failed = True
            if op in (0x0C, 0x0E, 0x12, 0x13) and state.base.value == initial.base.value:
                if state.offset == initial.offset and (op == 0x0C or before > state.offset):
                    m.shrinks = True
