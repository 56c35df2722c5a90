"""Continues a stack beyond the end of its copy. docs/output.md says what is taken as evidence."""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memmove

from unspool.native.hints cimport hint_for, mixed, new_hints, prefetch
from unspool.native.pairs cimport PairSet, resized
from unspool.native.reader cimport seek, u64, unsigned_of
from unspool.walk.compiled cimport CompiledRule
from unspool.walk.machine cimport Machine
from unspool.walk.sites cimport NO_SITE, UNKNOWN_MODE, SiteTable
from unspool.walk.stepping cimport mode_of_pointer
from unspool.walk.walker cimport Found

from unspool.frames import End, Method
from unspool.rule import Proof
from unspool.walk import crossing
from unspool.walk.site import Trait

cdef int GENERATED = Trait.GENERATED
cdef int STITCHED = tuple(Method).index(Method.STITCHED), SCAN = tuple(Method).index(Method.SCAN)
cdef int OUTERMOST = tuple(End).index(End.OUTERMOST), CHAIN_ENDED = tuple(End).index(End.CALLCHAIN)
cdef int TRUNCATED = tuple(End).index(End.STACK_TRUNCATED)
cdef int TOO_DEEP = tuple(End).index(End.TOO_DEEP), UNSEEN = Proof.UNSEEN
cdef int UNREADABLE = tuple(End).index(End.UNREADABLE_MEMORY)
cdef int GUESSED = tuple(End).index(End.GUESSED)
cdef int FROM_CHAIN = tuple(Method).index(Method.CALLCHAIN), CODE = tuple(Method).index(Method.CODE)

cdef enum:
    MOST_THREADS = 1024  # past these limits, the oldest knowledge goes
    MOST_SPOTS = 1 << 17  # of one thread
    VARIED_ENOUGH = 2

cdef struct Spot:
    # A return address at one stack pointer.
    Found found  # as it was last seen
    uint64_t callers  # a digest of their addresses
    uint32_t caller, depth  # from the outermost frame, which is its own caller
    int varied  # how often it has come back with other registers
    bint forked  # it has been seen under other callers
    bint twin  # even with these very registers
    bint doubtful  # a function may be missing among its callers


cdef inline uint64_t key_of(const Found *found) noexcept:
    return found.address ^ <uint64_t>found.site << 36


cdef inline bint is_same_spot(const Found *a, const Found *b) noexcept:
    return key_of(a) == key_of(b) and a.sp == b.sp


cdef inline uint32_t *hint_of(uint32_t *hints, const Found *found) noexcept:
    return hint_for(hints, mixed(mixed(0, key_of(found)), found.sp))


cdef bint reach_other_stack(
    Reader *chain, const Found *last, uint64_t pointer, const Memory *memory, int word
) noexcept:
    """Retraces the kernel's walk from the frame `pointer`, for as long as it lies under `last`.

    True if it went by the record that `last` points at. The rest of the chain is then read from
    the stack that `last` came from. C may keep anything in that register, so it need not be.
    """
    cdef Reader copy = memory.copy
    cdef uint64_t saved
    cdef bint passed = pointer == last.record
    u64(chain)  # the pc
    while memory.start <= pointer < last.sp:
        seek(&copy, pointer - memory.start)
        saved = unsigned_of(&copy, word)
        if unsigned_of(&copy, word) != u64(chain) or copy.failed or chain.failed:
            return False
        pointer = saved
        passed |= pointer == last.record
    return passed


