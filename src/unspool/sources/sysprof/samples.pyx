"""Decodes a capture's samples, walks their stacks and interns them."""

cimport cython
from libc.stdint cimport int16_t, int32_t, int64_t, uint64_t

from unspool.native.reader cimport Reader, part, reader, seek, u16, u32, u64
from unspool.profile.samples cimport Sample
from unspool.profile.stacks cimport StackTree
from unspool.sources.perf.aligner cimport Aligner
from unspool.sources.perf.registers cimport ends_at_page, take_registers
from unspool.walk.machine cimport Memory, Registers
from unspool.walk.space cimport AddressSpace
from unspool.walk.stitcher cimport Stitcher
from unspool.walk.walker cimport Walker

from unspool.frames import End, Method

cdef int CONTEXT = tuple(Method).index(Method.CONTEXT)
cdef int FROM_CHAIN = tuple(Method).index(Method.CALLCHAIN)
cdef int CHAIN_ENDED = tuple(End).index(End.CALLCHAIN), NO_STACK = tuple(End).index(End.NO_STACK)
cdef int OUTERMOST = tuple(End).index(End.OUTERMOST)
cdef int TRUNCATED = tuple(End).index(End.STACK_TRUNCATED)

cdef enum:
    FRAME_HEADER_SIZE = 24
    # In a call chain:
    CONTEXT_USER = -512
    CONTEXT_LOWEST = -4095


@cython.final
cdef class SampleReader:
    cdef Walker walker
    cdef Aligner aligner
    cdef Stitcher stitcher
    cdef StackTree stacks
    cdef object processes
    cdef dict comms, leaders
    cdef bint big
    cdef readonly uint64_t largest_copy
    cdef dict cut_at_page  # how many truncated stacks had a copy of each size that ends at a page

    def __cinit__(self, Walker walker not None, StackTree stacks not None, processes, bint big):
        self.walker, self.stacks, self.processes, self.big = walker, stacks, processes, big
        self.aligner, self.stitcher = Aligner(walker), Stitcher(walker)
        self.comms, self.leaders = processes.tasks.comms, processes.leaders
        self.cut_at_page = {}

    @property
    def stopped_early(self):
        return sum([n for size, n in self.cut_at_page.items() if size < self.largest_copy])

    def from_copy(self, bytes frame not None):
        cdef Reader r = reader(frame, len(frame), self.big), copy, values
        cdef Registers registers
        cdef AddressSpace space
        cdef int end
        seek(&r, 4)
        pid = <int32_t>u32(&r)
        seek(&r, FRAME_HEADER_SIZE)
        cdef uint64_t size = u64(&r)
        cdef int32_t tid = u32(&r)
        u32(&r)
        copy = part(&r, size)
        cdef uint64_t count = u32(&r), abi = u32(&r)
        values = part(&r, 8 * count)
        if r.failed or (space := self._registers(pid, count, abi, values, &registers)) is None:
            return None
        self.largest_copy = max(self.largest_copy, size)
        pc, sp = registers.values[space.machine.pc], registers.values[space.machine.sp]
        if self.processes.consult_proc(pid, pc, sp, None):
            return self.from_copy(frame)
        # Any copy may be cut: at the size that was asked for, or at a page that is not in memory.
        cdef Memory memory = Memory(copy, sp, size != 0, NULL, 0)
        self.walker.depth = 0
        end = self.aligner.walk_in_trap(space, &registers, &memory)  # it may be of the kernel
        if self._doubtful(end):
            if self.processes.consult_proc(pid, pc, sp, self.walker.found[self._trusted()].address):
                return self.from_copy(frame)
        end = self.stitcher.mend(tid, 0, end)
        if end == TRUNCATED and ends_at_page(sp, size):
            self.cut_at_page[size] = self.cut_at_page.get(size, 0) + 1
        return self._sample(r, tid, end if size or end == OUTERMOST else NO_STACK)

    cdef int _trusted(self) noexcept:
        """The last frame before any guess."""
        cdef int index = 0
        while index + 1 < self.walker.depth and not self.walker.found[index + 1].guessed:
            index += 1
        return index

    cdef bint _doubtful(self, int end) noexcept:
        """Whether a mapping that we do not know of could have spoilt the walk."""
        return end not in (OUTERMOST, TRUNCATED) or self._trusted() + 1 < self.walker.depth

    cdef AddressSpace _registers(self, pid, count, abi, Reader values, Registers *registers):
        cdef AddressSpace space
        cdef bytes slots
        if not (view := self.processes.view(pid, count, abi)):
            return None
        space, slots = view
        return space if take_registers(&space.machine, slots, values, registers) else None

    def from_chain(self, bytes frame not None):
        cdef Reader r = reader(frame, len(frame), self.big), chain
        cdef AddressSpace space = None
        cdef bint first = True, in_user = True, from_kernel = False
        cdef uint64_t address
        cdef int leaf = 0
        seek(&r, 4)
        pid = <int32_t>u32(&r)
        seek(&r, FRAME_HEADER_SIZE)
        cdef uint64_t count = u16(&r)
        u16(&r)
        cdef int32_t tid = u32(&r)
        chain = part(&r, 8 * count)
        if r.failed:
            return None
        self.walker.depth = 0
        while chain.at < chain.size:
            address = u64(&chain)
            if CONTEXT_LOWEST <= <int64_t>address < 0:
                first, from_kernel, in_user = True, True, <int64_t>address == CONTEXT_USER
            elif address or (in_user and from_kernel and not first):  # a repair goes by position
                if in_user and space is None:
                    self.processes.consult_proc(pid, address, None, None)
                    space, leaf = self.processes.space(pid, address), self.walker.depth
                method = CONTEXT if first else FROM_CHAIN
                self.walker.add(space if in_user else None, address, first, method)
                first = False
        if from_kernel and space is not None and self.walker.depth > leaf + 1:
            self.walker.repair_chain(leaf)
        return self._sample(r, tid, CHAIN_ENDED if self.walker.depth else NO_STACK)

    cdef object _sample(self, Reader frame, int32_t tid, int end):
        cdef int64_t stack = self.stacks.path(end, self.walker.numbered_steps(), self.walker.depth)
        seek(&frame, 2)
        cdef int16_t cpu = u16(&frame)
        pid, time = <int32_t>u32(&frame), u64(&frame)
        self.leaders[tid] = pid
        comm = self.comms.get(pid)
        return Sample(pid, tid, comm, time, None if cpu < 0 else cpu, "samples", 1, stack)
