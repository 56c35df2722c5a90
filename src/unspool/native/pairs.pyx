"""A hash table that numbers pairs of integers."""

cimport cython
from libc.stdlib cimport free, realloc
from libc.string cimport memset

from unspool.native.hints cimport prefetch

cdef enum:
    AHEAD = 32  # buckets, whose pairs are fetched before they are moved to a larger table


cdef void *resized(void *block, size_t size) except NULL:
    block = realloc(block, size or 1)
    if block == NULL:
        raise MemoryError
    return block


cdef inline uint64_t hash_of(uint64_t first, uint64_t second) noexcept:
    return (first * 0x9E3779B97F4A7C15ULL + second) * 0xD6E8FEB86659FD93ULL >> 32


@cython.final
cdef class PairSet:
    """Gives each distinct pair the next number from 0. `pairs[number]` gives it back."""

    def __cinit__(self):
        self._mask = 255
        self._grow()

    def __dealloc__(self):
        free(self.pairs)
        free(self._buckets)

    cdef int64_t number(self, uint64_t first, uint64_t second) except -1:
        cdef uint32_t *bucket = self._bucket(first, second)
        if bucket[0]:
            return bucket[0] - 1
        self._fill(bucket, self.unlisted(first, second))
        return self.count - 1

    cdef int64_t unlisted(self, uint64_t first, uint64_t second) except -1:
        """Numbers a pair that is known to be new. It cannot be found until it is enlisted."""
        if self.count == self._room:
            self.pairs = <Pair *>resized(self.pairs, (2 * self._room + 256) * sizeof(Pair))
            self._room = 2 * self._room + 256
        self.pairs[self.count] = Pair(first, second)
        self.count += 1
        return self.count - 1

    cdef int enlist(self, uint32_t number) except -1:
        return self._fill(self._bucket(self.pairs[number].first, self.pairs[number].second), number)

    cdef int _fill(self, uint32_t *bucket, uint32_t number) except -1:
        bucket[0] = number + 1
        self._listed += 1
        return self._grow() if self._listed > self._mask // 2 else 0

    cdef int64_t find(self, uint64_t first, uint64_t second) noexcept:
        """-1 if the pair has no number yet."""
        return <int64_t>self._bucket(first, second)[0] - 1

    cdef uint32_t *_bucket(self, uint64_t first, uint64_t second) noexcept:
        """Where the pair's number plus one is, or would go."""
        cdef uint64_t at = hash_of(first, second)
        cdef uint32_t *bucket
        while True:
            bucket = self._buckets + (at & self._mask)
            if not bucket[0]:
                return bucket
            if self.pairs[bucket[0] - 1].first == first:
                if self.pairs[bucket[0] - 1].second == second:
                    return bucket
            at += 1

    cdef int _grow(self) except -1:
        cdef uint64_t n, at, size = self._mask + 1
        cdef uint32_t *old = self._buckets
        cdef uint32_t *new = <uint32_t *>resized(NULL, 2 * size * sizeof(uint32_t))
        memset(new, 0, 2 * size * sizeof(uint32_t))
        self._buckets, self._mask = new, 2 * size - 1
        for n in range(size if old else 0):
            if n + AHEAD < size and old[n + AHEAD]:
                prefetch(self.pairs + old[n + AHEAD] - 1)
            if old[n]:
                pair = self.pairs[old[n] - 1]
                at = hash_of(pair.first, pair.second)
                while new[at & self._mask]:  # by another pair, so there is nothing to compare
                    at += 1
                new[at & self._mask] = old[n]
        free(old)
        return 0
