/* Loops of every width and kind, for a compiler to make vector and bit-manipulation code of. */
#include <stdint.h>

#define LOOP(name, type, result)                                                                   \
    void name##_##type(type *restrict to, const type *a, const type *b, const int *at, int n) {    \
        for (int i = 0; i < n; i++) to[i] = result;                                                \
    }

#define FOLD(name, type, step)                                                                     \
    type name##_##type(const type *a, const type *b, int n) {                                      \
        type all = 0;                                                                              \
        for (int i = 0; i < n; i++) all = step;                                                    \
        return all;                                                                                \
    }

#define NUMBERS(type)                                                                              \
    LOOP(fused, type, a[i] * b[i] + to[i] - 3)                                                     \
    LOOP(chosen, type, a[i] < b[i] ? a[i] : -b[i])                                                 \
    LOOP(divided, type, a[i] / 7 + a[i] / b[i])                                                    \
    LOOP(gathered, type, a[at[i]] + at[i])                                                         \
    LOOP(woven, type, a[2 * i] - a[2 * i + 1] + b[n - i])                                          \
    LOOP(converted, type, (float)a[i] * 0.5f)                                                      \
    FOLD(product, type, all + a[i] * b[i])                                                         \
    FOLD(largest, type, all > a[i] ? all : a[i])

#define INTEGERS(type)                                                                             \
    NUMBERS(type)                                                                                  \
    LOOP(masked, type, (a[i] & ~b[i]) ^ (to[i] | 0x70) ^ (type)1 << (b[i] & 7))                    \
    LOOP(rotated, type, a[i] << 3 | a[i] >> (8 * sizeof(type) - 3))                                \
    type added_##type(type *to, type n) { return __atomic_fetch_add(to, n, __ATOMIC_SEQ_CST); }

INTEGERS(int8_t)
INTEGERS(uint16_t)
INTEGERS(int32_t)
INTEGERS(uint64_t)
NUMBERS(float)
NUMBERS(double)
LOOP(counted, uint32_t, __builtin_popcount(a[i]) + __builtin_clz(b[i]) + __builtin_bswap32(to[i]))
