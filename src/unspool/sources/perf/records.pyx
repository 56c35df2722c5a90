"""Cuts a stream of bytes into records, and puts the kernel's records in time order."""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport free, qsort
from libc.string cimport memmove

from unspool.native.pairs cimport resized
from unspool.native.reader cimport part, reader, seek, take, u16, u32, u64

from unspool.errors import FormatError

cdef enum:
    FIRST_TOOL_RECORD = 64  # from here on, perf made the record and not the kernel
    MOST_KINDS = 256
    HEADER_SIZE = 8
    LEAST_QUEUED = 48  # what a smaller record costs in memory


class NoRecord(FormatError):
    pass


@cython.final
cdef class Layout:
    def __cinit__(self, event):
        self.event, self.fields, self.read_format = event, event.sample_type, event.read_format
        self.branch_format, self.register_mask = event.branch_sample_type, event.register_mask
        self.period, self.sample_id_all = event.period, event.sample_id_all
        self.records_switches = event.records_switches
        self.has_call_stack, self.is_bpf_output = event.has_call_stack, event.is_bpf_output
        self.reads_counts, self.counts_by_thread = event.reads_counts, event.counts_by_thread


cdef uint64_t sample_field(Reader record, uint64_t before) noexcept:
    """The word of a sample that follows the fields in `before`."""
    seek(&record, HEADER_SIZE + 8 * popcount(before))
    return u64(&record)


cdef uint64_t trailer_field(Reader record, uint64_t after) noexcept:
    """The word of any other record that the fields in `after` follow."""
    seek(&record, record.size - 8 - 8 * popcount(after))
    return u64(&record)


cdef int in_order(const void *a, const void *b) noexcept nogil:
    cdef const Entry *x = <const Entry *>a
    cdef const Entry *y = <const Entry *>b
    if x.time != y.time:
        return -1 if x.time < y.time else 1
    return -1 if x.serial < y.serial else 1


@cython.final
cdef class RecordQueue:
    def __cinit__(self, bint big):
        self.big, self.layouts, self.by_id = big, [], {}

    def __dealloc__(self):
        self.discard(self.count)
        free(self.entries)

    def add_event(self, event):
        self.layouts.append(Layout(event))
        self.by_id.update(dict.fromkeys(event.ids, self.layouts[-1]))

    cdef Layout layout_of(self, Reader record, int kind):
        """perf sees to it that the id lies at the same place in the records of every event."""
        cdef Layout first = self.layouts[0]
        cdef uint64_t fields = first.fields, event_id
        if len(self.layouts) == 1 or not fields & (HAS_ID | HAS_IDENTIFIER):
            return first
        if fields & HAS_IDENTIFIER:
            fields = 0
        if kind == RECORD_SAMPLE:
            event_id = sample_field(record, fields & (HAS_IP | HAS_TID | HAS_TIME | HAS_ADDR))
        else:
            event_id = trailer_field(record, fields & (HAS_STREAM_ID | HAS_CPU))
        return self.by_id.get(event_id, first)

    cdef int push(self, bytes owner, Reader record, int kind) except -1:
        if not self.layouts:
            raise FormatError("records come before any event is described")
        cdef Layout layout = self.layout_of(record, kind)
        cdef uint64_t fields = layout.fields, time = 0
        # Unless every record has a time, only the order in the file relates samples to mappings.
        if fields & HAS_TIME and layout.sample_id_all:
            if kind == RECORD_SAMPLE:
                time = sample_field(record, fields & (HAS_IDENTIFIER | HAS_IP | HAS_TID))
            else:
                fields &= HAS_ID | HAS_STREAM_ID | HAS_CPU | HAS_IDENTIFIER
                time = trailer_field(record, fields)
            if time == ~0ULL:
                time = 0
        if self.count == self.room:
            self.entries = <Entry *>resized(self.entries, (2 * self.room + 1024) * sizeof(Entry))
            self.room = 2 * self.room + 1024
        Py_INCREF(owner)
        self.entries[self.count] = Entry(
            time, self.serial, record.data, record.size, <PyObject *>owner, <PyObject *>layout
        )
        self.count, self.serial = self.count + 1, self.serial + 1
        self.latest = max(self.latest, time)
        self.queued_bytes += max(record.size, LEAST_QUEUED)
        return 0

    cdef Py_ssize_t ready(self, uint64_t until, uint64_t keep) noexcept:
        """Sorts the entries. Returns how many are no later than `until` or exceed `keep` bytes."""
        cdef Py_ssize_t n = 0, later
        cdef uint64_t left = self.queued_bytes
        for later in range(1, self.count):
            if in_order(self.entries + later - 1, self.entries + later) > 0:
                qsort(self.entries, self.count, sizeof(Entry), in_order)
                break
        while n < self.count and (self.entries[n].time <= until or left > keep):
            left -= max(self.entries[n].size, LEAST_QUEUED)
            n += 1
        return n

    cdef void discard(self, Py_ssize_t count) noexcept:
        cdef Py_ssize_t n
        for n in range(count):
            self.queued_bytes -= max(self.entries[n].size, LEAST_QUEUED)
            Py_XDECREF(self.entries[n].owner)
        self.count -= count
        if self.count:
            memmove(self.entries, self.entries + count, self.count * sizeof(Entry))


