"""The one loop that applies Rules. It calls Python only for a site that it has not seen."""

cimport cython
from libc.stdlib cimport free
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from unspool.native.hints cimport mixed, prefetch, prefetch_once, zeroed
from unspool.native.pairs cimport resized
from unspool.native.reader cimport Reader, reader, seek, unsigned_of
from unspool.walk.compiled cimport CompiledRule, copy
from unspool.walk.guessing cimport guess, step_past_null
from unspool.walk.machine cimport SLOTS, Source
from unspool.walk.sites cimport NO_SITE, THUMB_MODE, UNKNOWN_MODE, Entry, mapping_of
from unspool.walk.stepping cimport NO_MORE, STEPPED, apply, mode_of, mode_of_pointer

from unspool.frames import End, Method
from unspool.rule import Proof
from unspool.walk.site import Step as Step_

cdef tuple METHODS = tuple(Method), ENDS = tuple(End)
cdef int CONTEXT = METHODS.index(Method.CONTEXT)
cdef int OUTERMOST = ENDS.index(End.OUTERMOST), TRUNCATED = ENDS.index(End.STACK_TRUNCATED)
cdef int UNREADABLE = ENDS.index(End.UNREADABLE_MEMORY), BAD_FRAME = ENDS.index(End.BAD_FRAME)
cdef int TOO_DEEP = ENDS.index(End.TOO_DEEP), GUESSED = ENDS.index(End.GUESSED)
cdef int NO_PROOF = Proof.NONE

cdef int EFFORT = 200_000  # Rules that one walk's trials may apply: a few milliseconds' worth

cdef extern from *:
    int lowest_bit "__builtin_ctzll" (unsigned long long) noexcept nogil

cdef enum:
    SEEN_BITS = 15
    AS_RETURN = -1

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


cdef uint64_t WEIGHTS[SLOTS]  # of each register in a mark: odd, and unrelated to each other
WEIGHTS[0] = 0x9E3779B97F4A7C15ULL
for slot in range(1, SLOTS):
    WEIGHTS[slot] = WEIGHTS[slot - 1] * WEIGHTS[0]


cdef inline void note(Found *found, const Registers *registers, const Machine *machine) noexcept:
    cdef uint64_t left = machine.preserved & registers.known, mark = 0
    while left:
        mark += registers.values[lowest_bit(left)] * WEIGHTS[lowest_bit(left)]
        left &= left - 1
    found.sp, found.record = registers.values[machine.sp], registers.values[machine.record]
    found.mark = mark


cdef inline Seen *place_in(Seen *table, uint64_t pointer) noexcept:
    return table + (mixed(0, pointer) >> 64 - SEEN_BITS)


cdef enum:  # how a StepKey is packed beside its address
    METHOD_MASK = 15
    INTERRUPTED = 16
    TRAMPOLINE = 32
    CALLEE_SHIFT = 8
    SITE_SHIFT = 36


cdef inline uint64_t packed(const Found *found, uint64_t callee) noexcept:
    cdef uint64_t flags = found.trampoline * TRAMPOLINE | found.interrupted * INTERRUPTED
    return <uint64_t>found.site << SITE_SHIFT | callee << CALLEE_SHIFT | flags | found.method


cdef inline uint32_t site_below(const Found *found, int index) noexcept:
    """Of the frame that `found[index]` has called; NO_SITE if that is not known to be so."""
    is_sure = index and not found[index].interrupted and not found[index].guessed
    return found[index - 1].site if is_sure else NO_SITE


cdef void *reserved(size_t size) except NULL:
    """Megabytes, of which few walks touch a page.

    From malloc they would leave a heap that is mostly holes, in a run that makes many walkers.
    """
    cdef void *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if block == MAP_FAILED:
        raise MemoryError
    return block


cdef void release(void *block, size_t size) noexcept:
    if block != NULL:
        munmap(block, size)


