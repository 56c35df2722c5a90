"""The one loop that applies Rules. It calls Python only for a site that it has not seen."""

cimport cython
from libc.stdlib cimport free

from unspool.native.pairs cimport Pair, resized
from unspool.native.reader cimport Reader, reader, seek, unsigned_of
from unspool.walk.compiled cimport copy, restore, tighten, value_of
from unspool.walk.machine cimport BAD, NO_MEMORY, OK, SLOTS, Frame, Outcome, Source, evaluate
from unspool.walk.sites cimport ARM_MODE, NO_SITE, THUMB_MODE, UNKNOWN_MODE, Entry, mapping_of

from unspool.frames import End, Method
from unspool.rule import Proof
from unspool.walk.site import Step as Step_

cdef tuple METHODS = tuple(Method), ENDS = tuple(End)
cdef int CONTEXT = METHODS.index(Method.CONTEXT)
cdef int OUTERMOST = ENDS.index(End.OUTERMOST), TRUNCATED = ENDS.index(End.STACK_TRUNCATED)
cdef int UNREADABLE = ENDS.index(End.UNREADABLE_MEMORY), BAD_FRAME = ENDS.index(End.BAD_FRAME)
cdef int TOO_DEEP = ENDS.index(End.TOO_DEEP), UNSEEN = Proof.UNSEEN
cdef int STEPPED = len(ENDS)  # no end: the walk goes on
cdef int NO_MORE = STEPPED + 1  # no Rule was left to try

# An address further than this above a stack copy is a wrong Rule's, not a deep stack's.
cdef uint64_t LARGEST_FRAME = 1 << 26
cdef uint64_t SCAN_REACH = 1 << 16  # bytes
cdef int ON_TRIAL = 3  # frames: a scanned one and the next, which must lead on for it to stand

cdef extern from *:
    int lowest_bit "__builtin_ctzll" (unsigned long long) noexcept nogil

cdef enum:  # which Rules to try
    FOUNDED
    GUESSES_TOO
    SCANS_TOO


cdef dict as_dict(const Registers *registers, const Machine *machine):
    cdef int slot
    cdef uint64_t known = registers.known & ~(<uint64_t>registers.loose << machine.sp)
    return {slot: registers.values[slot] for slot in range(SLOTS) if known >> slot & 1}


cdef inline uint64_t bit(int slot) noexcept:
    return 0 if slot < 0 else 1ULL << slot


cdef inline void note(Found *found, const Registers *registers, const Machine *machine) noexcept:
    cdef uint64_t left = machine.preserved & registers.known, mark = 0
    while left:
        mark = (mark + registers.values[lowest_bit(left)]) * 0x9E3779B97F4A7C15ULL
        left &= left - 1
    found.sp, found.record = registers.values[machine.sp], registers.values[machine.record]
    found.mark = mark


