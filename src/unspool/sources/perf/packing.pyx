"""Writes the SAMPLE records of the `perf` format, each with its chain and its notes."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from unspool.native.pairs cimport Pair, resized
from unspool.native.reader cimport HOST_IS_BIG, swap16, swap32, swap64
from unspool.profile.samples cimport Sample
from unspool.profile.stacks cimport StackTree
from unspool.sources.perf.records cimport HAS_CPU, HAS_TID, HAS_TIME, RECORD_SAMPLE
from unspool.walk.sites cimport NO_SITE
from unspool.walk.stretches cimport Spot
from unspool.walk.walker cimport StepKey, Walker

from unspool.frames import End, Method
from unspool.sources.perf import notes

cdef bytes SIGNATURE = notes.SIGNATURE, END_CODES = bytes(map(notes.END_CODES.index, End))
cdef uint64_t NO_TIME = 0xFFFFFFFF00000000ULL  # as perf marks a sample that has none
cdef uint8_t TOO_DEEP = notes.END_CODES.index(End.TOO_DEEP)
cdef bytes METHOD_CODES = bytes(map(notes.METHOD_CODES.index, Method))
cdef int CONTEXT = tuple(Method).index(Method.CONTEXT)
cdef int INTERRUPTED = notes.INTERRUPTED, TRAMPOLINE = notes.TRAMPOLINE
cdef int TAIL_CALLS = notes.TAIL_CALLS, ARM_CODE = notes.ARM_CODE, THUMB_CODE = notes.THUMB_CODE

cdef enum:
    KERNEL_MODE = 1
    USER_MODE = 2
    CONTEXT_KERNEL = -128
    CONTEXT_USER = -512
    # A record's size has 16 bits, and so has a compressed one's, though it may not shrink.
    MOST_ENTRIES = 6000
    LARGEST_RECORD = 10 * MOST_ENTRIES + 128
    ROOM = 64000
    MOST_CPUS = 8192  # in Linux

cdef packed struct Head:
    # Of a sample's notes.
    uint8_t end, abi, spare

cdef struct Step:
    uint64_t address
    int64_t context  # the marker that goes before it, or 0
    uint8_t method, flags, abi
    bint known


cdef Step described(Walker walker, uint32_t number) except *:
    cdef StepKey key = walker.step_key(number)
    cdef Step step = Step(
        address=key.address, context=0, method=METHOD_CODES[key.method], flags=0, abi=0, known=True
    )
    cdef Spot spot
    step.flags = INTERRUPTED * key.interrupted | TRAMPOLINE * key.trampoline
    step.flags |= TAIL_CALLS * (key.callee != NO_SITE)
    if key.site != NO_SITE:
        spot, step.abi = walker.table.spot(key.site), walker.table.home(key.site).arch.word // 4
        if spot.knows_mode and walker.table.entries[key.site].is_in_file:
            step.flags |= THUMB_CODE if spot.thumb else ARM_CODE
    if key.method == CONTEXT:
        step.context = CONTEXT_KERNEL if key.site == NO_SITE else CONTEXT_USER
    return step


@cython.final
cdef class Packer:
    cdef StackTree stacks
    cdef Walker walker
    cdef object layout_of, flush_to
    cdef Step *steps
    cdef uint64_t step_room
    cdef public bint big
    cdef readonly uint32_t cpus  # one more than the highest that a sample was taken on
    cdef uint8_t pending[ROOM]
    cdef uint8_t record[LARGEST_RECORD]
    cdef uint8_t frame_notes[2 * MOST_ENTRIES + 2]
    cdef Py_ssize_t filled, at

    def __cinit__(self, StackTree stacks not None, Walker walker not None, layout_of, flush_to):
        self.stacks, self.walker = stacks, walker
        self.layout_of, self.flush_to = layout_of, flush_to

    def __dealloc__(self):
        free(self.steps)

    def flush(self):
        if self.filled:
            self.flush_to(self.pending[:self.filled])
            self.filled = 0

    def add_record(self, bytes record not None):
        self._add(record, len(record))

    def add_samples(self, list samples not None):
        cdef uint64_t fields = 0, event_id = 0
        cdef Sample sample
        event = None
        for sample in samples:
            if sample.event is not event:
                event = sample.event
                fields, event_id = self.layout_of(sample)
            self._sample(sample, fields, event_id)

    cdef int _add(self, const uint8_t *record, Py_ssize_t size) except -1:
        if size > ROOM:
            raise ValueError("the record is too large")
        if self.filled + size > ROOM:
            self.flush()
        memcpy(self.pending + self.filled, record, size)
        self.filled += size
        return 0

    cdef inline void _u16(self, uint16_t value) noexcept:
        value = value if self.big == HOST_IS_BIG else swap16(value)
        self._bytes(&value, 2)

    cdef inline void _u32(self, uint32_t value) noexcept:
        value = value if self.big == HOST_IS_BIG else swap32(value)
        self._bytes(&value, 4)

    cdef inline void _u64(self, uint64_t value) noexcept:
        value = value if self.big == HOST_IS_BIG else swap64(value)
        self._bytes(&value, 8)

    cdef inline void _bytes(self, const void *data, Py_ssize_t size) noexcept:
        memcpy(self.record + self.at, data, size)
        self.at += size

    cdef Step *_step(self, uint64_t number) except NULL:
        cdef uint64_t room = 2 * number + 1024
        if number >= self.step_room:
            self.steps = <Step *>resized(self.steps, room * sizeof(Step))
            memset(self.steps + self.step_room, 0, (room - self.step_room) * sizeof(Step))
            self.step_room = room
        cdef Step *step = self.steps + number
        if not step.known:
            step[0] = described(self.walker, number)
        return step

    cdef int _sample(self, Sample sample, uint64_t fields, uint64_t event_id) except -1:
        cdef uint32_t stack = sample.stack, processor, entries = 0, frames = 0
        cdef Head head = Head(end=0, abi=0, spare=0)
        cdef uint64_t ip = 0
        cdef int64_t context
        cdef uint16_t mode = USER_MODE
        cdef Step *step
        pid, tid, time, cpu = sample.pid, sample.tid, sample.time_ns, sample.cpu
        self.stacks._check(stack)
        self.at = 24
        if fields & HAS_TID:
            self._u32(-1 if pid is None else <int64_t>pid)
            self._u32(-1 if tid is None else <int64_t>tid)
        if fields & HAS_TIME:
            self._u64(NO_TIME if time is None else max(time, 0))
        if fields & HAS_CPU:
            processor = -1 if cpu is None else <int64_t>cpu
            self._u32(processor)
            self._u32(0)
            if processor < MOST_CPUS:
                self.cpus = max(self.cpus, processor + 1)
        self._u64(sample.period)

        cdef Py_ssize_t chain_at = self.at
        cdef Pair node = self.stacks.nodes.pairs[stack]
        self.at += 8
        while node.first and entries < MOST_ENTRIES:
            step = self._step(node.second)
            if not frames:
                ip, mode = step.address, USER_MODE if step.abi else KERNEL_MODE
            context = step.context
            if not frames or (step.abi != 0) != (head.abi != 0):  # a filter may hide a part's first
                context = CONTEXT_USER if step.abi else CONTEXT_KERNEL
            if context:
                self._u64(context)
            self._u64(step.address)
            self.frame_notes[2 * frames], self.frame_notes[2 * frames + 1] = step.method, step.flags
            frames, entries, head.abi = frames + 1, entries + 1 + (context != 0), step.abi
            node = self.stacks.nodes.pairs[node.first - 1]
        head.end = TOO_DEEP if node.first else END_CODES[node.second]

        cdef uint32_t raw_size = (len(SIGNATURE) + sizeof(Head) + 2 * frames + 3) // 8 * 8 + 4
        self._u32(raw_size)
        cdef Py_ssize_t size = self.at + raw_size
        memset(self.record + self.at, 0, raw_size)
        self._bytes(<const char *>SIGNATURE, len(SIGNATURE))
        self._bytes(&head, sizeof(Head))
        self._bytes(self.frame_notes, 2 * frames)

        self.at = chain_at
        self._u64(entries)
        self.at = 0
        self._u32(RECORD_SAMPLE)
        self._u16(mode)
        self._u16(size)
        self._u64(event_id)
        self._u64(ip)
        return self._add(self.record, size)
