from libc.stdint cimport uint64_t

from unspool.native.reader cimport Reader, sleb, take, u8, u32, u64, uleb, unsigned_of


cdef class Section:
    cdef readonly uint64_t size
    cdef bint big
    cdef object _read
    cdef dict _pages
    cdef uint64_t _allowance

    cpdef bytes read(self, uint64_t offset, uint64_t size)
    cdef Reader near(self, uint64_t offset) except *
    cdef uint64_t number(self, uint64_t offset, int size) except? 0
    cpdef str string(self, uint64_t offset)
    cpdef uint64_t length_at(self, uint64_t offset) except? 0
    cdef int charge(self, uint64_t count) except -1


# How a value is encoded (DWARF 5, section 7.5.6).
cdef enum:
    FORM_ADDR = 0x01
    FORM_BLOCK2 = 0x03
    FORM_BLOCK4 = 0x04
    FORM_DATA2 = 0x05
    FORM_DATA4 = 0x06
    FORM_DATA8 = 0x07
    FORM_STRING = 0x08
    FORM_BLOCK = 0x09
    FORM_BLOCK1 = 0x0A
    FORM_DATA1 = 0x0B
    FORM_FLAG = 0x0C
    FORM_SDATA = 0x0D
    FORM_STRP = 0x0E
    FORM_UDATA = 0x0F
    FORM_REF_ADDR = 0x10
    FORM_REF1 = 0x11
    FORM_REF2 = 0x12
    FORM_REF4 = 0x13
    FORM_REF8 = 0x14
    FORM_REF_UDATA = 0x15
    FORM_INDIRECT = 0x16
    FORM_SEC_OFFSET = 0x17
    FORM_EXPRLOC = 0x18
    FORM_FLAG_PRESENT = 0x19
    FORM_STRX = 0x1A
    FORM_ADDRX = 0x1B
    FORM_REF_SUP4 = 0x1C
    FORM_STRP_SUP = 0x1D
    FORM_DATA16 = 0x1E
    FORM_LINE_STRP = 0x1F
    FORM_REF_SIG8 = 0x20
    FORM_IMPLICIT_CONST = 0x21
    FORM_LOCLISTX = 0x22
    FORM_RNGLISTX = 0x23
    FORM_REF_SUP8 = 0x24
    FORM_STRX1 = 0x25
    FORM_STRX2 = 0x26
    FORM_STRX3 = 0x27
    FORM_STRX4 = 0x28
    FORM_ADDRX1 = 0x29
    FORM_ADDRX2 = 0x2A
    FORM_ADDRX3 = 0x2B
    FORM_ADDRX4 = 0x2C
    FORM_GNU_ADDR_INDEX = 0x1F01
    FORM_GNU_STR_INDEX = 0x1F02
    FORM_GNU_REF_ALT = 0x1F20
    FORM_GNU_STRP_ALT = 0x1F21

cdef struct Sizes:
    int address
    int offset
    int reference  # to an entry of another unit

cdef struct Value:
    uint64_t form
    uint64_t number  # of an inline string, where it starts


cdef inline uint64_t initial_length(Reader *r, Sizes *sizes) noexcept:
    """Of a unit or a table. Its form says whether the offsets in it have 32 bits or 64."""
    cdef uint64_t length = u32(r)
    sizes.offset = 8 if length == 0xFFFFFFFFU else 4
    return u64(r) if sizes.offset == 8 else length


cdef inline int size_of(uint64_t form, Sizes sizes) noexcept:
    """-1 if only the value itself can tell."""
    if form in (FORM_FLAG_PRESENT, FORM_IMPLICIT_CONST):
        return 0
    if form in (FORM_DATA1, FORM_FLAG, FORM_REF1, FORM_STRX1, FORM_ADDRX1):
        return 1
    if form in (FORM_DATA2, FORM_REF2, FORM_STRX2, FORM_ADDRX2):
        return 2
    if form in (FORM_STRX3, FORM_ADDRX3):
        return 3
    if form in (FORM_DATA4, FORM_REF4, FORM_REF_SUP4, FORM_STRX4, FORM_ADDRX4):
        return 4
    if form in (FORM_DATA8, FORM_REF8, FORM_REF_SIG8, FORM_REF_SUP8):
        return 8
    if form == FORM_DATA16:
        return 16
    if form in (FORM_SEC_OFFSET, FORM_STRP, FORM_LINE_STRP, FORM_STRP_SUP):
        return sizes.offset
    if form in (FORM_GNU_REF_ALT, FORM_GNU_STRP_ALT):
        return sizes.offset
    if form == FORM_ADDR:
        return sizes.address
    return sizes.reference if form == FORM_REF_ADDR else -1


cdef inline Value read_value(Reader *r, uint64_t form, Sizes sizes) noexcept:
    """A block is stepped over, and gives nothing of use."""
    if form == FORM_INDIRECT:
        form = uleb(r)
    cdef int size = size_of(form, sizes)
    cdef uint64_t number = r.at, rest
    if size == 0:
        number = 1
    elif size == 3:
        number = u8(r)
        rest = unsigned_of(r, 2)
        number = number << 16 | rest if r.big else rest << 8 | number
    elif size == 16:
        take(r, size)
    elif size > 0:
        number = unsigned_of(r, size)
    elif form in (FORM_UDATA, FORM_REF_UDATA, FORM_LOCLISTX, FORM_RNGLISTX):
        number = uleb(r)
    elif form in (FORM_STRX, FORM_ADDRX, FORM_GNU_STR_INDEX, FORM_GNU_ADDR_INDEX):
        number = uleb(r)
    elif form == FORM_SDATA:
        number = sleb(r)
    elif form == FORM_STRING:
        while u8(r):
            pass
    elif form in (FORM_BLOCK, FORM_EXPRLOC):
        take(r, uleb(r))
    elif form in (FORM_BLOCK1, FORM_BLOCK2, FORM_BLOCK4):
        take(r, unsigned_of(r, 1 if form == FORM_BLOCK1 else 2 if form == FORM_BLOCK2 else 4))
    else:
        r.failed = True
    return Value(form, number)
