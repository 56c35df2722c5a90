"""The one loop that applies Rules. It calls Python only for a site that it has not seen."""

cimport cython
from libc.stdlib cimport free

from unspool.native.pairs cimport Pair, resized
from unspool.walk.machine cimport BAD, NO_MEMORY, OK, Machine, compile_location, evaluate
from unspool.walk.space cimport Range

from unspool.frames import End, Method

cdef tuple METHODS = tuple(Method), ENDS = tuple(End)
cdef int CONTEXT = METHODS.index(Method.CONTEXT)
cdef int OUTERMOST = ENDS.index(End.OUTERMOST), TRUNCATED = ENDS.index(End.STACK_TRUNCATED)
cdef int UNREADABLE = ENDS.index(End.UNREADABLE_MEMORY), BAD_FRAME = ENDS.index(End.BAD_FRAME)
cdef int TOO_DEEP = ENDS.index(End.TOO_DEEP)
cdef int STEPPED = len(ENDS)  # no end: the walk goes on
cdef uint32_t IN_KERNEL = 0xFFFFFFFFU  # in place of a site's number

# An address further than this above a stack copy is a wrong Rule's, not a deep stack's.
cdef uint64_t LARGEST_FRAME = 1 << 26


@cython.final
cdef class CompiledRule:
    def __cinit__(self, rule):
        self.rule, self.method, self.lost = rule, METHODS.index(rule.method), rule.lost
        self.signal, self.guess = rule.signal, rule.guess
        self.outermost = rule.return_address is None
        self.cfa = compile_location(rule.cfa)
        if not self.outermost:
            self.return_address = compile_location(rule.return_address)
        self.saved = <Saved *>resized(NULL, len(rule.saved) * sizeof(Saved))
        for slot, location in rule.saved:
            self.saved[self.saved_count] = Saved(slot, compile_location(location))
            self.saved_count += 1

    def __dealloc__(self):
        free(self.saved)


cdef void restore(CompiledRule rule, Frame *frame, Registers *caller) noexcept:
    """Works out the caller's registers, apart from its pc."""
    cdef const Machine *machine = frame.machine
    cdef uint64_t sp = frame.registers.values[machine.sp], value
    cdef Outcome outcome
    cdef int n, slot
    caller[0] = frame.registers[0]
    caller.known &= ~rule.lost
    if machine.status >= 0:
        caller.known &= ~(1ULL << machine.status)
    # A call through another register, as RISC-V's through t0, leaves the link register alone.
    if machine.link >= 0 and (rule.return_address.load or rule.return_address.base == machine.link):
        caller.known &= ~(1ULL << machine.link)
    caller.values[machine.sp] = frame.cfa
    caller.known |= 1ULL << machine.sp | 1ULL << machine.pc
    for n in range(rule.saved_count):
        slot = rule.saved[n].slot
        outcome = evaluate(frame, &rule.saved[n].where, &value)
        if outcome == OK:
            caller.values[slot] = value
            caller.known |= 1ULL << slot
        # Tables go on naming a slot after the epilogue has popped it, and a copy starts at sp.
        elif outcome != NO_MEMORY or frame.memory.missed >= sp or machine.saves_below_sp:
            caller.known &= ~(1ULL << slot)


cdef inline int mode_of(const Machine *machine, const Registers *registers) noexcept:
    if machine.status < 0 or not registers.known >> machine.status & 1:
        return UNKNOWN_MODE
    return THUMB_MODE if registers.values[machine.status] & machine.thumb_flag else ARM_MODE


cdef inline int unreadable(Outcome outcome, const Memory *memory) noexcept:
    if outcome == BAD:
        return BAD_FRAME
    if outcome == NO_MEMORY and memory.cut and memory.missed - memory.start < LARGEST_FRAME:
        return TRUNCATED
    return UNREADABLE


