"""The one loop that applies Rules. It calls Python only for a site that it has not seen."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from unspool.native.pairs cimport Pair, resized
from unspool.native.reader cimport Reader, reader, seek, unsigned_of
from unspool.walk.machine cimport BAD, NO_MEMORY, OK, SLOTS, Frame, Outcome, Source, compile_location, evaluate
from unspool.walk.space cimport Range

from unspool.frames import End, Method
from unspool.rule import CFA
from unspool.walk.site import Step as Step_

cdef tuple METHODS = tuple(Method), ENDS = tuple(End)
cdef int AT_CFA = CFA
cdef int CONTEXT = METHODS.index(Method.CONTEXT)
cdef int OUTERMOST = ENDS.index(End.OUTERMOST), TRUNCATED = ENDS.index(End.STACK_TRUNCATED)
cdef int UNREADABLE = ENDS.index(End.UNREADABLE_MEMORY), BAD_FRAME = ENDS.index(End.BAD_FRAME)
cdef int TOO_DEEP = ENDS.index(End.TOO_DEEP)
cdef int STEPPED = len(ENDS)  # no end: the walk goes on
cdef int NO_MORE = STEPPED + 1  # no Rule was left to try
cdef uint32_t NO_SITE = (1 << 28) - 1  # as for a frame in the kernel

# An address further than this above a stack copy is a wrong Rule's, not a deep stack's.
cdef uint64_t LARGEST_FRAME = 1 << 26
cdef uint64_t SCAN_REACH = 1 << 16  # bytes

cdef enum:  # which Rules to try
    FOUNDED
    GUESSES_TOO
    SCANS_TOO


@cython.final
cdef class CompiledRule:
    def __cinit__(self, rule):
        self.rule, self.method, self.lost = rule, METHODS.index(rule.method), rule.lost
        self.signal, self.guess = rule.signal, rule.guess
        self.proof, self.loose, self.slides = rule.proof, rule.loose, rule.slides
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


cdef inline void copy(Registers *to, const Registers *source, const Machine *machine) noexcept:
    memcpy(to, source, sizeof(Registers) - (SLOTS - machine.slots) * sizeof(uint64_t))


cdef inline Outcome value_of(Frame *frame, const Where *where, uint64_t *value) noexcept:
    """`evaluate`, with no call for a word in the stack copy at an offset from the CFA."""
    cdef Reader r = frame.memory.copy
    if where.base == AT_CFA and where.load and not where.addend:
        seek(&r, frame.cfa + where.offset - frame.memory.start)
        value[0] = unsigned_of(&r, frame.machine.word)
        if not r.failed:
            return OK
    return evaluate(frame, where, value)


cdef void restore(CompiledRule rule, Frame *frame, Registers *caller) noexcept:
    """Works out the caller's registers, apart from its pc."""
    cdef const Machine *machine = frame.machine
    cdef uint64_t sp = frame.registers.values[machine.sp], value
    cdef Outcome outcome
    cdef int n, slot
    copy(caller, frame.registers, machine)
    caller.known &= ~rule.lost
    caller.loose = rule.loose
    if machine.status >= 0:
        caller.known &= ~(1ULL << machine.status)
    # A call through another register, as RISC-V's through t0, leaves the link register alone.
    if machine.link >= 0 and (rule.return_address.load or rule.return_address.base == machine.link):
        caller.known &= ~(1ULL << machine.link)
    caller.values[machine.sp] = frame.cfa
    caller.known |= 1ULL << machine.sp | 1ULL << machine.pc
    for n in range(rule.saved_count):
        slot = rule.saved[n].slot
        outcome = value_of(frame, &rule.saved[n].where, &value)
        if outcome == OK:
            caller.values[slot] = value
            caller.known |= 1ULL << slot
        # Tables go on naming a slot after the epilogue has popped it, and a copy starts at sp.
        elif outcome != NO_MEMORY or frame.memory.missed >= sp or machine.saves_below_sp:
            caller.known &= ~(1ULL << slot)


cdef bint tighten(CompiledRule rule, const Machine *machine, Frame *frame) noexcept:
    """Finds the CFA without the stack pointer: a frame pointer points at its caller's."""
    cdef int n, pointer = machine.frame_pointer
    for n in range(rule.saved_count):
        if rule.saved[n].slot == pointer and rule.saved[n].where.base == AT_CFA:
            frame.cfa = frame.registers.values[pointer] - rule.saved[n].where.offset
            return frame.registers.known >> pointer & 1
    return False


cdef inline Range *mapping_of(AddressSpace space, uint64_t at, bint interrupted) noexcept:
    """A call can be the last instruction of a mapping, and a trampoline the first."""
    cdef Range *mapped = space.latest
    if mapped == NULL or not mapped.start < at < mapped.end:
        mapped = space.find(at - (not interrupted))
        space.latest = mapped = space.find(at) if mapped == NULL else mapped
    return mapped


