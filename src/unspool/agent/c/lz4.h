/* LZ4's block format. Successive samples of a thread share most of their stack, so a recording
 * shrinks five to fifteen times, for less work than ssh would spend on the bytes that are saved. */
#pragma once

#include "system.h"

#define LZ4_BOUND(size) ((size) + (size) / 128 + 16)

/* `out` has room for LZ4_BOUND(size) bytes. Gives how many it has used. */
size_t lz4_compress(const u8 *in, size_t size, u8 *out);

/* The same for records, by their words: over twice as fast, for a third more bytes. */
size_t lz4_compress_words(const u64 *in, size_t size, u8 *out);