@cython.final
cdef class Splitter:
    cdef RecordQueue queue
    cdef bytes chunk
    cdef bytes partial  # the start of a record that the last chunk cut
    cdef Reader rest  # of the chunk
    cdef uint64_t to_skip
    cdef uint64_t just_pushed  # the last record's serial number, if it is a sample
    cdef readonly uint64_t latest, count

    def __cinit__(self, RecordQueue queue not None):
        self.queue, self.partial, self.just_pushed = queue, b"", ~0ULL

    @property
    def inside_record(self):
        return bool(self.partial or self.to_skip)

    def feed(self, bytes chunk not None):
        self.chunk, self.rest = chunk, reader(chunk, len(chunk), self.queue.big)

    def skip(self, uint64_t count):
        self.to_skip = count

    def take_rest(self):
        cdef RecordQueue queue = self.queue
        cdef Entry *last = queue.entries + queue.count - 1
        rest, self.partial = self.partial + self._some(self.rest.size), b""
        spoilt = b""
        if queue.count and last.serial == self.just_pushed:
            if not any(last.data[last.size - 8 : last.size]):
                spoilt, queue.count = last.data[:last.size], queue.count - 1
                queue.queued_bytes -= max(last.size, LEAST_QUEUED)
                Py_XDECREF(last.owner)
        return spoilt + rest

    def next_tool_record(self):
        cdef Reader record
        cdef uint64_t size
        cdef bytes owner
        cdef int kind
        self.to_skip -= len(self._some(self.to_skip))
        while self.rest.at < self.rest.size:
            size = 0 if self.partial else self._size(self.rest)
            if size and size <= self.rest.size - self.rest.at:
                owner, record = self.chunk, part(&self.rest, size)
            else:
                self.partial += self._some(max(HEADER_SIZE - len(self.partial), 0))
                size = self._size(reader(self.partial, len(self.partial), self.queue.big))
                self.partial += self._some(size - len(self.partial) if size else 0)
                if <uint64_t>len(self.partial) != size:
                    break
                owner, self.partial = self.partial, b""
                record = reader(owner, size, self.queue.big)
            kind, self.count = u32(&record), self.count + 1
            self.just_pushed = self.queue.serial if kind == RECORD_SAMPLE else ~0ULL
            if kind >= FIRST_TOOL_RECORD:
                return kind, record.data[:size]
            self.queue.push(owner, record, kind)
            self.latest = self.queue.entries[self.queue.count - 1].time
        return None

    cdef bytes _some(self, uint64_t count):
        count = min(count, self.rest.size - self.rest.at)
        return take(&self.rest, count)[:count] if count else b""

    cdef int _size(self, Reader r) except -1:
        """Of the record at `r`; 0 if its header is not all there."""
        cdef uint64_t kind = u32(&r)
        take(&r, 2)
        cdef int size = u16(&r)
        if (size < HEADER_SIZE or not 0 < kind < MOST_KINDS) and not r.failed:
            raise NoRecord("a record is damaged")
        return size
