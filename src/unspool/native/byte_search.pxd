# Finds the bytes of a block that match a pattern, 64 at a time. A loop over each byte takes many
# times as long, most of it in mispredicted branches.

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memset

from unspool.native.reader cimport Reader, take

cdef extern from *:
    """
    /* GCC and clang turn these vectors into SSE2 or NEON, and Cython has no way to spell them. */
    typedef unsigned char unspool_lanes __attribute__((vector_size(16)));

    /* Bit 8j + 4h + k of the result is set if byte 16k + 8h + j of the 64 matches. */
    static inline unsigned long long unspool_matches(
        const unsigned char *group, const unsigned char *wanted, int mask, int value
    ) {
        unspool_lanes bytes, weights, found = {0};
        unsigned long long halves[2];
        __builtin_memcpy(&weights, wanted, 16);
        _Pragma("GCC unroll 4")
        for (int k = 0; k < 4; k++, weights += weights) {
            __builtin_memcpy(&bytes, group + 16 * k, 16);
            bytes &= (unsigned char)mask;
            found |= weights & (unspool_lanes)(bytes == (unsigned char)value);
        }
        __builtin_memcpy(halves, &found, 16);
        halves[0] |= halves[1] << 4;
        return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? __builtin_bswap64(halves[0]) : halves[0];
    }
    """
    uint64_t matches_of "unspool_matches" (const uint8_t *, const uint8_t *, int, int) noexcept
    int lowest_bit "__builtin_ctzll" (uint64_t) noexcept


cdef struct ByteSearch:
    uint64_t at  # the offset of the latest match
    Reader rest
    uint8_t mask, value
    uint8_t wanted[16]  # 1 for each byte of 16 that is searched
    uint64_t group, matches  # the offset of the latest 64 bytes, and their matches still to come


cdef inline ByteSearch byte_search(
    Reader block, int first, int step, uint8_t mask, uint8_t value
) noexcept:
    """For `byte & mask == value` in `block[first::step]`. `step` is 1, 2 or 4."""
    cdef ByteSearch search
    cdef int n
    search.rest, search.matches, search.mask, search.value = block, 0, mask, value
    for n in range(16):
        search.wanted[n] = n % step == first
    return search


cdef inline bint find_next(ByteSearch *search) noexcept:
    """It finds each once, but those of one group out of order."""
    if not search.matches and not next_group(search):
        return False
    cdef int bit = lowest_bit(search.matches)
    search.at = search.group + 16 * (bit & 3) + 2 * (bit & 4) + (bit >> 3)
    search.matches &= search.matches - 1
    return True


cdef inline bint next_group(ByteSearch *search) noexcept:
    """Moves on to one that has a match."""
    cdef Reader rest = search.rest
    cdef uint64_t matches = 0, left
    cdef const uint8_t *group
    cdef uint8_t padded[64]
    while not matches and rest.at < rest.size and not rest.failed:
        search.group, left = rest.at, min(rest.size - rest.at, 64)
        group = take(&rest, left)
        if left < 64:
            memset(padded, ~search.value, 64)
            group = <uint8_t *>memcpy(padded, group, left)
        matches = matches_of(group, search.wanted, search.mask, search.value)
    search.rest.at, search.matches = rest.at, matches
    return matches != 0
