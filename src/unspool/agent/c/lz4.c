#include "lz4.h"

enum { HASH_BITS = 12, SHORTEST_MATCH = 4, FURTHEST_MATCH = 65535, IN_TOKEN = 15 };
/* The format wants a block to end in literals, and its last match to start before those. */
enum { LAST_LITERALS = 5, LAST_MATCH = 12 };

static u32 four_bytes(const u8 *at) {
    u32 value;
    __builtin_memcpy(&value, at, sizeof value);
    return value;
}

/* What the token's four bits could not hold. */
static u8 *put_rest(u8 *out, size_t length) {
    if (length < IN_TOKEN)
        return out;
    for (length -= IN_TOKEN; length >= 255; length -= 255)
        *out++ = 255;
    *out++ = length;
    return out;
}

static u8 *put_literals(u8 *out, const u8 *from, size_t count, size_t match_code) {
    *out++ = MIN(count, IN_TOKEN) << 4 | MIN(match_code, IN_TOKEN);
    out = put_rest(out, count);
    memcpy(out, from, count);
    return out + count;
}

/* Records and stacks are aligned, so nearly all of a long match is compared by the word. */
static const u8 *end_of_match(const u8 *at, const u8 *earlier, const u8 *limit) {
    if ((at - earlier) % sizeof(long) == 0) {
        while (at < limit && (size_t)at % sizeof(long) && *at == *earlier)
            at++, earlier++;
        if ((size_t)at % sizeof(long) == 0)
            while (at + sizeof(long) <= limit && *(const long *)at == *(const long *)earlier)
                at += sizeof(long), earlier += sizeof(long);
    }
    while (at < limit && *at == *earlier)
        at++, earlier++;
    return at;
}

size_t lz4_compress(const u8 *in, size_t size, u8 *out) {
    /* What is left from an earlier block is a poor guess, but is checked like any other. */
    static u32 seen_at[1 << HASH_BITS];
    u8 *start = out;
    size_t done = 0, misses = 0;
    for (size_t at = 0; at + LAST_MATCH < size;) {
        u32 bytes = four_bytes(in + at), *slot = &seen_at[bytes * 2654435761U >> (32 - HASH_BITS)];
        size_t earlier = *slot, distance = at - earlier;
        *slot = at;
        if (earlier >= at || distance > FURTHEST_MATCH || four_bytes(in + earlier) != bytes) {
            at += 1 + misses++ / 64; /* ever faster over what does not compress */
            continue;
        }
        size_t end = end_of_match(in + at, in + earlier, in + size - LAST_LITERALS) - in;
        while (at > done && at > distance && in[at - 1] == in[at - distance - 1])
            at--;
        out = put_literals(out, in + done, at - done, end - at - SHORTEST_MATCH);
        *out++ = distance, *out++ = distance >> 8;
        out = put_rest(out, end - at - SHORTEST_MATCH);
        done = at = end, misses = 0;
    }
    return put_literals(out, in + done, size - done, 0) - start;
}
