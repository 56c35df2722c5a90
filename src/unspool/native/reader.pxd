# The only way in which compiled code reads input. A read past the end gives 0 and sets
# `failed`, which stays set: parse a whole structure, then test it once.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    """
    #define UNSPOOL_HOST_IS_BIG (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
    """
    const bint HOST_IS_BIG "UNSPOOL_HOST_IS_BIG"
    uint16_t swap16 "__builtin_bswap16" (uint16_t) noexcept nogil
    uint32_t swap32 "__builtin_bswap32" (uint32_t) noexcept nogil
    uint64_t swap64 "__builtin_bswap64" (uint64_t) noexcept nogil


cdef struct Reader:
    const uint8_t *data
    uint64_t size
    uint64_t at
    bint big
    bint failed


cdef inline Reader reader(const uint8_t *data, uint64_t size, bint big) noexcept nogil:
    cdef Reader r
    r.data, r.size, r.at, r.big, r.failed = data, size, 0, big, False
    return r


cdef inline const uint8_t *take(Reader *r, uint64_t count) noexcept nogil:
    """Steps over `count` bytes. Returns where they begin, or NULL."""
    if r.failed or count > r.size - r.at:
        r.failed = True
        return NULL
    r.at += count
    return r.data + r.at - count


cdef inline void skip(Reader *r, uint64_t count, uint64_t size) noexcept nogil:
    """Steps over `count` items of a small size."""
    take(r, count * size if count <= r.size else count)


cdef inline void seek(Reader *r, uint64_t at) noexcept nogil:
    r.at = 0
    take(r, at)


cdef inline Reader part(Reader *r, uint64_t count) noexcept nogil:
    """A reader of the next `count` bytes, which `r` steps over."""
    cdef const uint8_t *data = take(r, count)
    cdef Reader inner = reader(data, 0 if r.failed else count, r.big)
    inner.failed = r.failed
    return inner


cdef inline uint64_t unsigned_of(Reader *r, int size) noexcept nogil:
    """An integer of 1, 2, 4 or 8 bytes."""
    cdef const uint8_t *data = take(r, size)
    cdef uint16_t half
    cdef uint32_t word
    cdef uint64_t wide
    if data == NULL:
        return 0
    if size == 8:
        memcpy(&wide, data, 8)
        return wide if r.big == HOST_IS_BIG else swap64(wide)
    if size == 4:
        memcpy(&word, data, 4)
        return word if r.big == HOST_IS_BIG else swap32(word)
    if size == 2:
        memcpy(&half, data, 2)
        return half if r.big == HOST_IS_BIG else swap16(half)
    if size == 1:
        return data[0]
    r.failed = True
    return 0


cdef inline int64_t signed_of(Reader *r, int size) noexcept nogil:
    return sign_extend(unsigned_of(r, size), 8 * size)


cdef inline int64_t sign_extend(uint64_t value, int bits) noexcept nogil:
    return <int64_t>(value << (64 - bits)) >> (64 - bits)


cdef inline uint8_t u8(Reader *r) noexcept nogil:
    return <uint8_t>unsigned_of(r, 1)


cdef inline uint16_t u16(Reader *r) noexcept nogil:
    return <uint16_t>unsigned_of(r, 2)


cdef inline uint32_t u32(Reader *r) noexcept nogil:
    return <uint32_t>unsigned_of(r, 4)


cdef inline uint64_t u64(Reader *r) noexcept nogil:
    return unsigned_of(r, 8)


cdef inline uint64_t uleb(Reader *r) noexcept nogil:
    cdef uint64_t value = 0, shift = 0
    cdef uint8_t byte = 0x80
    while byte & 0x80:
        byte = u8(r)
        if shift < 64:
            value |= <uint64_t>(byte & 0x7F) << shift
        elif shift > 128:  # padding without end, which each FDE would read again in its CIE
            r.failed = True
        shift += 7
    return value


cdef inline int64_t sleb(Reader *r) noexcept nogil:
    cdef uint64_t start = r.at
    cdef uint64_t value = uleb(r)
    return sign_extend(value, 7 * (r.at - start)) if 0 < r.at - start < 10 else <int64_t>value
