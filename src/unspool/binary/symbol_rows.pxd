# An entry of an ELF symbol table, in either word size.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from unspool.native.reader cimport Reader, u8, u16, u32, u64

cdef struct Row:
    uint64_t value, size
    uint32_t name  # where it lies in the table of strings
    uint16_t section  # 0 if another file defines the symbol
    uint8_t kind, binding, other


cdef inline bint next_row(Reader *rows, int word, Row *row) noexcept:
    """False at the end of the table."""
    row.name = u32(rows)
    if word == 4:
        row.value = u32(rows)
        row.size = u32(rows)
    cdef uint8_t info = u8(rows)
    row.kind, row.binding = info & 15, info >> 4
    row.other = u8(rows)
    row.section = u16(rows)
    if word == 8:
        row.value = u64(rows)
        row.size = u64(rows)
    return not rows.failed


cdef inline const char *string_at(bytes strings, uint64_t offset) noexcept:
    """It ends in the table or with it, as Python keeps a NUL after every `bytes`."""
    return <const char *>strings + min(offset, <uint64_t>len(strings))
