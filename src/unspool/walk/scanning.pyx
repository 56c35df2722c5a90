"""Chooses among the words on the stack that could be a frame's return address."""

from unspool.native.reader cimport Reader, seek, unsigned_of
from unspool.walk.machine cimport OK, Frame, Registers, load
from unspool.walk.search cimport NO_LIMIT, SCAN_REACH
from unspool.walk.sites cimport SiteTable, mapping_of
from unspool.walk.space cimport AddressSpace
from unspool.walk.stepping cimport STEPPED, Found, apply
from unspool.walk.trial cimport FITTED, REFUTED, ROOTED, UNTESTED, put_on_trial

from unspool.frames import End
from unspool.rule import Proof
from unspool.walk.site import Trait

cdef int TRUNCATED = tuple(End).index(End.STACK_TRUNCATED)
cdef int UNREADABLE = tuple(End).index(End.UNREADABLE_MEMORY)
cdef int NO_PROOF = Proof.NONE, POSSIBLE = Proof.POSSIBLE, CERTAIN = Proof.CERTAIN
cdef int IN_LOADER = Trait.IN_LOADER

cdef uint64_t REACH_PAST_NULL = 1 << 11  # bytes. Every sample of some threads pays for this scan
cdef uint64_t MOST_ZEROS = 1 << 14  # bytes, which do not count toward that


# How far a scan has come.
cdef struct Cursor:
    Registers registers  # the frame's own, but for the stack pointer, which moves up
    uint64_t last  # where that stops
    bint past_lost  # whether the latest candidate lies beyond a destroyed return address


cdef bint scan(
    Walk *walk, const Search *search, CompiledRule rule, uint64_t limit, Step *best, Trial *trial
) except -1:
    """Finds the nearest word below `limit` that stands its trial.

    It can still lose to a better one that contradicts it. Past its reach it wins, as any other
    would skip it.

    A word can lead to the root though its call cannot have led to this frame, as under a signal.
    That one is taken only in place of a leap to the root, which would skip all its callers.
    """
    cdef SiteTable table = <SiteTable>walk.table
    cdef const Found *here = &search.below.found
    cdef Cursor cursor = Cursor(search.below.registers, 0, False)
    cdef uint64_t *sp = &cursor.registers.values[walk.machine.sp]
    cdef Step candidate, unconnected
    cdef Trial tried = trial[0], of_unconnected
    trial.standing = of_unconnected.standing = REFUTED
    if search.lost_at > sp[0] + SCAN_REACH:
        sp[0] = search.lost_at
    cursor.last = max(sp[0], search.lost_at) + SCAN_REACH
    while next_candidate(walk, search, rule, &cursor, limit, trial, &candidate):
        if not cursor.past_lost:
            if is_left_by_loader(table, here, &candidate):
                continue
            if not can_have_called(table, search, rule, &candidate):
                if of_unconnected.standing == REFUTED and limit == NO_LIMIT and not search.lost_at:
                    put_on_trial(walk, &search.below, &candidate, &tried)
                    if tried.standing == ROOTED and tried.is_called:
                        unconnected, of_unconnected = candidate, tried
                continue
        put_on_trial(walk, &search.below, &candidate, &tried)
        if tried.standing == REFUTED:
            continue
        if cursor.past_lost:
            proof = proof_past_lost(table, search, &candidate)
            if proof == CERTAIN:
                best[0], trial[0] = candidate, tried
                break
            if proof == NO_PROOF or table.traits(candidate.found.site) & IN_LOADER:
                continue
            if not tried.has_rule:  # as for a pointer to data that lies among the code
                tried.reach = limit
        if is_better(&tried, candidate.slot, trial):
            best[0], trial[0] = candidate, tried
            if tried.standing == ROOTED and not cursor.past_lost:
                break
    if of_unconnected.standing == ROOTED and (trial.standing == REFUTED or not trial.proved):
        best[0], trial[0] = unconnected, of_unconnected
        trial.standing = UNTESTED  # as what lies between the two frames is not known
    return trial.standing != REFUTED