@cython.final
cdef class Walker:
    """Collects one stack at a time in `found`, innermost first: set `depth` to 0 to begin."""

    def __cinit__(self, make_site, int max_depth):
        self.make_site, self.max_depth = make_site, max_depth
        self.found = <Found *>resized(NULL, max_depth * sizeof(Found))
        self.modules, self.sites, self.pending = [None], [], []
        self.module_numbers, self.compiled = {}, {}
        self.site_numbers, self.step_numbers = PairSet(), PairSet()

    def __dealloc__(self):
        free(self.found)
        free(self.entries)

    def step(self, uint32_t number):
        if number >= self.step_numbers.count:
            raise IndexError(number)
        cdef Pair pair = self.step_numbers.pairs[number]
        site = None if pair.second >> 32 == IN_KERNEL else self.sites[pair.second >> 32]
        method = METHODS[pair.second & 15]
        return site, pair.first, method, bool(pair.second & 16), bool(pair.second & 32)

    cdef int64_t step_number(self, int index) except -1:
        """Numbers everything that `found[index]` says, so that it is named only once."""
        cdef Found *found = self.found + index
        cdef uint64_t flags = found.trampoline << 5 | found.interrupted << 4 | found.method
        return self.step_numbers.number(found.address, <uint64_t>found.site << 32 | flags)

    cdef int add(self, AddressSpace space, uint64_t address, bint interrupted, int method) except -1:
        """Takes a frame on trust, as from a call chain. With no `space`, it is the kernel's."""
        cdef int mode = UNKNOWN_MODE
        if space is not None and space.machine.status >= 0:
            mode = THUMB_MODE if address & 1 else UNKNOWN_MODE
            address &= ~1ULL
        if self.depth < self.max_depth:
            site = IN_KERNEL if space is None else self._site(space, address, interrupted, mode)
            self.found[self.depth] = Found(address, site, method, interrupted, False)
            self.depth += 1
        return 0

    cdef int walk(self, AddressSpace space, Registers *registers, Memory *memory) except -1:
        """Adds the frames from `registers` outward. Returns the End's number."""
        cdef const Machine *machine = &space.machine
        cdef uint64_t pc = registers.values[machine.pc]
        cdef int end = STEPPED
        if self.depth == self.max_depth:
            return TOO_DEEP
        self.pointer_mask = ~1ULL if machine.status >= 0 else ~0ULL
        if machine.signs and space.count:
            # A signature lies above the address size, which the highest address gives away.
            self.pointer_mask = registers.values[machine.sp] | space.ranges[space.count - 1].end - 1
            for shift in (1, 2, 4, 8, 16, 32):
                self.pointer_mask |= self.pointer_mask >> <int>shift
        if machine.status >= 0:
            pc &= ~1ULL
        site = self._site(space, pc, True, mode_of(machine, registers))
        self.found[self.depth] = Found(pc, site, CONTEXT, True, False)
        self.depth += 1
        while end == STEPPED:
            end = self._step(space, registers, memory)
        return end

    cdef int _step(self, AddressSpace space, Registers *registers, Memory *memory) except -1:
        """Moves `registers` to the caller by the first Rule that passes, or gives an End."""
        cdef Found *here = self.found + self.depth - 1
        cdef Frame frame = Frame(&space.machine, registers, memory, 0, False, 0)
        cdef Registers caller
        cdef Found found
        cdef CompiledRule rule
        cdef int index = 0, end, failure = -1
        frame.bias = here.address - self.entries[here.site].address
        while (rule := self._candidate(here.site, index)) is not None:
            index += 1
            end = self._try(space, rule, &frame, &caller, &found)
            if end == STEPPED:
                if self.depth == self.max_depth:
                    return TOO_DEEP
                here.trampoline = rule.signal
                registers[0] = caller
                self.found[self.depth] = found
                self.depth += 1
                return STEPPED
            if not rule.guess:
                if end == OUTERMOST or end == TRUNCATED:  # no fault of the Rule's
                    return end
                if failure < 0:
                    failure = end
        if failure >= 0:
            return failure
        if self.entries[here.site].dead_end < 0:
            self.entries[here.site].dead_end = ENDS.index(self.sites[here.site].dead_end())
        return self.entries[here.site].dead_end

    cdef int _try(
        self, AddressSpace space, CompiledRule rule, Frame *frame, Registers *caller, Found *found
    ) except -1:
        """Applies a Rule and checks what it gives."""
        cdef const Machine *machine = frame.machine
        cdef Found *here = self.found + self.depth - 1
        cdef uint64_t pointer, pc, sp = frame.registers.values[machine.sp]
        cdef Outcome outcome
        cdef int mode = UNKNOWN_MODE
        if rule.outermost:
            return OUTERMOST
        frame.has_cfa = False
        outcome = evaluate(frame, &rule.cfa, &frame.cfa)
        if outcome == OK:
            frame.has_cfa = True
            outcome = evaluate(frame, &rule.return_address, &pointer)
        if outcome != OK:
            return unreadable(outcome, frame.memory)
        restore(rule, frame, caller)
        if not caller.known >> machine.sp & 1:
            return unreadable(NO_MEMORY, frame.memory)
        pc = caller.values[machine.pc] = pointer & self.pointer_mask
        if rule.signal:  # any pc can be interrupted, and the handler may have another stack
            mode = mode_of(machine, caller)
            if rule.guess and (space.find(pc) == NULL or not caller.values[machine.sp]):
                return BAD_FRAME
        else:
            if not pointer and not here.interrupted:
                return OUTERMOST
            if caller.values[machine.sp] < sp or space.find(pc - 1) == space.find(pc) == NULL:
                return BAD_FRAME
            if caller.values[machine.sp] == sp and (pc == here.address and not here.interrupted):
                return BAD_FRAME
            if machine.status >= 0:
                mode = THUMB_MODE if pointer & 1 else ARM_MODE
        site = self._site(space, pc, rule.signal, mode)
        if not rule.signal and not self._returnable(site):
            return BAD_FRAME
        found[0] = Found(pc, site, rule.method, rule.signal, False)
        return STEPPED

    cdef bint _returnable(self, uint32_t site) except -1:
        if self.entries[site].returnable < 0:
            self.entries[site].returnable = self.sites[site].can_be_returned_to()
        return self.entries[site].returnable

    cdef int64_t _site(self, AddressSpace space, uint64_t at, bint interrupted, int mode) except -1:
        # A call can be the last instruction of a mapping, and a trampoline the first.
        cdef Range *mapped = space.find(at - (not interrupted))
        cdef uint64_t module = 0, offset = 0
        cdef uint32_t number
        if mapped == NULL:
            mapped = space.find(at)
        if mapped != NULL:
            if not mapped.module:
                found = space.module_of(space.mappings[mapped - space.ranges], space.arch)
                mapped.module = self.module_numbers.setdefault(found, len(self.modules))
                if mapped.module == len(self.modules):
                    self.modules.append(found)
            module, offset = mapped.module, at - mapped.start + mapped.offset
        else:
            offset = id(space.arch)
        number = self.site_numbers.number(module << 3 | mode << 1 | interrupted, offset)
        if number == len(self.sites):
            thumb = None if mode == UNKNOWN_MODE else mode == THUMB_MODE
            site = self.make_site(space.arch, self.modules[module], offset, interrupted, thumb)
            if number == self.room:
                self.room = 2 * self.room + 1024
                self.entries = <SiteEntry *>resized(self.entries, self.room * sizeof(SiteEntry))
            self.entries[number].address = site.place.address if site.place else 0
            self.entries[number].returnable = self.entries[number].dead_end = -1
            self.entries[number].exhausted = self.entries[number].count = 0
            self.sites.append(site)
            self.pending.append(None)
        return number

    cdef CompiledRule _candidate(self, uint32_t site, int index):
        """A site's Rules, in their order, each fetched from Python when first needed."""
        cdef SiteEntry *entry = self.entries + site
        if index < entry.count:
            return <CompiledRule>entry.rules[index]
        if entry.exhausted:
            return None
        if self.pending[site] is None:
            self.pending[site] = self.sites[site].rules()
        rule = next(self.pending[site], None) if index < CANDIDATES else None
        if rule is None:
            entry.exhausted, self.pending[site] = True, None
            return None
        compiled = self.compiled.get(rule)
        if compiled is None:
            compiled = self.compiled[rule] = CompiledRule(rule)
        entry.rules[index] = <PyObject *>compiled
        entry.count += 1
        return compiled