cdef dict as_dict(const Registers *registers, const Machine *machine):
    cdef int slot
    cdef uint64_t known = registers.known & ~(<uint64_t>registers.loose << machine.sp)
    return {slot: registers.values[slot] for slot in range(SLOTS) if known >> slot & 1}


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
        self.module_numbers, self.compiled, self.functions = {}, {}, {}
        self.site_numbers, self.step_numbers = PairSet(), PairSet()
        self.call_numbers, self.proofs = PairSet(), bytearray()

    def __dealloc__(self):
        free(self.found)
        for n in range(self.room):
            free(self.entries[n].rules)
        free(self.entries)

    def step(self, uint32_t number):
        if number >= self.step_numbers.count:
            raise IndexError(number)
        cdef Pair pair = self.step_numbers.pairs[number]
        cdef uint32_t site = pair.second >> 36, callee = pair.second >> 8 & NO_SITE
        return Step_(
            None if site == NO_SITE else self.sites[site],
            pair.first,
            METHODS[pair.second & 15],
            bool(pair.second & 16),
            bool(pair.second & 32),
            None if callee == NO_SITE else self.sites[callee],
        )

    def walk_thread(self, AddressSpace space not None, dict values, read, bint cut, int depth, bint keep):
        cdef Source source = Source(read)
        cdef Registers registers
        cdef int limit = self.max_depth, index, slot
        registers.known = 0
        for slot, value in values.items():
            registers.values[slot] = value
            registers.known |= 1ULL << slot
        cdef uint64_t sp = registers.values[space.machine.sp]
        cdef Memory memory = Memory(reader(NULL, 0, space.machine.big), sp, cut, <PyObject *>source, 0)
        self.depth, self.max_depth = 0, max(min(depth, limit), 1)
        try:
            if keep:
                self.history = <Registers *>resized(NULL, self.max_depth * sizeof(Registers))
            end = self.walk(space, &registers, &memory)
            if source.error:
                raise source.error
            history = [as_dict(self.history + index, &space.machine) for index in range(self.depth * keep)]
        finally:
            free(self.history)
            self.history, self.max_depth = NULL, limit
        return [self.step_number(index) for index in range(self.depth)], ENDS[end], history

    cdef int64_t step_number(self, int index) except -1:
        """Numbers everything that `found[index]` says, so that it is named only once."""
        cdef Found *found = self.found + index
        cdef uint64_t callee = NO_SITE, site = found.site
        cdef uint64_t flags = found.trampoline << 5 | found.interrupted << 4 | found.method
        if not found.interrupted and not found.guessed and index:
            if self._may_hide_tail_calls(site, found[-1].site):
                callee = self.entries[found[-1].site].first_in_function
        flags |= site << 36 | callee << 8
        if site == NO_SITE:
            return self.step_numbers.number(found.address, flags)
        cdef SiteEntry *entry = self.entries + site
        if entry.step.first != found.address or entry.step.second != flags:
            entry.step_number = self.step_numbers.number(found.address, flags)
            entry.step = Pair(found.address, flags)
        return entry.step_number

    cdef bint _may_hide_tail_calls(self, uint32_t site, uint32_t callee) except -1:
        """Whether the call at `site` names a function other than the one that is running."""
        cdef SiteEntry *caller = self.entries + site
        cdef SiteEntry *running = self.entries + callee
        if not caller.knows_target:
            caller.target, caller.knows_target = self.sites[site].called() or 0, True
        if caller.target and not running.knows_function:
            running.function, running.knows_function = self.sites[callee].function() or 0, True
            key = self.site_numbers.pairs[callee].first >> 3, running.function
            running.first_in_function = self.functions.setdefault(key, callee)
        return caller.target and running.function and caller.target != running.function

    cdef int add(self, AddressSpace space, uint64_t address, bint interrupted, int method) except -1:
        """Takes a frame on trust, as from a call chain. With no `space`, it is the kernel's."""
        cdef int mode = UNKNOWN_MODE
        if space is not None and space.machine.status >= 0:
            mode = THUMB_MODE if address & 1 else UNKNOWN_MODE
            address &= ~1ULL
        if self.depth < self.max_depth:
            site = NO_SITE if space is None else self._site(space, address, interrupted, mode)
            self.found[self.depth] = Found(address, site, method, interrupted, False, True, 0)
            self.depth += 1
        return 0

    cdef int repair_chain(self, int leaf) except -1:
        """Drops what the kernel took for a return address, just after `found[leaf]`, but is none."""
        cdef uint32_t site = self.found[leaf].site
        cdef int index, kept = leaf + 1
        if self.entries[site].stale < 0:
            self.entries[site].stale = sum([1 << n for n in self.sites[site].stale_chain_entries()])
        for index in range(leaf + 1, self.depth):
            if not self.found[index].address:
                continue
            if index - leaf > 8 or not self.entries[site].stale >> (index - leaf) & 1:
                self.found[kept] = self.found[index]
                kept += 1
        self.depth = kept
        return 0

    cdef int walk(self, AddressSpace space, Registers *registers, Memory *memory) except -1:
        """Adds the frames from `registers` outward. Returns the End's number."""
        cdef const Machine *machine = &space.machine
        cdef Walk walk = Walk(<PyObject *>space, machine, memory, ~0ULL)
        cdef Registers callee
        cdef int end = STEPPED, shift
        if self.depth == self.max_depth:
            return TOO_DEEP
        if machine.status >= 0:
            walk.pointer_mask = ~1ULL
        cdef uint64_t pc = registers.values[machine.pc] & walk.pointer_mask
        if machine.signs and space.count:
            # A signature lies above the address size, which the highest address gives away.
            walk.pointer_mask = registers.values[machine.sp] | space.ranges[space.count - 1].end - 1
            for shift in range(6):
                walk.pointer_mask |= walk.pointer_mask >> (1 << shift)
        registers.loose = False
        site = self._site(space, pc, True, mode_of(machine, registers))
        self.found[self.depth] = Found(pc, site, CONTEXT, True, False, False, 0)
        self.depth += 1
        while end == STEPPED:
            if self.history != NULL:
                self.history[self.depth - 1] = registers[0]
            end = self._step(&walk, registers, &callee)
        return end

    cdef int _step(self, Walk *walk, Registers *registers, Registers *callee) except -1:
        """Moves `registers` to the caller, and `callee` to what they were; or gives an End."""
        cdef Found *here = self.found + self.depth - 1
        cdef Step step
        cdef int among = GUESSES_TOO if here.guessed else FOUNDED
        cdef int end = self._next_rule(walk, registers, among, &step)
        if end in (BAD_FRAME, UNREADABLE) or (end == NO_MORE and here.guessed):
            if not here.interrupted and self._reconsider(walk, registers, callee):
                return STEPPED
        if end not in (STEPPED, OUTERMOST, TRUNCATED):
            last = self._next_rule(walk, registers, SCANS_TOO, &step)
            if end == NO_MORE or last in (STEPPED, OUTERMOST):
                end = last
        if end == NO_MORE:
            if self.entries[here.site].dead_end < 0:
                self.entries[here.site].dead_end = ENDS.index(self.sites[here.site].dead_end())
            return self.entries[here.site].dead_end
        if end == STEPPED:
            if self.depth == self.max_depth:
                return TOO_DEEP
            here.trampoline = step.found.interrupted
            copy(callee, registers, walk.machine)
            copy(registers, &step.registers, walk.machine)
            self.found[self.depth] = step.found
            self.depth += 1
        return end

    cdef int _next_rule(self, Walk *walk, Registers *registers, int among, Step *step) except -1:
        """Goes on through the last frame's Rules. Gives STEPPED, or the first that failed and why."""
        cdef Found *here = self.found + self.depth - 1
        cdef CompiledRule rule
        cdef int end, failure = NO_MORE
        while True:
            if here.tried == self.entries[here.site].count and not self._fetch_rule(here.site):
                break
            rule = <CompiledRule>self.entries[here.site].rules[here.tried]
            if rule.guess + rule.slides > among:
                break
            here.tried += 1
            if rule.slides:
                end = self._slide(walk, rule, registers, step)
            else:
                end = self._try(walk, rule, registers, step)
            if end == STEPPED or (not rule.guess and end in (OUTERMOST, TRUNCATED)):
                return end  # to run off the copy is no fault of the Rule's
            if not rule.guess and failure == NO_MORE:
                failure = end
        return failure

    cdef bint _reconsider(self, Walk *walk, Registers *registers, Registers *callee) except -1:
        """No Rule leads on from the last frame. Takes another in its place, if one leads on.

        A Rule that is wrong about the stack pointer can still find the right return address,
        and so pass its own check.
        """
        cdef Found *last = self.found + self.depth - 1
        cdef Found first = last[0]
        cdef int among = GUESSES_TOO if first.guessed else FOUNDED
        cdef Step other, beyond
        while True:
            self.depth -= 1
            end = self._next_rule(walk, callee, among, &other)
            self.depth += 1
            if end != STEPPED:
                last[0] = first
                return False
            last[0] = other.found
            if self._next_rule(walk, &other.registers, among, &beyond) in (STEPPED, OUTERMOST):
                last[0], registers[0] = other.found, other.registers
                return True

    cdef int _slide(self, Walk *walk, CompiledRule rule, Registers *registers, Step *step) except -1:
        cdef Registers moved = registers[0]
        cdef int sp = walk.machine.sp
        while moved.values[sp] - registers.values[sp] < SCAN_REACH:
            end = self._try(walk, rule, &moved, step)
            if end in (STEPPED, TRUNCATED, UNREADABLE):
                return end
            moved.values[sp] += walk.machine.word
        return BAD_FRAME

    cdef int _try(self, Walk *walk, CompiledRule rule, Registers *registers, Step *step) except -1:
        """Applies a Rule and checks what it gives."""
        cdef const Machine *machine = walk.machine
        cdef AddressSpace space = <AddressSpace>walk.space
        cdef Found *here = self.found + self.depth - 1
        cdef Registers *caller = &step.registers
        cdef Frame frame = Frame(machine, registers, walk.memory, 0, False, 0)
        cdef uint64_t pointer, pc, sp = registers.values[machine.sp]
        cdef Outcome outcome = OK
        cdef int mode = UNKNOWN_MODE
        if rule.outermost:
            return OUTERMOST
        frame.bias = here.address - self.entries[here.site].address
        if not registers.loose or rule.guess or rule.signal or rule.cfa.base != machine.sp:
            outcome = evaluate(&frame, &rule.cfa, &frame.cfa)
        elif not tighten(rule, machine, &frame):
            return BAD_FRAME
        if outcome == OK:
            frame.has_cfa = True
            outcome = value_of(&frame, &rule.return_address, &pointer)
        if outcome != OK:
            return unreadable(outcome, walk.memory)
        pc = pointer & walk.pointer_mask
        if not rule.signal:
            if not pointer and not here.interrupted:
                return OUTERMOST
            if mapping_of(space, pc, False) == NULL:
                return BAD_FRAME
        restore(rule, &frame, caller)
        caller.values[machine.pc] = pc
        if not caller.known >> machine.sp & 1:
            return unreadable(NO_MEMORY, walk.memory)
        if rule.signal:  # any pc can be interrupted, and the handler may have another stack
            mode = mode_of(machine, caller)
            if rule.guess and (space.find(pc) == NULL or not caller.values[machine.sp]):
                return BAD_FRAME
        else:
            if caller.values[machine.sp] < sp or (rule.guess and frame.cfa % machine.word):
                return BAD_FRAME
            if caller.values[machine.sp] == sp and not here.interrupted:
                if pc == here.address or rule.guess:
                    return BAD_FRAME
            if machine.status >= 0:
                mode = THUMB_MODE if pointer & 1 else ARM_MODE
        site = self._site(space, pc, rule.signal, mode)
        if not rule.signal and not self._returnable(site):
            return BAD_FRAME
        if rule.proof and self._proof(site, here.site) < rule.proof:
            return BAD_FRAME
        step.found = Found(pc, site, rule.method, rule.signal, False, rule.guess, 0)
        return STEPPED

    cdef int _proof(self, uint32_t site, uint32_t callee) except -1:
        cdef int64_t number = self.call_numbers.number(site, callee)
        if number == len(self.proofs):
            self.proofs.append(self.sites[site].proof_of_calling(self.sites[callee]))
        return self.proofs[number]

    cdef bint _returnable(self, uint32_t site) except -1:
        if self.entries[site].returnable < 0:
            self.entries[site].returnable = self.sites[site].can_be_returned_to()
        return self.entries[site].returnable

    cdef int64_t _site(self, AddressSpace space, uint64_t at, bint interrupted, int mode) except -1:
        cdef Range *mapped = mapping_of(space, at, interrupted)
        cdef uint64_t module = 0, offset = 0
        cdef uint32_t number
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
                room = 2 * number + 1024
                self.entries = <SiteEntry *>resized(self.entries, room * sizeof(SiteEntry))
                memset(self.entries + number, 0, (room - number) * sizeof(SiteEntry))
                self.room = room
            self.entries[number].address = site.place.address if site.place else 0
            self.entries[number].returnable = self.entries[number].dead_end = -1
            self.entries[number].stale = self.entries[number].step.second = -1
            self.sites.append(site)
            self.pending.append(None)
        return number

    cdef bint _fetch_rule(self, uint32_t site) except -1:
        """Asks Python for the site's next Rule. False if it has no more."""
        cdef SiteEntry *entry = self.entries + site
        if entry.exhausted:
            return False
        if self.pending[site] is None:
            self.pending[site] = self.sites[site].rules()
        rule = next(self.pending[site], None)
        if rule is None:
            entry.exhausted, self.pending[site] = True, None
            return False
        compiled = self.compiled.get(rule)
        if compiled is None:
            compiled = self.compiled[rule] = CompiledRule(rule)
        entry.rules = <PyObject **>resized(entry.rules, (entry.count + 1) * sizeof(PyObject *))
        entry.rules[entry.count] = <PyObject *>compiled
        entry.count += 1
        return True