cdef bint scan_past_null(Walk *walk, const Search *search, CompiledRule rule, Step *best) except -1:
    """Finds a word which proves that a null return address is no root's.

    The frame may be a fiber's first, and the fiber's stack an array in the frame of its maker. So
    the first word that leads to the root must rule that out, as one does from a call of a function
    whose frame is too small to hold the null. Its own caller must name it, or it could be a stale
    word of the maker's.
    """
    cdef SiteTable table = <SiteTable>walk.table
    cdef Cursor cursor = Cursor(search.below.registers, 0, False)
    cdef Step candidate
    cdef Trial tried
    cdef bint may_be_in_maker = False
    cursor.registers.values[walk.machine.sp] = search.lost_at
    cursor.last = search.lost_at + length_of_zeros(walk, search.lost_at) + REACH_PAST_NULL
    tried.through = 0
    while next_candidate(walk, search, rule, &cursor, NO_LIMIT, NULL, &candidate):
        put_on_trial(walk, &search.below, &candidate, &tried)
        if tried.standing == REFUTED:
            continue
        proof = proof_past_lost(table, search, &candidate)
        if proof != CERTAIN and tried.standing == ROOTED and not may_be_in_maker:
            if proof == POSSIBLE and tried.is_called:
                proof = CERTAIN  # that the null is no root, if not how much was lost
            else:
                may_be_in_maker = not has_called_leaf(table, &search.below.found, &candidate)
        if proof == CERTAIN:
            best[0] = candidate
            return True
    return False


cdef bint next_candidate(
    Walk *walk,
    const Search *search,
    CompiledRule rule,
    Cursor *cursor,
    uint64_t limit,
    const Trial *of_best,
    Step *candidate,
) except -1:
    """Moves on to a word that can be a return address, within the reach of the best so far."""
    cdef uint64_t *sp = &cursor.registers.values[walk.machine.sp]
    cdef int end, word = walk.machine.word
    while sp[0] < cursor.last and walk.effort > 0:
        end = apply(walk, rule, &search.below.found, &cursor.registers, candidate)
        cursor.past_lost = 0 < search.lost_at <= sp[0]
        sp[0] += length_of_data(walk, candidate.slot + word, cursor.last - sp[0]) + word
        if end in (TRUNCATED, UNREADABLE) or candidate.slot >= limit:
            break
        if of_best != NULL and of_best.standing != REFUTED and candidate.slot > of_best.reach:
            break
        if end == STEPPED:
            return True
    return False


cdef inline int proof_past_lost(SiteTable table, const Search *search, const Step *step) except -1:
    cdef uint64_t distance = step.slot - search.lost_at
    return table.proof_past_lost(step.found.site, search.below.found.site, distance)


cdef inline uint64_t length_of_data(Walk *walk, uint64_t start, uint64_t most) noexcept:
    """How many bytes of the stack copy, from `start` on, hold no pointer to code."""
    cdef Reader copy = walk.memory.copy
    cdef uint64_t length = 0, pc
    seek(&copy, start - walk.memory.start)
    while length < most:
        pc = unsigned_of(&copy, walk.machine.word) & walk.pointer_mask
        if copy.failed or (pc and mapping_of(<AddressSpace>walk.space, pc, False) != NULL):
            break
        length += walk.machine.word
    return length


cdef inline uint64_t length_of_zeros(Walk *walk, uint64_t start) noexcept:
    """In bytes. An overflow that has left one null can have left many."""
    cdef Frame frame = Frame(walk.machine, NULL, walk.memory, 0, False, 0)
    cdef uint64_t length = 0, value
    while length < MOST_ZEROS:
        if load(&frame, start + length, walk.machine.word, &value) != OK or value:
            break
        length += walk.machine.word
    return length


cdef inline bint can_have_called(
    SiteTable table, const Search *search, CompiledRule rule, const Step *candidate
) except -1:
    """In a frame that has lost its return address, a word must prove that the table was wrong."""
    cdef int needed = CERTAIN if search.lost_at else rule.proof
    return table.proof(candidate.found.site, search.below.found.site) >= needed


cdef inline bint has_called_leaf(SiteTable table, const Found *here, const Step *step) except -1:
    """As i386 code does to read its pc. Such a callee is no lost caller at any distance."""
    return table.proof_past_lost(step.found.site, here.site, 1 << 30) == NO_PROOF


cdef inline bint is_left_by_loader(
    SiteTable table, const Found *here, const Step *candidate
) except -1:
    """Each lazy binding leaves a run of the loader's frames, which leads on to a live call."""
    return table.traits(candidate.found.site) & ~table.traits(here.site) & IN_LOADER != 0


cdef inline bint is_better(const Trial *farther, uint64_t slot, const Trial *nearer) noexcept:
    if nearer.standing == REFUTED:
        return True
    if slot >= nearer.reach:
        return False
    # Of two that were fitted, the farther has been moved less.
    return farther.standing > nearer.standing or farther.standing == nearer.standing == FITTED