cdef inline bint is_on_trial(const Scan *scan, int depth) noexcept:
    return scan.depth and 0 < depth - scan.depth <= ON_TRIAL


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

    def __cinit__(self, tuple methods, int max_depth):
        self.table, self.steps, self.max_depth = SiteTable(methods), PairSet(), max_depth
        self.stitches = Method.STITCHED in methods
        self.found = <Found *>resized(NULL, max_depth * sizeof(Found))

    def __dealloc__(self):
        free(self.found)

    def step(self, uint32_t number):
        if number >= self.steps.count:
            raise IndexError(number)
        cdef Pair pair = self.steps.pairs[number]
        cdef uint32_t site = pair.second >> 36, callee = pair.second >> 8 & NO_SITE
        return Step_(
            None if site == NO_SITE else self.table.site(site),
            pair.first,
            METHODS[pair.second & 15],
            bool(pair.second & 16),
            bool(pair.second & 32),
            None if callee == NO_SITE else self.table.site(callee),
        )

    def methods(self):
        return [METHODS[self.steps.pairs[n].second & 15] for n in range(self.steps.count)]

    def walk_thread(
        self, AddressSpace space not None, dict values, read, bint cut, int depth, bint keep
    ):
        cdef Source source = Source(read)
        cdef Registers registers
        cdef int limit = self.max_depth, index, slot
        registers.known = 0
        for slot, value in values.items():
            registers.values[slot] = value
            registers.known |= 1ULL << slot
        cdef uint64_t sp = registers.values[space.machine.sp]
        cdef const Machine *machine = &space.machine
        cdef Memory memory = Memory(reader(NULL, 0, machine.big), sp, cut, <PyObject *>source, 0)
        self.depth, self.max_depth = 0, max(min(depth, limit), 1)
        try:
            if keep:
                self.history = <Registers *>resized(NULL, self.max_depth * sizeof(Registers))
            end = self.walk(space, &registers, &memory)
            if source.error:
                raise source.error
            history = [as_dict(self.history + index, machine) for index in range(self.depth * keep)]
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
            callee = self.table.other_function(site, found[-1].site)
        flags |= site << 36 | callee << 8
        if site == NO_SITE:
            return self.steps.number(found.address, flags)
        cdef Entry *entry = self.table.entries + site
        cdef uint64_t address = found.address
        if self.ignores_load_addresses and entry.address:
            address = entry.address
        if entry.step.first != address or entry.step.second != flags:
            entry.step_number = self.steps.number(address, flags)
            entry.step = Pair(address, flags)
        return entry.step_number

    cdef int add(self, AddressSpace space, uint64_t at, bint interrupted, int method) except -1:
        """Takes a frame on trust, as from a call chain. With no `space`, it is the kernel's."""
        cdef int mode = UNKNOWN_MODE
        if space is not None and space.machine.status >= 0:
            mode = THUMB_MODE if at & 1 else UNKNOWN_MODE
            at &= ~1ULL
        if self.depth < self.max_depth:
            site = NO_SITE if space is None else self.table.number(space, at, interrupted, mode)
            self.found[self.depth] = Found(at, site, method, interrupted, False, True, 0, 0, 0, 0)
            self.depth += 1
        return 0

    cdef int repair_chain(self, int leaf) except -1:
        """Drops what the kernel took for return addresses, just after `found[leaf]`."""
        cdef int index, kept = leaf + 1, stale = self.table.stale(self.found[leaf].site)
        for index in range(leaf + 1, self.depth):
            if not self.found[index].address:
                continue
            if index - leaf > 8 or not stale >> (index - leaf) & 1:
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
        if machine.signs and space.top:
            # A signature lies above the address size, which the highest address gives away.
            walk.pointer_mask = registers.values[machine.sp] | space.top - 1
            for shift in range(6):
                walk.pointer_mask |= walk.pointer_mask >> (1 << shift)
        registers.loose, self.scan.depth = False, 0
        site = self.table.number(space, pc, True, mode_of(machine, registers))
        self.found[self.depth] = Found(pc, site, CONTEXT, True, False, False, 0, 0, 0, 0)
        self.depth += 1
        while end == STEPPED:
            note(self.found + self.depth - 1, registers, machine)
            if self.history != NULL:
                self.history[self.depth - 1] = registers[0]
            else:
                self._glide(&walk, registers, &callee)
            end = self._step(&walk, registers, &callee)
        return end

    cdef int _glide(self, Walk *walk, Registers *registers, Registers *callee) except -1:
        """`_step`, in place, for as long as each frame's first Rule is plain and passes."""
        cdef const Machine *machine = walk.machine
        cdef Found *here = self.found + self.depth - 1
        cdef uint64_t *values = registers.values
        cdef uint64_t words[SLOTS]
        cdef uint64_t cfa, base, pointer, changed = 0
        cdef uint64_t own = 1ULL << machine.sp | 1ULL << machine.pc
        cdef uint64_t clobbered = bit(machine.link) | bit(machine.status)
        cdef Reader r = walk.memory.copy
        cdef int n, slot
        cdef PyObject *rule
        while self.depth < self.max_depth and not (here.tried or registers.loose):
            if not self.table.entries[here.site].count:
                break
            rule = self.table.entries[here.site].rules[0]
            slot = (<CompiledRule>rule).cfa.base
            if not (<CompiledRule>rule).plain or (<CompiledRule>rule).saves & own:
                break
            cfa = values[slot] + (<CompiledRule>rule).cfa.offset & machine.mask
            if not registers.known >> slot & 1 or cfa <= values[machine.sp]:
                break
            base = cfa - walk.memory.start
            for n in range((<CompiledRule>rule).saved_count):
                seek(&r, base + (<CompiledRule>rule).saved[n].where.offset)
                words[n] = unsigned_of(&r, machine.word)
            seek(&r, base + (<CompiledRule>rule).return_address.offset)
            pointer = unsigned_of(&r, machine.word)
            if r.failed or not pointer or (site := self._return_site(walk, pointer)) == NO_SITE:
                break
            # `callee` gets only what changes; the rest is filled in at the end.
            changed, callee.known = (<CompiledRule>rule).saves | own, registers.known
            for n in range((<CompiledRule>rule).saved_count):
                slot = (<CompiledRule>rule).saved[n].slot
                callee.values[slot], values[slot] = values[slot], words[n]
            callee.values[machine.sp], values[machine.sp] = values[machine.sp], cfa
            callee.values[machine.pc] = values[machine.pc]
            values[machine.pc] = pointer = pointer & walk.pointer_mask
            registers.known = registers.known & ~((<CompiledRule>rule).lost | clobbered) | changed
            here.tried = 1
            here += 1
            here[0] = Found(pointer, site, (<CompiledRule>rule).method, 0, 0, 0, 0, 0, 0, 0)
            note(here, registers, machine)
            self.depth += 1
        if changed:
            callee.loose = False
            for slot in range(machine.slots):
                if not changed >> slot & 1:
                    callee.values[slot] = values[slot]
        return 0

    cdef int64_t _return_site(self, Walk *walk, uint64_t pointer) except -1:
        """NO_SITE if no call can have left this return address."""
        cdef Return *known = self.returns + (pointer * 0x9E3779B97F4A7C15ULL >> 64 - RETURN_BITS)
        cdef uint64_t pc = pointer & walk.pointer_mask
        cdef int mode = UNKNOWN_MODE
        if known.pointer != pointer or known.space != (<AddressSpace>walk.space).serial:
            if mapping_of(<AddressSpace>walk.space, pc, False) == NULL:
                return NO_SITE
            if walk.machine.status >= 0:
                mode = THUMB_MODE if pointer & 1 else ARM_MODE
            site = self.table.number(<AddressSpace>walk.space, pc, False, mode)
            if not self.table.returnable(site):
                return NO_SITE
            known[0] = Return(pointer, (<AddressSpace>walk.space).serial, site)
        return known.site

    cdef int _step(self, Walk *walk, Registers *registers, Registers *callee) except -1:
        """Moves `registers` to the caller, and `callee` to what they were; or gives an End."""
        cdef Found *here = self.found + self.depth - 1
        cdef Step step
        cdef int among = GUESSES_TOO if here.guessed else FOUNDED
        cdef int end = self._next_rule(walk, registers, among, &step)
        if end in (BAD_FRAME, UNREADABLE) or (end == NO_MORE and here.guessed):
            if not here.interrupted and self._reconsider(walk, registers, callee):
                return STEPPED
        if end in (BAD_FRAME, UNREADABLE) and is_on_trial(&self.scan, self.depth):
            refuted = end == BAD_FRAME or registers.known >> walk.machine.frame_pointer & 1
            if refuted and self._scan_on(walk, registers, callee):
                return STEPPED
        if end not in (STEPPED, OUTERMOST, TRUNCATED):
            last = self._next_rule(walk, registers, SCANS_TOO, &step)
            if end == NO_MORE or last in (STEPPED, OUTERMOST):
                end = last
        if end == NO_MORE:
            return self.table.dead_end(here.site)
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
        """Goes on through the last frame's Rules. Gives STEPPED, or why the first one failed."""
        cdef Found *here = self.found + self.depth - 1
        cdef CompiledRule rule
        cdef int end, failure = NO_MORE
        while True:
            if here.tried == self.table.entries[here.site].count:
                if not self.table.fetch_rule(here.site):
                    break
            rule = <CompiledRule>self.table.entries[here.site].rules[here.tried]
            if rule.guess + rule.slides > among:
                break
            here.tried += 1
            if rule.slides:
                end = self._slide(walk, rule, registers, 0, step)
            else:
                end = self._try(walk, rule, registers, step)
            if end == STEPPED or (not rule.guess and end in (OUTERMOST, TRUNCATED)):
                return end  # to run off the copy is no fault of the Rule's
            if not rule.guess and failure == NO_MORE:
                failure = end
            elif not rule.guess and end == BAD_FRAME and is_on_trial(&self.scan, self.depth):
                failure = end  # which says more than that a scan has lost a register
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

    cdef bint _scan_on(self, Walk *walk, Registers *registers, Registers *callee) except -1:
        """The word that a scan took was stale. Takes the next that fits, if there is one."""
        cdef Scan scan = self.scan
        cdef Step step
        cdef int depth = self.depth
        self.depth, self.scan.depth = scan.depth, 0
        scan.distance += walk.machine.word
        if self._slide(walk, <CompiledRule>scan.rule, &scan.start, scan.distance, &step) != STEPPED:
            self.depth = depth
            return False
        callee[0], registers[0], self.found[self.depth] = scan.start, step.registers, step.found
        self.depth += 1
        return True

    cdef int _slide(
        self, Walk *walk, CompiledRule rule, Registers *start, uint64_t distance, Step *step
    ) except -1:
        cdef Registers moved = start[0]
        cdef int sp = walk.machine.sp
        while distance < SCAN_REACH:
            moved.values[sp] = start.values[sp] + distance
            end = self._try(walk, rule, &moved, step)
            if end == STEPPED:
                self.scan = Scan(self.depth, <PyObject *>rule, distance, start[0])
            if end in (STEPPED, TRUNCATED, UNREADABLE):
                return end
            distance += walk.machine.word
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
        if rule.if_zero >= 0:
            if not registers.known >> rule.if_zero & 1 or registers.values[rule.if_zero]:
                return NO_MORE  # which is no failure: the Rule is for another thread
        if rule.outermost:
            return OUTERMOST
        frame.bias = here.address - self.table.entries[here.site].address
        if not registers.loose or rule.guess or rule.signal or rule.cfa.base != machine.sp:
            outcome = evaluate(&frame, &rule.cfa, &frame.cfa)
        elif not tighten(rule, &frame):
            return BAD_FRAME
        if outcome == OK:
            frame.has_cfa = True
            outcome = value_of(&frame, &rule.return_address, &pointer)
        if outcome != OK:
            return UNREADABLE if rule.switches else unreadable(outcome, walk.memory)
        pc = pointer & walk.pointer_mask
        if not rule.signal:
            if not pointer and not here.interrupted:
                return BAD_FRAME if is_on_trial(&self.scan, self.depth) else OUTERMOST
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
            if caller.values[machine.sp] < sp and not rule.switches:
                return BAD_FRAME
            if rule.guess and frame.cfa % machine.word:
                return BAD_FRAME
            if caller.values[machine.sp] == sp and not here.interrupted:
                if pc == here.address or rule.guess:
                    return BAD_FRAME
            if machine.status >= 0:
                mode = THUMB_MODE if pointer & 1 else ARM_MODE
        site = self.table.number(space, pc, rule.signal, mode)
        if not rule.signal and not self.table.returnable(site):
            if rule.slides or self.table.proof(site, here.site) != UNSEEN:
                return BAD_FRAME
        if rule.proof and self.table.proof(site, here.site) < rule.proof:
            return BAD_FRAME
        step.found = Found(pc, site, rule.method, rule.signal, False, rule.guess, 0, 0, 0, 0)
        return STEPPED
