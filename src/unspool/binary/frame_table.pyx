"""Decodes .eh_frame and .debug_frame (DWARF 5, section 6.4, and the LSB's extensions)."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memset

from unspool.native.pairs cimport resized
from unspool.native.reader cimport (
    Reader, part, reader, seek, signed_of, sleb, take, u8, u16, u32, u64, uleb, unsigned_of,
)

cdef enum:
    COLUMNS = 128  # higher ones are vector registers
    REMEMBERED = 16  # how deep DW_CFA_remember_state may nest
    MOST_LETTERS = 16  # of a CIE's augmentation
    OMITTED = 0xFF  # the encoding of a pointer that is not there

cpdef enum How:
    SAME
    UNDEFINED
    AT_OFFSET
    IS_OFFSET
    IN_REGISTER
    AT_EXPRESSION
    IS_EXPRESSION

cdef struct Cell:
    int how
    int64_t value  # for an expression, where its length lies in the section

cdef struct State:
    Cell base  # the CFA: IN_REGISTER or IS_EXPRESSION
    int64_t offset
    Cell cells[COLUMNS]

cdef struct Cie:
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


cdef int by_start(const void *a, const void *b) noexcept nogil:
    cdef const Span *x = <const Span *>a
    cdef const Span *y = <const Span *>b
    if x.start != y.start:
        return -1 if x.start < y.start else 1
    return -1 if x.entry < y.entry else 1


cdef inline void put(State *state, uint64_t column, int how, int64_t value) noexcept:
    if column < COLUMNS:
        state.cells[column] = Cell(how, value)


@cython.final
cdef class FrameTable:
    """Indexes the FDEs itself: that takes 100 ns each, and .eh_frame_hdr may be absent."""

    cdef bytes _data
    cdef Reader _section
    cdef uint64_t _address, _mask
    cdef int _word
    cdef bint _eh
    cdef Span *_spans
    cdef Py_ssize_t _count

    def __cinit__(self, bytes data, uint64_t address, int word, bint big, bint eh, uint64_t mask):
        self._data, self._address, self._word, self._eh, self._mask = data, address, word, eh, mask
        self._section = reader(data, len(data), big)
        self._index()

    def __dealloc__(self):
        free(self._spans)

    def spans(self):
        return [(self._spans[n].start, self._spans[n].end) for n in range(self._count)]

    def span(self, uint64_t address):
        cdef Span *span = self._find(address)
        return (span.start, span.end) if span else None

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

    def row(self, uint64_t address):
        cdef Span *span = self._find(address)
        cdef Span again
        cdef Cie cie
        cdef Reader program
        cdef State initial, state, found
        cdef uint64_t pc
        cdef bint shrinks = False
        cdef State remembered[REMEMBERED]
        cdef int depth = 0, column
        if span == NULL or not self._fde(span.entry, &again, &cie, &program):
            return None
        memset(&initial, 0, sizeof(State))
        state, pc = initial, span.start
        self._run(&cie.program, &cie, &state, &initial, remembered, &depth, &pc, ~0ULL, &shrinks)
        initial, pc, shrinks = state, span.start, False
        self._run(&program, &cie, &state, &initial, remembered, &depth, &pc, address, &shrinks)
        if program.failed or cie.program.failed or state.base.how == SAME:
            return None
        found = state
        while not shrinks and not program.failed and program.at < program.size:
            self._run(&program, &cie, &state, &initial, remembered, &depth, &pc, pc, &shrinks)
        cells = tuple([
            (column, found.cells[column].how, self._value(found.cells[column]))
            for column in range(COLUMNS) if found.cells[column].how != SAME
        ])
        base = self._value(found.base)
        return (base, found.offset, cie.return_column, cie.signal, cells), shrinks

    cdef object _value(self, Cell cell):
        cdef Reader r = self._section
        if cell.how != AT_EXPRESSION and cell.how != IS_EXPRESSION:
            return cell.value
        seek(&r, cell.value)
        r = part(&r, uleb(&r))
        return b"" if r.failed else r.data[:r.size]

    cdef Span *_find(self, uint64_t address) noexcept:
        cdef Py_ssize_t low = 0, high = self._count, middle
        while low < high:
            middle = (low + high) // 2
            if self._spans[middle].start <= address:
                low = middle + 1
            else:
                high = middle
        return self._spans + low - 1 if low and address < self._spans[low - 1].end else NULL

    cdef int _index(self) except -1:
        cdef Reader r = self._section, body
        cdef Cie cie
        cdef Span span
        cdef uint64_t entry, owner
        cdef Py_ssize_t room = 0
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
        if self._count:
            qsort(self._spans, self._count, sizeof(Span), by_start)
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
        return owner == ~0ULL and not r.failed and not extra.failed

    cdef bint _fde(self, uint64_t at, Span *span, Cie *cie, Reader *program) noexcept:
        cdef Reader r = self._section
        cdef uint64_t owner
        seek(&r, at)
        r = self._entry(&r, &owner)
        if r.failed or not self._cie(owner, cie):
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

    cdef void _run(
        self, Reader *r, Cie *cie, State *state, State *initial, State *remembered, int *depth,
        uint64_t *pc, uint64_t target, bint *shrinks,
    ) noexcept:
        """Runs a program until `pc` has passed `target`. `shrinks`: it undid part of a frame."""
        cdef uint8_t op
        cdef uint64_t column, align = cie.data_align
        cdef int64_t before
        while r.at < r.size and not r.failed and pc[0] <= target:
            op, before = u8(r), state.offset
            if op >> 6 == 1:  # advance_loc
                pc[0] += (op & 63) * cie.code_align
            elif op >> 6 == 2:  # offset
                put(state, op & 63, AT_OFFSET, uleb(r) * align)
            elif op >> 6 == 3 or op == 0x06:  # restore, restore_extended
                column = uleb(r) if op == 0x06 else op & 63
                if column < COLUMNS:
                    state.cells[column] = initial.cells[column]
                shrinks[0] = True
            elif op == 0x01:  # set_loc
                pc[0] = self._pointer(r, cie.encoding) & self._mask
            elif 0x02 <= op <= 0x04:  # advance_loc1, 2 and 4
                pc[0] += unsigned_of(r, 1 << (op - 2)) * cie.code_align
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
            elif op == 0x0A and depth[0] < REMEMBERED:  # remember_state
                remembered[depth[0]] = state[0]
                depth[0] += 1
            elif op == 0x0B and depth[0]:  # restore_state
                depth[0] -= 1
                state[0] = remembered[depth[0]]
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
                    shrinks[0] = True