@cython.final
cdef class Thread:
    cdef PairSet numbers
    cdef Spot *spots
    cdef uint32_t *live  # the stack as it was last known, outermost first
    cdef uint32_t room, live_room, depth

    def __cinit__(self):
        self.numbers = PairSet()

    def __dealloc__(self):
        free(self.spots)
        free(self.live)

    cdef int learn(self, const Found *frames, int count, int last_doubt, uint32_t *hints) except -1:
        """`frames` are innermost first and end in the outermost. `last_doubt` counts in them."""
        cdef uint32_t kept = 0, number
        cdef int n
        cdef const Found *found = frames + count - 1
        cdef const Found *known
        if self.numbers.count > MOST_SPOTS:
            self.numbers, self.depth = PairSet(), 0
        if <uint32_t>count > self.live_room:
            self.live, self.live_room = <uint32_t *>resized(self.live, 8 * count), 2 * count
        while kept < self.depth and found >= frames:
            known = &self.spots[self.live[kept]].found
            if not is_same_spot(known, found) or known.mark != found.mark:
                break
            kept, found = kept + 1, found - 1
        self.depth = kept
        for n in range(found - frames + 1):
            if (number := hint_of(hints, found - n)[0]) < self.numbers.count:
                prefetch(&self.spots[number].found)
                prefetch(&self.spots[number].doubtful)
        while found >= frames and found.method != SCAN:  # a guess is not to be passed on
            self._push(found, found - frames < last_doubt, hint_of(hints, found))
            found -= 1
        return 0

    cdef int _push(self, const Found *found, bint doubtful, uint32_t *hint) except -1:
        cdef uint32_t count = self.numbers.count, number = hint[0], caller
        cdef uint64_t callers = 0
        if number >= count or not is_same_spot(&self.spots[number].found, found):
            hint[0] = number = self.numbers.number(key_of(found), found.sp)
        if number == self.room:
            self.spots = <Spot *>resized(self.spots, (2 * number + 64) * sizeof(Spot))
            self.room = 2 * number + 64
        caller = number
        if self.depth:
            caller = self.live[self.depth - 1]
            callers = self.spots[caller].callers * 0x9E3779B97F4A7C15ULL
            callers += self.spots[caller].found.address
        cdef Spot *spot = self.spots + number
        if number == count:
            spot.varied, spot.forked, spot.twin = 0, False, False
        elif spot.callers != callers:
            spot.forked, spot.twin = True, spot.found.mark == found.mark
        elif spot.found.mark != found.mark:
            spot.varied, spot.twin = min(spot.varied + 1, VARIED_ENOUGH), False
        spot.found, spot.callers, spot.caller, spot.depth = found[0], callers, caller, self.depth
        spot.doubtful = doubtful
        self.live[self.depth] = number
        self.depth += 1
        return 0

    cdef Spot *anchor(self, const Found *last) noexcept:
        """The Spot whose callers are those of `last`, if the evidence allows only one answer."""
        cdef int64_t number = self.numbers.find(key_of(last), last.sp)
        if number < 0:
            return NULL
        cdef Spot *spot = self.spots + number
        cdef Spot *above = spot
        cdef bint alike = spot.found.mark == last.mark
        cdef bint same_call = alike and spot.depth < self.depth and self.live[spot.depth] == number
        if not alike and spot.varied < VARIED_ENOUGH:
            return NULL
        while above.depth:
            if above.twin or (above.forked and not same_call):
                return NULL
            if self.spots[above.caller].depth != above.depth - 1:
                return NULL
            above = self.spots + above.caller
        return spot

    cdef void returned_to(self, uint64_t sp) noexcept:
        while self.depth and self.spots[self.live[self.depth - 1]].found.sp <= sp:
            self.depth -= 1


