"""Takes records from the queue: decodes each sample, walks its stack and interns it."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from unspool.native.hints cimport prefetch_once
from unspool.native.reader cimport Reader, part, reader, skip, take, u8, u16, u32, u64
from unspool.profile.samples cimport Sample
from unspool.profile.stacks cimport StackTree
from unspool.sources.perf.aligner cimport Aligner
from unspool.sources.perf.records cimport (
    HAS_ADDR, HAS_BRANCH_STACK, HAS_CALLCHAIN, HAS_CPU, HAS_ID, HAS_IDENTIFIER, HAS_IP,
    HAS_PERIOD, HAS_RAW, HAS_READ, HAS_REGS_USER, HAS_STACK_USER, HAS_STREAM_ID, HAS_TID,
    HAS_TIME, RECORD_SAMPLE, Entry, Layout, RecordQueue, popcount,
)
from unspool.sources.perf.registers cimport ends_at_page, take_registers
from unspool.walk.compiled cimport CompiledRule
from unspool.walk.machine cimport Memory, Registers
from unspool.walk.sites cimport ARM_MODE, NO_SITE, THUMB_MODE, UNKNOWN_MODE, SiteTable
from unspool.walk.space cimport AddressSpace
from unspool.walk.stitcher cimport Stitcher
from unspool.walk.walker cimport Found, Walker

from unspool.frames import End, Method
from unspool.sources.perf import notes

cdef int CONTEXT = tuple(Method).index(Method.CONTEXT)
cdef int FROM_CHAIN = tuple(Method).index(Method.CALLCHAIN)
cdef int CHAIN_ENDED = tuple(End).index(End.CALLCHAIN), NO_STACK = tuple(End).index(End.NO_STACK)
cdef int OUTERMOST = tuple(End).index(End.OUTERMOST)
cdef bytes SIGNATURE = notes.SIGNATURE, STORED_ENDS = notes.ends_by_code()
cdef int INTERRUPTED = notes.INTERRUPTED, TRAMPOLINE = notes.TRAMPOLINE
cdef int TAIL_CALLS = notes.TAIL_CALLS, ARM_CODE = notes.ARM_CODE, THUMB_CODE = notes.THUMB_CODE
cdef int RULED_OUT = notes.RULED_OUT
cdef int TRUNCATED = tuple(End).index(End.STACK_TRUNCATED)
cdef int UNREADABLE = tuple(End).index(End.UNREADABLE_MEMORY)
# From here on a time is made up. perf gives such to the waits that it has summed.
cdef uint64_t NO_TIME = 0xFFFFFFFF00000000ULL

cdef enum:
    RECORD_MMAP2 = 10
    RECORD_CALLCHAIN_DEFERRED = 22
    PROT_EXEC = 4
    MODE_MASK = 7
    MODE_USER = 2
    MODE_GUEST_KERNEL = 4
    MODE_GUEST_USER = 5
    EXACT_IP = 1 << 14
    # perf_event_read_format
    FORMAT_TIMES = 3
    FORMAT_ID = 4
    FORMAT_GROUP = 8
    FORMAT_LOST = 16
    # In a call chain:
    CONTEXT_USER = -512
    CONTEXT_USER_DEFERRED = -640
    CONTEXT_LOWEST = -4095

cdef struct Fields:
    uint64_t ip, time, period, abi
    int32_t pid, tid
    int32_t cpu  # -1 if it is not known
    int mode
    Reader counts, chain, raw, branches, registers, stack
    bint stack_is_cut
    bint is_precise  # `ip` is the instruction that caused the event, which has run


cdef Reader take_counts(Reader *r, uint64_t format) noexcept:
    """For each event its value, id and losses. Times precede a group, but follow a lone value."""
    cdef uint64_t words = 1 + popcount(format & (FORMAT_ID | FORMAT_LOST)), count
    if not format & FORMAT_GROUP:
        return part(r, 8 * (words + popcount(format & FORMAT_TIMES)))
    count = u64(r)
    skip(r, popcount(format & FORMAT_TIMES), 8)
    return part(r, 8 * words * min(count, r.size))


cdef bint decode(Reader r, Layout layout, Fields *out) noexcept:
    cdef uint64_t fields = layout.fields, count
    take(&r, 4)
    cdef int misc = u16(&r)
    out.mode, out.is_precise, out.cpu = misc & MODE_MASK, misc & EXACT_IP != 0, -1
    take(&r, 10 if fields & HAS_IDENTIFIER else 2)
    out.ip = u64(&r) if fields & HAS_IP else 0
    out.pid = u32(&r) if fields & HAS_TID else -1
    out.tid = u32(&r) if fields & HAS_TID else -1
    out.time = u64(&r) if fields & HAS_TIME else 0
    skip(&r, popcount(fields & (HAS_ADDR | HAS_ID | HAS_STREAM_ID)), 8)
    if fields & HAS_CPU:
        out.cpu = u32(&r)
        take(&r, 4)
    out.period = u64(&r) if fields & HAS_PERIOD else layout.period
    if fields & HAS_READ:
        out.counts = take_counts(&r, layout.read_format)
    count = u64(&r) if fields & HAS_CALLCHAIN else 0
    out.chain = part(&r, 8 * min(count, r.size))
    out.raw = part(&r, u32(&r) if fields & HAS_RAW else 0)
    if fields & HAS_BRANCH_STACK:
        count = min(u64(&r), r.size)
        skip(&r, layout.branch_format >> 17 & 1, 8)  # the hardware's index
        out.branches = part(&r, 24 * count)
        skip(&r, count, 8 * (layout.branch_format >> 19 & 1))  # their counters
    out.abi = u64(&r) if fields & HAS_REGS_USER else 0
    out.registers = part(&r, 8 * popcount(layout.register_mask) if out.abi else 0)
    out.stack = part(&r, u64(&r) if fields & HAS_STACK_USER else 0)
    count = u64(&r) if out.stack.size else 0  # the rest of the copy is a stale buffer
    out.stack_is_cut = 0 < out.stack.size <= count
    out.stack.size = min(out.stack.size, count)
    return not r.failed


cdef inline void warm_up(const Entry *entry) noexcept:
    """A record waits in the queue long enough to leave the processor's cache."""
    cdef uint64_t line
    for line in range(min(entry.size, 2048) // 64):
        prefetch_once(entry.data + 64 * line)
    prefetch_once(entry.data + max(entry.size, 24) - 24)  # how much of the stack copy is filled


cdef uint64_t cookie_of(Reader chain) noexcept:
    """Of a chain whose user part comes in a later record; else 0."""
    take(&chain, chain.size - 16)
    return u64(&chain) if <int64_t>u64(&chain) == CONTEXT_USER_DEFERRED else 0


cdef inline bint may_be_cut(const Fields *fields, uint64_t sp) noexcept:
    """The kernel stops copying at the stack's top, but also at a page that is not in memory."""
    return fields.stack_is_cut or ends_at_page(sp, fields.stack.size)


cdef bint has_notes(Reader *raw) noexcept:
    """Whether unspool wrote the sample. If so, `raw` is left after the signature."""
    cdef unsigned char letter
    for letter in SIGNATURE:
        if u8(raw) != letter:
            return False
    return True


@cython.final
cdef class Running:
    """What Tasks said of the latest sample's thread. Any other kind of record may outdate it."""

    cdef int32_t pid, tid
    cdef object pid_object, tid_object, comm
    cdef AddressSpace space  # None until a sample has needed it
    cdef uint64_t abi, expires  # as in Process


cdef inline bint holds(Running running, const Fields *fields) noexcept:
    """Whether its space is also that of this sample."""
    return fields.time < running.expires and fields.abi in (0, running.abi)


@cython.final
cdef class SampleReader:
    cdef Walker walker
    cdef Aligner aligner
    cdef Stitcher stitcher
    cdef StackTree stacks
    cdef object listener, processes
    cdef dict comms, slot_tables, deferred, totals
    cdef Running running
    cdef uint64_t period  # the latest. A clock's samples share one object, which outputs keep
    cdef object period_object
    cdef object latest_arch, latest_layout
    cdef bytes latest_slots  # in `slot_tables`, for those two
    cdef readonly uint64_t damaged, stopped_early
    cdef public bytes stored_methods
    cdef public list spaces

    def __cinit__(self, Walker walker not None, StackTree stacks not None, tasks, listener):
        self.walker, self.stacks, self.listener = walker, stacks, listener
        self.aligner, self.stitcher = Aligner(walker), Stitcher(walker)
        self.processes, self.comms = tasks.processes, tasks.comms
        self.slot_tables, self.deferred, self.totals = {}, {}, {}

    def drain(self, RecordQueue queue not None, uint64_t until, uint64_t keep):
        cdef Py_ssize_t count = queue.ready(until, keep), n
        cdef Entry *entry
        cdef Reader record
        cdef Fields fields
        cdef Layout layout
        cdef list samples = []
        self.running = None
        for n in range(count):
            entry = queue.entries + n
            if n + 1 < count:
                warm_up(entry + 1)
            record, layout = reader(entry.data, entry.size, queue.big), <Layout>entry.layout
            kind = u32(&record)
            if kind == RECORD_CALLCHAIN_DEFERRED:
                take(&record, 4)
                cookie, length = u64(&record), min(u64(&record), record.size)
                self._resume(queue, cookie, part(&record, 8 * length), samples)
            elif kind == RECORD_MMAP2 and entry.time and self._is_idle_mapping(record):
                pass
            elif kind != RECORD_SAMPLE:
                self.running = None
                self.listener.take_record(kind, entry.data[:entry.size], entry.time, samples)
            elif not decode(reader(entry.data, entry.size, queue.big), layout, &fields):
                self.damaged += 1
            elif layout.is_bpf_output and not self._unpack_wait(layout, &fields):
                self.damaged += 1
            elif self.spaces is not None:
                self.spaces.append(self._space(layout, &fields))
            elif layout.records_switches and layout.event.begins_waits:  # a pipe names it late
                self.listener.waits.begin(self._sample(layout, &fields, reader(NULL, 0, False)))
            elif cookie := cookie_of(fields.chain):
                self.deferred.setdefault(cookie, []).append((entry.data[:entry.size], layout))
            else:
                self._add(queue, layout, &fields, reader(NULL, 0, False), samples)
        queue.discard(count)
        if not keep:
            for cookie in list(self.deferred):
                self._resume(queue, cookie, reader(NULL, 0, queue.big), samples)
        return samples

    cdef bint _is_idle_mapping(self, Reader record) except -1:
        """Whether it is of data and replaces no code, as four in five do."""
        take(&record, 4)
        pid, _, start, size = <int32_t>u32(&record), u32(&record), u64(&record), u64(&record)
        take(&record, 32)
        protection = u32(&record)
        if record.failed or not protection or protection & PROT_EXEC:
            return False
        if self.listener.journal is not None or (process := self.processes.get(pid)) is None:
            return False
        return not process.has_code_in(start, <object>start + <object>size)

    cdef bint _unpack_wait(self, Layout layout, Fields *fields) except -1:
        """Puts a wait of `perf record --off-cpu` in the usual fields. False if it is damaged.

        Newer releases keep the thread, the length and the chain in RAW. The usual fields are
        then those of whatever ran when the wait ended, which is often the idle task.
        """
        cdef Reader raw = fields.raw
        if not layout.event.is_perfs_wait or has_notes(&raw):
            return True
        if fields.time >= NO_TIME:
            fields.cpu = -1
        if not layout.fields & HAS_RAW:
            return True
        raw = fields.raw
        fields.pid, fields.tid = u32(&raw), u32(&raw)
        if self._has_code(fields.tid) and not self._has_code(fields.pid):
            fields.pid, fields.tid = fields.tid, fields.pid  # perf's two writers differ in this
        fields.period = u64(&raw)
        fields.chain = part(&raw, 8 * min(u64(&raw), raw.size))
        fields.mode, fields.ip, fields.abi, fields.stack.size = MODE_USER, 0, 0, 0
        return not raw.failed

    cdef bint _has_code(self, int32_t pid) except -1:
        return pid in self.processes and len(self.processes[pid].mappings) > 0

    cdef int _resume(
        self, RecordQueue queue, uint64_t cookie, Reader user_chain, list samples
    ) except -1:
        cdef Fields fields
        cdef bytes record
        cdef Layout layout
        for record, layout in self.deferred.pop(cookie, ()):
            decode(reader(record, len(record), user_chain.big), layout, &fields)
            fields.chain.size -= 16
            self._add(queue, layout, &fields, user_chain, samples)
        return 0

    cdef int _add(
        self, RecordQueue queue, Layout layout, Fields *fields, Reader user_chain, list samples
    ) except -1:
        """One with running totals is a sample of each event that has counted since the last."""
        cdef Reader *counts = &fields.counts
        cdef uint64_t format = layout.read_format
        cdef Layout member = None
        sample = self._sample(layout, fields, user_chain)
        while layout.reads_counts and counts.at < counts.size:
            total = u64(counts)
            skip(counts, 0 if format & FORMAT_GROUP else popcount(format & FORMAT_TIMES), 8)
            event_id = u64(counts)
            skip(counts, popcount(format & FORMAT_LOST), 8)
            if event_id in queue.by_id:
                member = queue.by_id[event_id]
                key = event_id, fields.tid if layout.counts_by_thread else None
                period, self.totals[key] = total - self.totals.get(key, 0), total
                if period > 0:
                    samples.append(sample.replace(event=member.event.name, period=period))
        if member is None:
            samples.append(sample)
        return 0

    cdef Sample _sample(self, Layout layout, Fields *fields, Reader user_chain):
        cdef int end = self._walk(layout, fields, user_chain)
        cdef Sample sample = Sample.__new__(Sample)
        sample.stack = self.stacks.path(end, self.walker.numbered_steps(), self.walker.depth)
        if layout.fields & HAS_TID:
            running = self._running(fields)
            sample.pid, sample.tid = running.pid_object, running.tid_object
            sample.comm = running.comm
        if layout.fields & HAS_TIME and fields.time < NO_TIME:
            sample.time_ns = fields.time
        if fields.cpu >= 0:
            sample.cpu = fields.cpu
        if fields.period != self.period or self.period_object is None:
            self.period, self.period_object = fields.period, fields.period
        sample.event, sample.period = layout.event.name, self.period_object
        return sample

    cdef int _walk(self, Layout layout, Fields *fields, Reader user_chain) except -1:
        """Leaves the sample's frames in the walker, and returns the number of their End."""
        cdef Walker walker = self.walker
        cdef Reader chain = fields.chain
        cdef AddressSpace space
        cdef Registers registers
        cdef Memory memory
        cdef bint chained = chain.size or user_chain.size
        cdef int end
        walker.depth = 0
        if fields.raw.size and has_notes(&fields.raw):
            return self._read_back(layout, fields)
        if self._add_chain(None, &chain):
            user_chain = chain
        if not walker.depth and fields.mode != MODE_USER and layout.fields & HAS_IP:
            if fields.mode in (MODE_GUEST_KERNEL, MODE_GUEST_USER):  # no name of the host's fits
                walker.add(self.listener.guest_space, fields.ip, True, CONTEXT)
            else:
                walker.add(None, fields.ip, True, CONTEXT)
        if not (fields.abi or user_chain.size or fields.mode == MODE_USER):
            return CHAIN_ENDED if chained else NO_STACK

        space, leaf = self._space(layout, fields), walker.depth
        if layout.has_call_stack and not fields.stack.size:
            return self._add_call_stack(space, fields, user_chain)
        if fields.stack.size or not user_chain.size:
            if fields.abi and self._registers(space, layout, fields.registers, &registers):
                sp = registers.values[space.machine.sp]
                memory = Memory(fields.stack, sp, may_be_cut(fields, sp), NULL, 0)
                if fields.mode != MODE_USER:
                    end = self.aligner.walk_in_trap(space, &registers, &memory)
                elif fields.is_precise:
                    end = self.aligner.walk_after(space, &registers, &memory)
                else:
                    end = walker.walk(space, &registers, &memory)
                end = self.stitcher.mend(fields.tid, leaf, end)
                if end == TRUNCATED:
                    end = self.stitcher.follow(space, &memory, leaf, user_chain)
                elif end == UNREADABLE:
                    end = self.stitcher.cross(space, &memory, leaf, user_chain)
                self.stopped_early += end == TRUNCATED and not fields.stack_is_cut
                return NO_STACK if end != OUTERMOST and not fields.stack.size else end
        self._add_chain(space, &user_chain)
        if walker.depth > leaf + 1:
            walker.repair_chain(leaf)
            self.stitcher.complete_chain(space, leaf)
            # A recording with copies is mostly of code with no frame pointers. A copy is empty
            # when the stack pointer is on a page that the program has yet to touch.
            if fields.abi and layout.fields & HAS_STACK_USER:
                self.stitcher.cut_false_chain(leaf)
        if walker.depth:
            return CHAIN_ENDED
        if layout.fields & HAS_IP and (fields.ip or not layout.is_bpf_output):
            walker.add(space, fields.ip, True, CONTEXT)
        return NO_STACK

    cdef int _add_call_stack(self, AddressSpace space, Fields *fields, Reader chain) except -1:
        """As `_walk`, for `--call-graph lbr`: the processor's list of calls yet to return.

        The list loses count at a longjmp, an exception or a signal. So it is believed only up to
        a call that cannot lead to the frame below it.
        """
        cdef Walker walker = self.walker
        cdef SiteTable table = walker.table
        cdef Reader branches = fields.branches, innermost = fields.branches
        cdef uint64_t pc = u64(&chain), call, after
        cdef Found *last
        skip(&innermost, 1, 8)
        cdef uint64_t target = u64(&innermost)
        # A precise sample's address is from a little before the chain's, and so may be the list.
        if fields.mode == MODE_USER and fields.ip != pc:
            if not pc or self._function_start(space, fields.ip) == target:
                pc = fields.ip
        if not (pc := pc or target):
            return CHAIN_ENDED if walker.depth else NO_STACK
        walker.add(space, pc, True, CONTEXT)
        while branches.at < branches.size and walker.depth < walker.max_depth:
            call = u64(&branches)
            skip(&branches, 2, 8)  # its target and flags
            if <int64_t>call <= 0:  # the kernel's own, which its chain has given
                continue
            # Without the call's bytes we lack its size. As a pc, its address is looked up rightly.
            after = self.aligner.after_call(space, call)
            walker.add(space, after or call, not after, FROM_CHAIN)
            last = walker.found + walker.depth - 1
            if after and table.other_function(last.site, last[-1].site) != NO_SITE:
                if not table.proof(last.site, last[-1].site):
                    walker.depth -= 1
                    return CHAIN_ENDED
        site = walker.found[walker.depth - 1].site
        if table.has_rule(site, 0):
            if (<CompiledRule>table.entries[site].rules[0]).outermost:
                return OUTERMOST
        return CHAIN_ENDED

    cdef uint64_t _function_start(self, AddressSpace space, uint64_t pc) except? 0:
        """At run time; 0 if it is not known."""
        cdef SiteTable table = self.walker.table
        cdef uint32_t site = table.number(space, pc, True, UNKNOWN_MODE)
        cdef uint64_t in_file = table.function(site)
        return pc - table.entries[site].address + in_file if in_file else 0

    cdef int _read_back(self, Layout layout, Fields *fields) except -1:
        """As `_walk`, for a chain that unspool wrote: its notes give each frame as it was found."""
        cdef Walker walker = self.walker
        cdef AddressSpace space = None
        cdef Found *found
        cdef uint64_t address
        cdef int end = <unsigned char>STORED_ENDS[u8(&fields.raw)], method, flags, mode
        fields.abi = u8(&fields.raw)
        take(&fields.raw, 1)
        while fields.chain.at < fields.chain.size and walker.depth < walker.max_depth:
            address = u64(&fields.chain)
            if CONTEXT_LOWEST <= <int64_t>address < 0:
                space = self._space(layout, fields) if <int64_t>address == CONTEXT_USER else None
                address = u64(&fields.chain)
            method = <unsigned char>self.stored_methods[u8(&fields.raw)]
            flags = u8(&fields.raw)
            if fields.raw.failed or fields.chain.failed:
                return CHAIN_ENDED
            if method >= RULED_OUT:
                return method - RULED_OUT
            walker.add(None, address, flags & INTERRUPTED != 0, method)
            found = walker.found + walker.depth - 1
            found.trampoline, found.guessed = flags & TRAMPOLINE != 0, not flags & TAIL_CALLS
            if space is not None:
                mode = ARM_MODE if flags & ARM_CODE else UNKNOWN_MODE
                mode = THUMB_MODE if flags & THUMB_CODE else mode
                found.site = walker.table.number(space, address, found.interrupted, mode)
            found.guessed |= space is None or walker.depth < 2 or found[-1].site == NO_SITE
        return end

    cdef bint _add_chain(self, AddressSpace space, Reader *chain) except -1:
        """Adds a chain's kernel part, or with a `space` its user part. True if that follows."""
        cdef bint first = True
        cdef uint64_t address
        while chain.at < chain.size and not chain.failed:
            address = u64(chain)
            if <int64_t>address == CONTEXT_USER and space is None:
                return True
            if CONTEXT_LOWEST <= <int64_t>address < 0:
                first = True
            elif address or (space is not None and not first):  # a repair goes by position
                self.walker.add(space, address, first, CONTEXT if first else FROM_CHAIN)
                first = False
        return False

    cdef Running _running(self, Fields *fields):
        cdef Running running = self.running
        if running is None or running.pid != fields.pid or running.tid != fields.tid:
            self.running = running = Running.__new__(Running)
            running.pid, running.tid = fields.pid, fields.tid
            running.pid_object, running.tid_object = fields.pid, fields.tid
            running.comm = self.comms.get(running.tid_object) or self.comms.get(running.pid_object)
        return running

    cdef AddressSpace _space(self, Layout layout, Fields *fields):
        cdef Running running = self._running(fields)
        if running.space is not None and holds(running, fields):
            return running.space
        process = self.processes[running.pid_object]
        running.abi, running.expires = process.abi, process.expires
        if process.space is None or not holds(running, fields):
            mask = layout.register_mask
            process.space = self.listener.space(fields.pid, fields.time, fields.abi, mask)
            process.abi = fields.abi
            running.abi, running.expires = fields.abi, process.expires
        running.space = process.space
        return running.space

    cdef bint _registers(
        self, AddressSpace space, Layout layout, Reader values, Registers *registers
    ) except -1:
        """False if they lack the pc or the stack pointer."""
        if space.arch is not self.latest_arch or layout is not self.latest_layout:
            self.latest_slots = self._slots(space.arch, layout)
            self.latest_arch, self.latest_layout = space.arch, layout
        return take_registers(&space.machine, self.latest_slots, values, registers)

    cdef bytes _slots(self, arch, Layout layout):
        if (arch, layout) not in self.slot_tables:
            self.slot_tables[arch, layout] = bytes([
                arch.slots.get(arch.platform.perf_numbers.get(bit), 255)
                for bit in range(64) if layout.register_mask >> <int>bit & 1
            ])
        return self.slot_tables[arch, layout]
