#include "lz4.h"

enum { HASH_BITS = 12, SHORTEST_MATCH = 4, FURTHEST_MATCH = 65535, IN_TOKEN = 15 };
/* The format wants a block to end in literals, and its last match to start before those. */
enum { LAST_LITERALS = 5, LAST_MATCH = 12 };
enum { WORD = sizeof(u64), LONG_MATCH = 6 /* words */ };

/* Where some bytes were last seen. What is left from an earlier block is a poor guess, but is
 * checked like any other. */
static u32 seen_at[1 << HASH_BITS];

static size_t swap_seen(u32 bytes, size_t at) {
    u32 *slot = &seen_at[bytes * 2654435761U >> (32 - HASH_BITS)], earlier = *slot;
    *slot = at;
    return at - earlier;
}

static bool can_refer(size_t at, size_t distance) {
    return distance - 1 < MIN(at, FURTHEST_MATCH);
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

/* `count` literals, and then a match unless its `length` is 0. */
static inline u8 *put_sequence(u8 *out, const void *literals, size_t count, size_t distance,
                               size_t length) {
    const u8 *from = literals;
    size_t code = length ? length - SHORTEST_MATCH : 0;
    *out++ = MIN(count, IN_TOKEN) << 4 | MIN(code, IN_TOKEN);
    out = put_rest(out, count);
    for (; count >= WORD; count -= WORD, out += WORD, from += WORD)
        __builtin_memcpy(out, from, WORD);
    while (count--)
        *out++ = *from++;
    if (!length)
        return out;
    *out++ = distance, *out++ = distance >> 8;
    return put_rest(out, code);
}

static u32 four_bytes(const u8 *at) {
    u32 value;
    __builtin_memcpy(&value, at, sizeof value);
    return value;
}

size_t lz4_compress(const u8 *in, size_t size, u8 *out) {
    u8 *start = out;
    size_t done = 0, misses = 0, limit = size - LAST_LITERALS;
    for (size_t at = 0; at + LAST_MATCH < size;) {
        size_t distance = swap_seen(four_bytes(in + at), at), end = at + SHORTEST_MATCH;
        if (!can_refer(at, distance) || four_bytes(in + at - distance) != four_bytes(in + at)) {
            at += 1 + misses++ / 64; /* ever faster over what does not compress */
            continue;
        }
        while (end + 4 < limit && four_bytes(in + end) == four_bytes(in + end - distance))
            end += 4;
        while (end < limit && in[end] == in[end - distance])
            end++;
        out = put_sequence(out, in + done, at - done, distance, end - at);
        done = at = end, misses = 0;
    }
    return put_sequence(out, in + done, size - done, 0, 0) - start;
}

static u32 folded(const u64 *word) {
    u64 mixed = word[0] + 3 * word[1];
    return mixed + (mixed >> 32);
}

/* After the few words in which a stack differs from an earlier one, it matches on at the same
 * distance. So that is tried first. Two words are hashed, as one alone recurs too often. */
size_t lz4_compress_words(const u64 *in, size_t size, u8 *out) {
    u8 *start = out;
    size_t count = size / WORD, done = 0, usual = 0;
    for (size_t at = 0; at + 2 < count;) {
        size_t back = swap_seen(folded(in + at), at * WORD) / WORD;
        if (usual && in[at] == in[at - usual])
            back = usual;
        else if (!can_refer(at * WORD, back * WORD) || in[at] != in[at - back] ||
                 in[at + 1] != in[at + 1 - back]) {
            at++;
            continue;
        }
        size_t end = at + 1;
        while (end < count - 1 && in[end] == in[end - back])
            end++;
        usual = end - at >= LONG_MATCH ? back : usual;
        out = put_sequence(out, in + done, (at - done) * WORD, back * WORD, (end - at) * WORD);
        done = at = end;
    }
    return put_sequence(out, in + done, size - done * WORD, 0, 0) - start;
}