@cython.final
cdef class Walker:
    """Collects one stack at a time in `found`, innermost first: set `depth` to 0 to begin."""

    def __cinit__(self, tuple methods, int max_depth):
        self.table, self.steps, self.max_depth = SiteTable(methods), PairSet(), max_depth
        self.stitches = Method.STITCHED in methods
        self.found = <Found *>reserved(max_depth * sizeof(Found))
        self.numbers = <uint32_t *>reserved(max_depth * sizeof(uint32_t))
        self.numbered = <Pair *>reserved(max_depth * sizeof(Pair))
        self.seen = <Seen *>zeroed(sizeof(Seen) << SEEN_BITS)

    def __dealloc__(self):
        release(self.found, self.max_depth * sizeof(Found))
        release(self.numbers, self.max_depth * sizeof(uint32_t))
        release(self.numbered, self.max_depth * sizeof(Pair))
        free(self.seen)

    cdef StepKey step_key(self, uint32_t number) except *:
        if number >= self.steps.count:
            raise IndexError(number)
        cdef uint64_t bits = self.steps.pairs[number].second
        return StepKey(
            address=self.steps.pairs[number].first,
            site=bits >> SITE_SHIFT,
            callee=bits >> CALLEE_SHIFT & NO_SITE,
            method=bits & METHOD_MASK,
            interrupted=bits & INTERRUPTED != 0,
            trampoline=bits & TRAMPOLINE != 0,
        )

    def step(self, uint32_t number):
        cdef StepKey key = self.step_key(number)
        return Step_(
            None if key.site == NO_SITE else self.table.site(key.site),
            key.address,
            METHODS[key.method],
            key.interrupted,
            key.trampoline,
            None if key.callee == NO_SITE else self.table.site(key.callee),
        )

    def methods(self):
        return [METHODS[self.step_key(n).method] for n in range(self.steps.count)]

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

    def stack_pointers(self):
        return [self.found[index].sp for index in range(self.depth)]

    cdef int64_t step_number(self, int index) except -1:
        """Numbers everything that `found[index]` says, so that it is named only once."""
        cdef Found *found = self.found + index
        cdef uint32_t site = found.site, callee = site_below(self.found, index)
        if callee != NO_SITE:
            callee = self.table.other_function(site, callee)
        cdef uint64_t flags = packed(found, callee)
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

    cdef const uint32_t *numbered_steps(self) except NULL:
        """Of all the frames, outermost first. Most are as they were in the stack before."""
        cdef int n, index
        cdef Pair frame
        for n in range(self.depth):
            index = self.depth - 1 - n
            frame.first = self.found[index].address
            frame.second = packed(self.found + index, site_below(self.found, index))
            if n < self.numbered_depth and self.numbered[n].first == frame.first:
                if self.numbered[n].second == frame.second:
                    continue
            self.numbers[n] = self.step_number(index)
            self.numbered[n], self.numbered_depth = frame, max(self.numbered_depth, n + 1)
        return self.numbers

    cdef int add(self, AddressSpace space, uint64_t at, bint interrupted, int method) except -1:
        """Takes a frame on trust, as from a call chain. With no `space`, it is the kernel's."""
        cdef int mode = UNKNOWN_MODE
        if space is not None and space.machine.has_modes:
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
        cdef Walk walk = Walk(
            <PyObject *>space, <PyObject *>self.table, machine, memory, ~0ULL, EFFORT
        )
        cdef Registers callee
        cdef Found *here
        cdef int end = STEPPED, shift
        self.last_doubt = 0
        if self.depth == self.max_depth:
            return TOO_DEEP
        if machine.has_modes:
            walk.pointer_mask = ~1ULL
        cdef uint64_t pc = registers.values[machine.pc] & walk.pointer_mask
        if machine.signs and space.top:
            # A signature lies above the address size, which the highest address gives away.
            walk.pointer_mask = registers.values[machine.sp] | space.top - 1
            for shift in range(6):
                walk.pointer_mask |= walk.pointer_mask >> (1 << shift)
        registers.loose = False
        prefetch(place_in(self.seen, pc))
        self._prefetch(memory)
        cdef int mode = mode_of(machine, registers, registers.values[machine.pc])
        cdef Seen *leaf = self._leaf(space, pc, mode)
        cdef PyObject *rule = leaf.rule
        self.found[self.depth] = Found(pc, leaf.site, CONTEXT, True, False, False, 0, 0, 0, 0)
        self.depth += 1
        while end == STEPPED:
            note(self.found + self.depth - 1, registers, machine)
            if self.history != NULL:
                self.history[self.depth - 1] = registers[0]
            elif rule != NULL:
                self._glide(&walk, rule, registers, &callee)
            end = self._step(&walk, registers, &callee)
            here, rule = self.found + self.depth - 1, NULL
            if not (here.tried or registers.loose):
                rule = self._plain_rule(machine, here.site)
        self.walked_depth = self.depth
        return self.qualified(end)

    cdef void _prefetch(self, const Memory *memory) noexcept:
        """A walk learns where each frame is from the one before, and would wait for memory at
        each. Most lie where they did in the last walk, so those are all asked for at once."""
        cdef uint64_t offset
        cdef int n
        for n in range(self.walked_depth):
            offset = self.found[n].sp - memory.start
            if 64 <= offset < memory.copy.size:
                prefetch_once(memory.copy.data + offset - 1)
                prefetch_once(memory.copy.data + offset - 56)

    cdef int qualified(self, int end) noexcept:
        """The End of the last walk, once it has been taken as far as `end`."""
        return GUESSED if end == OUTERMOST and self.last_doubt else end

    cdef Seen *_leaf(self, AddressSpace space, uint64_t pc, int mode) except NULL:
        cdef Seen *seen = place_in(self.seen, pc)
        if seen.pointer != pc or seen.space != space.serial or seen.mode != mode:
            site = self.table.number(space, pc, True, mode)
            seen[0] = Seen(pc, space.serial, site, NULL, mode)
        prefetch(&self.table.entries[seen.site].step)
        if seen.rule == NULL:
            seen.rule = self._plain_rule(&space.machine, seen.site)
        return seen

    cdef PyObject *_plain_rule(self, const Machine *machine, uint32_t site) noexcept:
        """The site's first Rule, if it has been fetched, is plain, and saves neither sp nor pc."""
        if not self.table.entries[site].count:
            return NULL
        cdef PyObject *rule = self.table.entries[site].rules[0]
        if (<CompiledRule>rule).saves & (1ULL << machine.sp | 1ULL << machine.pc):
            return NULL
        return rule if (<CompiledRule>rule).plain else NULL

    cdef int _glide(
        self, Walk *walk, PyObject *rule, Registers *registers, Registers *callee
    ) except -1:
        """`_step`, in place, for as long as each frame's first Rule is plain and passes.

        `rule` is that of the last frame so far.
        """
        cdef const Machine *machine = walk.machine
        cdef Found *here = self.found + self.depth - 1
        cdef uint64_t *values = registers.values
        cdef uint64_t words[SLOTS]
        cdef uint64_t cfa, base, pointer, changed = 0
        cdef uint64_t own = 1ULL << machine.sp | 1ULL << machine.pc
        cdef uint64_t clobbered = bit(machine.link) | bit(machine.status)
        cdef uint32_t space = (<AddressSpace>walk.space).serial
        cdef Reader r = walk.memory.copy
        cdef int n, slot
        cdef Seen *seen
        while rule != NULL and self.depth < self.max_depth:
            slot = (<CompiledRule>rule).cfa.base
            cfa = values[slot] + (<CompiledRule>rule).cfa.offset & machine.mask
            if not registers.known >> slot & 1 or cfa <= values[machine.sp]:
                break
            base = cfa - walk.memory.start
            seek(&r, base + (<CompiledRule>rule).return_address.offset)
            pointer = unsigned_of(&r, machine.word)
            seen = place_in(self.seen, pointer)
            prefetch(seen)
            for n in range((<CompiledRule>rule).saved_count):
                seek(&r, base + (<CompiledRule>rule).saved[n].where.offset)
                words[n] = unsigned_of(&r, machine.word)
            if r.failed or not pointer:
                break
            if seen.pointer != pointer or seen.space != space or seen.mode != AS_RETURN:
                if not self._check_return(walk, pointer, seen):
                    break
            prefetch(&self.table.entries[seen.site].target)  # for `step_number`
            prefetch(&self.table.entries[seen.site].step)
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
            here[0] = Found(pointer, seen.site, (<CompiledRule>rule).method, 0, 0, 0, 0, 0, 0, 0)
            note(here, registers, machine)
            self.depth += 1
            if seen.rule == NULL:
                seen.rule = self._plain_rule(machine, seen.site)
            rule = seen.rule
        if changed:
            callee.loose = False
            for slot in range(machine.slots):
                if not changed >> slot & 1:
                    callee.values[slot] = values[slot]
        return 0

    cdef int _check_return(self, Walk *walk, uint64_t pointer, Seen *seen) except -1:
        """Fills `seen`, unless no call can have left this return address."""
        cdef AddressSpace space = <AddressSpace>walk.space
        cdef uint64_t pc = pointer & walk.pointer_mask
        if mapping_of(space, pc, False) == NULL:
            return False
        site = self.table.number(space, pc, False, mode_of_pointer(walk.machine, pointer))
        if not self.table.returnable(site):
            return False
        seen[0] = Seen(pointer, space.serial, site, NULL, AS_RETURN)
        return True

    cdef int _step(self, Walk *walk, Registers *registers, Registers *callee) except -1:
        """Moves `registers` to the caller, and `callee` to what they were; or gives an End."""
        cdef Found *here = self.found + self.depth - 1
        cdef Step step
        cdef uint64_t lost_at = 0
        cdef int among = GUESSES_TOO if here.guessed else FOUNDED
        cdef int end = self._next_rule(walk, registers, among, &step, &lost_at)
        if end == OUTERMOST and step.cfa and step_past_null(walk, here, registers, &step):
            end = STEPPED
        if end in (BAD_FRAME, UNREADABLE) or (end == NO_MORE and here.guessed):
            if not here.interrupted and self._reconsider(walk, registers, callee):
                return STEPPED
        if end not in (STEPPED, OUTERMOST, TRUNCATED):
            last = self._next_rule(walk, registers, SCANS_TOO, &step, &lost_at)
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
            if step.doubtful:
                self.last_doubt = self.depth
            self.found[self.depth] = step.found
            self.depth += 1
        return end

    cdef int _next_rule(
        self, Walk *walk, Registers *registers, int among, Step *step, uint64_t *lost_at
    ) except -1:
        """Goes on through the last frame's Rules. Gives STEPPED, or why the first one failed.

        If that one found the frame's end but no return address, `lost_at` becomes that end.
        """
        cdef Found *here = self.found + self.depth - 1
        cdef CompiledRule rule
        cdef int end, failure = NO_MORE
        cdef uint64_t null_at = 0
        while self.table.has_rule(here.site, here.tried):
            rule = <CompiledRule>self.table.entries[here.site].rules[here.tried]
            if rule.guess + rule.slides > among:
                break
            here.tried += 1
            if rule.guess:
                if guess(walk, rule, here, registers, lost_at[0], step):
                    return STEPPED
                continue
            end = apply(walk, rule, here, registers, step)
            if lost_at[0] and not self._is_second_opinion(end, here, step):
                if end != STEPPED or not here.interrupted:
                    continue
                step.doubtful = True  # as in a routine that is entered in its middle
            if end == OUTERMOST and step.cfa and here.interrupted:
                null_at = step.cfa  # a table is less sure at a pc, so the others have their say
            elif end in (STEPPED, OUTERMOST, TRUNCATED):
                return end  # to run off the copy is no fault of the Rule's
            if failure == NO_MORE:
                failure = end
            if end == BAD_FRAME and step.cfa and not lost_at[0]:
                lost_at[0] = max(step.cfa, registers.values[walk.machine.sp])
        if failure == OUTERMOST:
            step.cfa = null_at
        return failure

    cdef bint _is_second_opinion(self, int end, const Found *here, const Step *step) except -1:
        """Whether to heed a Rule after a better one has found no return address.

        That address may be destroyed, and this Rule have hit on a zero or on another frame's.
        """
        if end == STEPPED and not step.found.interrupted:
            return self.table.proof(step.found.site, here.site) != NO_PROOF
        return end != OUTERMOST or not step.cfa

    cdef bint _reconsider(self, Walk *walk, Registers *registers, Registers *callee) except -1:
        """No Rule leads on from the last frame. Takes another in its place, if one leads on.

        A Rule that is wrong about the stack pointer can still find the right return address,
        and so pass its own check.
        """
        cdef Found *last = self.found + self.depth - 1
        cdef Found first = last[0]
        cdef int among = GUESSES_TOO if first.guessed else FOUNDED
        cdef Step other, beyond
        cdef uint64_t lost_at
        while True:
            self.depth, lost_at = self.depth - 1, 0
            end = self._next_rule(walk, callee, among, &other, &lost_at)
            self.depth, lost_at = self.depth + 1, 0
            if end != STEPPED:
                last[0] = first
                return False
            if not first.guessed and other.found.site != first.site:
                proof = self.table.proof(other.found.site, last[-1].site)
                if proof < self.table.proof(first.site, last[-1].site):
                    continue
            last[0] = other.found
            end = self._next_rule(walk, &other.registers, among, &beyond, &lost_at)
            if end in (STEPPED, OUTERMOST) and self._is_second_opinion(end, last, &beyond):
                last[0], registers[0] = other.found, other.registers
                if other.doubtful:
                    self.last_doubt = self.depth - 1
                return True
