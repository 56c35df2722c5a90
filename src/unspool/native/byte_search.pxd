# Finds the bytes of a block that match a pattern, 64 at a time. A loop over each byte takes several
# times as long, most of it in mispredicted branches.

from libc.stdint cimport uint8_t, uint64_t

from unspool.native.reader cimport Reader, part, u8, u64

cdef extern from *:
    int lowest_bit "__builtin_ctzll" (uint64_t) noexcept nogil


cdef struct ByteSearch:
    uint64_t at  # the offset of the latest match
    Reader rest
    uint64_t mask, value  # each in all 8 bytes
    uint64_t lanes  # a bit for each of 64 bytes: is it searched?
    uint64_t group, matches  # the offset of the latest 64 bytes, and those still to be told of


cdef inline ByteSearch byte_search(
    Reader block, int first, int step, uint8_t mask, uint8_t value
) noexcept nogil:
    """`byte & mask == value` in `block[first::step]`. `first` < `step`, which is 1, 2 or 4."""
    cdef ByteSearch search
    search.rest, search.matches = block, 0
    search.rest.big = False
    search.mask, search.value = mask * 0x0101010101010101ULL, value * 0x0101010101010101ULL
    search.lanes = (~0ULL // ((1ULL << step) - 1)) << first
    return search


cdef inline uint64_t zero_bytes(uint64_t word) noexcept nogil:
    """Bit n is set if byte n is 0."""
    cdef uint64_t low = 0x7F7F7F7F7F7F7F7FULL
    cdef uint64_t tops = ~(((word & low) + low) | word | low)
    return tops * 0x0002040810204081ULL >> 56


cdef inline uint64_t matches_in_group(ByteSearch *search) noexcept nogil:
    cdef uint64_t found = 0, n
    cdef Reader group
    if search.rest.size - search.rest.at >= 64:
        group = part(&search.rest, 64)
        for n in range(8):
            found |= zero_bytes(u64(&group) & search.mask ^ search.value) << 8 * n
    else:
        for n in range(search.rest.size - search.rest.at):
            found |= <uint64_t>(u8(&search.rest) & search.mask == search.value & 0xFF) << n
    return found & search.lanes


cdef inline bint find_next(ByteSearch *search) noexcept nogil:
    while not search.matches:
        if search.rest.at == search.rest.size or search.rest.failed:
            return False
        search.group = search.rest.at
        search.matches = matches_in_group(search)
    search.at = search.group + lowest_bit(search.matches)
    search.matches &= search.matches - 1
    return True