@cython.final
cdef class Stitcher:
    """Works on the frames that a walk has just left in the Walker, from `first` on."""

    def __cinit__(self, Walker walker not None):
        self.walker, self.threads = walker, {}
        self.switches, self.links, self.deduced = {}, {}, {}
        self.ordinary, self.hints = bytearray(), new_hints()

    def __dealloc__(self):
        free(self.hints)

    cdef int mend(self, int64_t thread_id, int first, int end) except -1:
        """Learns from a whole stack, and completes a cut one from those. Returns the new End."""
        cdef Walker walker = self.walker
        if not walker.stitches or walker.depth < first + 2:
            return end
        if end not in (OUTERMOST, GUESSED, TRUNCATED):
            return end
        if self.thread is None or thread_id != self.thread_id:
            self.thread, self.thread_id = self.threads.pop(thread_id, None) or Thread(), thread_id
            self.threads[thread_id] = self.thread
            if len(self.threads) > MOST_THREADS:
                del self.threads[next(iter(self.threads))]
        cdef Thread thread = <Thread>self.thread
        cdef Found *last = walker.found + walker.depth - 1
        cdef Spot *spot
        if end == TRUNCATED:
            spot = thread.anchor(last)
            if spot == NULL:
                thread.returned_to(last.sp)
                return end
            if walker.depth + <int>spot.depth > walker.max_depth:
                return TOO_DEEP
            last.trampoline = spot.found.trampoline
            while spot.depth:
                if spot.doubtful:
                    walker.last_doubt = walker.depth
                spot = thread.spots + spot.caller
                walker.found[walker.depth] = spot.found
                walker.found[walker.depth].method = STITCHED
                walker.depth += 1
        first += 1  # a pc is no place to return to
        count, last_doubt = walker.depth - first, walker.last_doubt - first
        thread.learn(walker.found + first, count, last_doubt, self.hints)
        return walker.qualified(OUTERMOST)

    cdef int follow(self, AddressSpace space, Memory *memory, int first, Reader chain) except -1:
        """Continues a cut stack from the kernel's chain, for as long as functions keep records."""
        cdef Walker walker = self.walker
        cdef SiteTable table = walker.table
        cdef const Machine *machine = &space.machine
        cdef Found *last = walker.found + walker.depth - 1
        cdef int index, end = TRUNCATED, passed = machine.chain_extra
        cdef uint64_t pointer, pc, mask = ~1ULL if machine.has_modes else ~0ULL
        cdef CompiledRule rule
        if not walker.stitches or walker.depth < first + 2:
            return end
        # The kernel has reported a return address for each frame record that we have passed.
        for index in range(first + 1, walker.depth):
            passed += walker.found[index].record != walker.found[index - 1].record
        seek(&chain, chain.at + 8 * passed)
        cdef uint64_t gap = memory.missed - last.record + 2 * machine.word
        if u64(&chain) & mask != last.address:
            return end
        if machine.record != machine.sp and gap > <uint64_t>(4 * machine.word):
            return end  # the return address that we lack is not in the record that comes next
        while walker.depth < walker.max_depth and (pointer := u64(&chain)):
            pc = pointer & mask
            site = table.number(space, pc, False, mode_of_pointer(machine, pointer))
            if not table.returnable(site) or table.proof(site, last.site) < UNSEEN:
                break
            last += 1
            last[0] = Found(pc, site, STITCHED, False, False, False, 0, 0, 0, 0)
            walker.depth, end = walker.depth + 1, CHAIN_ENDED
            if not table.has_rule(site, 0):
                break
            rule = <CompiledRule>table.entries[site].rules[0]
            if rule.outermost:
                return walker.qualified(OUTERMOST)
            if rule.guess and not table.traits(site) & GENERATED:
                walker.last_doubt = walker.depth  # nothing says that this function keeps a record
            if rule.signal or not (rule.saves | 1ULL << machine.sp) >> machine.record & 1:
                break
        return end

    cdef int cross(self, AddressSpace space, Memory *memory, int first, Reader chain) except -1:
        """Continues a stack that ends as unreadable, if that is where Go has changed stacks."""
        cdef Walker walker = self.walker
        cdef int depth = walker.depth, end = UNREADABLE
        cdef Found *last = walker.found + depth - 1
        if depth <= first or (switch := self._switch(last.site)) is None:
            return end
        if switch.needs_below and not any([
            crossing.is_in(walker.table.site(walker.found[index].site), switch.needs_below)
            for index in range(first, depth)
        ]):
            return end
        if reach_other_stack(&chain, last, walker.found[first].record, memory, space.machine.word):
            end = self._by_chain(space, first, chain)
        if walker.depth > depth:
            return end
        if switch.saved_depth is not None and depth > first + 1:
            return self._by_depth(space, memory, last.sp + <int64_t>switch.saved_depth)
        return UNREADABLE

    cdef int complete_chain(self, AddressSpace space, int first) except -1:
        """Mends a sample that has only the kernel's chain, at each of Go's changes of stack."""
        cdef Walker walker = self.walker
        cdef int index = first + 1, outer
        while index < walker.depth - 1:
            if self._is_switch(walker.found[index].site):
                link = self._link(index, first, walker.found[index + 1].site)
                if link is None:  # the frame pointer is left over from a goroutine that has gone
                    walker.depth = index + 1
                elif link.skipped and walker.depth < walker.max_depth:
                    index += 1
                    outer, walker.depth = walker.depth - index, index
                    memmove(walker.found + index + 1, walker.found + index, outer * sizeof(Found))
                    self._add_in_file(space, link.skipped)
                    walker.depth += outer
            index += 1
        return 0

    cdef int cut_false_chain(self, int first) except -1:
        """Ends a chain before the first entry that cannot have called the frame below it."""
        cdef Walker walker = self.walker
        cdef SiteTable table = walker.table
        cdef uint32_t caller, callee
        cdef int index
        for index in range(first + 1, walker.depth):
            caller, callee = walker.found[index].site, walker.found[index - 1].site
            if not table.returnable(caller) or (
                table.proof(caller, callee) < UNSEEN and not self._is_switch(callee)
            ):
                walker.depth = index
                break
        return 0

    cdef bint _is_switch(self, uint32_t site) except -1:
        """Asked of every frame of every chain, so the usual answer needs no Python object."""
        if site >= len(self.ordinary):
            self.ordinary.extend(bytes(site + 1))
        if not self.ordinary[site] and self._switch(site) is None:
            self.ordinary[site] = True
        return not self.ordinary[site]

    cdef object _switch(self, uint32_t site):
        if site not in self.switches:
            self.switches[site] = crossing.switch_at(self.walker.table.site(site))
        return self.switches[site]

    cdef object _link(self, int index, int first, uint32_t caller):
        """Of the chain's entry that follows `found[index]`."""
        cdef SiteTable table = self.walker.table
        cdef uint32_t callee = self.walker.found[index].site, below = NO_SITE
        if index > first and self._is_switch(callee):
            below = self.walker.found[index - 1].site
        key = below, callee, caller
        if key not in self.links:
            self.links[key] = crossing.link(
                None if below == NO_SITE else table.site(below),
                table.site(callee),
                table.site(caller),
            )
        return self.links[key]

    cdef int _by_chain(self, AddressSpace space, int first, Reader chain) except -1:
        cdef Walker walker = self.walker
        cdef bint has_gap = False
        cdef uint64_t address
        while address := u64(&chain):
            if walker.depth + 2 > walker.max_depth:
                return TOO_DEEP
            site = walker.table.number(space, address, False, UNKNOWN_MODE)
            if (link := self._link(walker.depth - 1, first, site)) is None:
                break
            has_gap |= <bint>link.has_gap
            if link.is_in_c:
                continue
            if link.skipped:
                self._add_in_file(space, link.skipped)
            walker.add(space, address, False, FROM_CHAIN)
            walker.found[walker.depth - 1].guessed = link.has_gap
            if link.is_root:
                return GUESSED if has_gap else walker.qualified(OUTERMOST)
        return CHAIN_ENDED

    cdef int _by_depth(self, AddressSpace space, Memory *memory, uint64_t place) except -1:
        """`place` is where the last frame has noted how deep the goroutine's stack is."""
        cdef Walker walker = self.walker
        cdef Found *last = walker.found + walker.depth - 1
        cdef Reader copy = memory.copy
        seek(&copy, place - memory.start)
        depth = unsigned_of(&copy, space.machine.word)
        key = last[-1].site, last.site, depth
        if copy.failed or Method.CODE not in walker.table.methods:
            return UNREADABLE
        if key not in self.deduced:
            below, switch = walker.table.site(last[-1].site), walker.table.site(last.site)
            self.deduced[key] = crossing.callers_of_c(below, switch, depth)
        callers = self.deduced[key]
        if walker.depth + len(callers.returns) > walker.max_depth:
            return TOO_DEEP
        for address in callers.returns:
            self._add_in_file(space, address)
        if not callers.is_whole:
            return UNREADABLE
        return GUESSED if callers.has_gap else walker.qualified(OUTERMOST)

    cdef int _add_in_file(self, AddressSpace space, uint64_t address) except -1:
        """Adds a return address that was read off the code, in the file of the last frame."""
        cdef Walker walker = self.walker
        cdef Found *last = walker.found + walker.depth - 1
        cdef uint64_t bias = last.address - walker.table.entries[last.site].address
        walker.add(space, address + bias, False, CODE)
        last[1].guessed = False
        return 0
