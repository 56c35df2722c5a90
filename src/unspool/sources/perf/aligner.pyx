"""Walks a sample whose pc may be one instruction out of step with its other registers."""

cimport cython

from unspool.native.reader cimport Reader, unsigned_of
from unspool.walk.machine cimport Machine
from unspool.walk.sites cimport UNKNOWN_MODE, SiteTable
from unspool.walk.walker cimport Found

from unspool.arch.instruction import Flow
from unspool.frames import End, Method
from unspool.sources.perf.instructions import follows_system_call, frame_change, trapped_before

cdef int CONTEXT = tuple(Method).index(Method.CONTEXT)
cdef int UNREADABLE = tuple(End).index(End.UNREADABLE_MEMORY)
cdef object CALL = Flow.CALL, RETURN = Flow.RETURN, UNASKED = object()


@cython.final
cdef class Aligner:
    """Each `walk_` method stands in for `Walker.walk`."""

    def __cinit__(self, Walker walker not None):
        self.walker, self.changes, self.traps, self.system_calls = walker, {}, {}, {}

    cdef int walk_after(self, AddressSpace space, Registers *registers, Memory *memory) except -1:
        """For a precise sample: the pc is an instruction's, and all else is from after it ran.

        The innermost frame keeps that pc, as the cost is the instruction's.
        """
        cdef Walker walker = self.walker
        cdef const Machine *machine = &space.machine
        cdef uint64_t pc = registers.values[machine.pc]
        cdef Reader stack = memory.copy
        cdef int leaf = walker.depth, end
        instruction = self._ask(self.changes, frame_change, space, pc)
        if instruction is None:  # as for a jump, which changes nothing but the pc
            return walker.walk(space, registers, memory)
        if instruction.flow is RETURN:  # its address is just below sp, where the copy begins
            walker.add(space, pc, True, CONTEXT)
            return UNREADABLE
        cdef uint64_t following = pc + <uint64_t>instruction.size
        if instruction.flow is CALL:
            if unsigned_of(&stack, machine.word) == following:
                registers.values[machine.sp] += machine.word
            return walker.walk(space, registers, memory)
        registers.values[machine.pc] = following
        end = walker.walk(space, registers, memory)
        if walker.depth > leaf:
            walker.found[leaf].address = pc
            walker.found[leaf].site = walker.table.number(space, pc, True, UNKNOWN_MODE)
        return end

    cdef int walk_in_trap(self, AddressSpace space, Registers *registers, Memory *memory) except -1:
        """For a sample that may be of the kernel, in a trap that has put the pc too far on.

        Nothing in the sample says so: a page fault just after a `vpush` has the same pc as the
        trap of the `vpush` itself. So both are walked, and the stack decides.

        In a system call, some registers may be stale too.
        """
        cdef Walker walker = self.walker
        cdef int pc = space.machine.pc, leaf = walker.depth, end
        cdef uint64_t distance = 0
        if space.machine.unsaved:
            if self._ask(self.system_calls, follows_system_call, space, registers.values[pc]):
                registers.known &= ~space.machine.unsaved
        if space.machine.status >= 0:
            distance = self._ask(self.traps, trapped_before, space, registers.values[pc] & ~1ULL)
        if not distance:
            return walker.walk(space, registers, memory)
        cdef Registers trial = registers[0]
        trial.values[pc] -= distance
        walker.walk(space, &trial, memory)
        cdef int if_trapped = self._sound_steps(leaf)
        trial, walker.depth = registers[0], leaf
        end = walker.walk(space, &trial, memory)
        if self._sound_steps(leaf) >= if_trapped:
            return end
        registers.values[pc] -= distance
        walker.depth = leaf
        return walker.walk(space, registers, memory)

    cdef uint64_t after_call(self, AddressSpace space, uint64_t call) except? 0:
        """The return address of the call at an address; 0 if we do not see one there."""
        instruction = self._ask(self.changes, frame_change, space, call)
        if instruction is None or instruction.flow is not CALL:
            return 0
        return call + <uint64_t>instruction.size

    cdef object _ask(self, dict answers, question, AddressSpace space, uint64_t pc):
        cdef SiteTable table = self.walker.table
        cdef uint32_t site = table.number(space, pc, True, UNKNOWN_MODE)
        if (answer := answers.get(site, UNASKED)) is UNASKED:
            module, offset = table.home(site).module, table.numbers.pairs[site].second
            answer = answers[site] = question(space.arch, module, offset)
        return answer

    cdef int _sound_steps(self, int leaf) except -1:
        """How many callers in a row are no guess, and have a call that can lead to their callee."""
        cdef Found *found = self.walker.found
        cdef int index = leaf + 1
        while index < self.walker.depth and not found[index].guessed:
            if not self.walker.table.proof(found[index].site, found[index - 1].site):
                break
            index += 1
        return index - leaf - 1
