"""Reads the memory that the plugin writes. A wild program may have written there too."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from unspool.native.reader cimport Reader, reader, seek, take

import os

from unspool.errors import FormatError
from unspool.trace.reports import Record, Ring

cdef extern from "shared.h":
    enum: RINGS, RING_WORDS, MOST_RECORDS, HEAP_BYTES, RING_FREE, RING_LIVE, RING_ENDED

    struct ring:
        uint32_t written, taken, state, pid, tid

    struct record:
        uint64_t address, offset
        uint32_t file, instructions, length, bytes

    struct shared:
        uint32_t tracer, closed, rings_used, untraced
        ring *rings
        record *records
        uint8_t *heap
        uint32_t **words

    uint32_t acquire(uint32_t *place)
    void release(uint32_t *place, uint32_t value)

SIZE = sizeof(shared)
CAPACITY = RING_WORDS


@cython.final
cdef class Shared:
    cdef uint8_t[::1] _memory
    cdef shared *_at

    def __cinit__(self, uint8_t[::1] memory not None):
        if <size_t>len(memory) < sizeof(shared):
            raise ValueError("too little memory")
        self._memory, self._at = memory, <shared *>&memory[0]
        self._at.tracer = os.getpid()

    def rings(self):
        found = []
        for n in range(min(acquire(&self._at.rings_used), <uint32_t>RINGS)):
            state = acquire(&self._at.rings[n].state)
            if state == RING_LIVE or state == RING_ENDED:
                pid, tid = self._at.rings[n].pid, self._at.rings[n].tid
                found.append(Ring(n, pid, tid, state == RING_ENDED))
        return found

    def drain(self, uint32_t number, follow):
        cdef ring *at = &self._at.rings[number % RINGS]
        cdef uint32_t *words = self._at.words[number % RINGS]
        cdef uint32_t taken = at.taken, first, count
        cdef uint32_t left = min(<uint32_t>(acquire(&at.written) - taken), <uint32_t>RING_WORDS)
        total = left
        while left:
            first = taken % RING_WORDS
            count = min(left, <uint32_t>RING_WORDS - first, <uint32_t>RING_WORDS // 4)
            follow(<uint32_t[:count]>(words + first))
            taken, left = taken + count, left - count
            release(&at.taken, taken)
        return total

    def free(self, uint32_t number):
        release(&self._at.rings[number % RINGS].state, RING_FREE)

    def record(self, uint32_t number):
        cdef record found = self._at.records[number % MOST_RECORDS]
        cdef Reader heap = reader(self._at.heap, HEAP_BYTES, False)
        seek(&heap, found.bytes)
        cdef const uint8_t *data = take(&heap, found.length)
        if heap.failed or number >= MOST_RECORDS or not found.length:
            raise FormatError("the program has overwritten the plugin's memory")
        return Record(
            found.address, found.offset, found.file, found.instructions, data[:found.length]
        )

    def close(self):
        release(&self._at.closed, 1)
        return acquire(&self._at.untraced)
