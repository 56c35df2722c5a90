"""Steps by frame pointer and by scanning: which to believe, and whether it may skip a function.

docs/architecture.md explains the policy.
"""

from libc.stdlib cimport llabs

from unspool.walk.machine cimport OK, Frame, Machine, load
from unspool.walk.sites cimport SiteTable, mapping_of
from unspool.walk.space cimport AddressSpace
from unspool.walk.stepping cimport STEPPED, apply, mode_of_pointer
from unspool.walk.trial cimport FITTED, REFUTED, ROOTED, UNTESTED, UPHELD, Trial, put_on_trial

from unspool.frames import End, Method
from unspool.rule import Proof
from unspool.walk.site import Trait

cdef int BY_RECORD = tuple(Method).index(Method.FRAME_POINTER)
cdef int BY_SCAN = tuple(Method).index(Method.SCAN)
cdef int TRUNCATED = tuple(End).index(End.STACK_TRUNCATED)
cdef int UNREADABLE = tuple(End).index(End.UNREADABLE_MEMORY)
cdef int NO_PROOF = Proof.NONE, UNSEEN = Proof.UNSEEN, CERTAIN = Proof.CERTAIN
cdef int GENERATED = Trait.GENERATED, HAS_BOUNDS = Trait.HAS_BOUNDS
cdef int UNMAPPED = Trait.UNMAPPED, IN_LOADER = Trait.IN_LOADER

cdef uint64_t SCAN_REACH = 1 << 16  # bytes
cdef int LARGEST_INTERPRETER = 1 << 17, LARGEST_ARGUMENTS = 1 << 11  # bytes
cdef uint64_t NO_LIMIT = ~0ULL

cdef struct Search:
    # For the caller of one frame.
    Step below  # that frame
    uint64_t lost_at  # where it ends, if its own return address is destroyed; else 0
    bint past_null  # that address is 0, as a root's can be, so nothing short of proof will do
    int traits  # of its site


cdef bint guess(
    Walk *walk,
    CompiledRule rule,
    const Found *here,
    const Registers *registers,
    uint64_t lost_at,
    Step *step,
) except -1:
    """Whether a Rule that is a guess leads to a frame that can be believed, left in `step`."""
    cdef Search search
    cdef Trial trial
    if not rule.slides and apply(walk, rule, here, registers, step) != STEPPED:
        return False
    begin(walk, &search, here, registers, lost_at)
    trial.through = 0
    if rule.slides:
        if not scan(walk, &search, rule, NO_LIMIT, step, &trial):
            return False
    elif rule.signal:
        if rule.proof:
            put_on_trial(walk, &search.below, step, &trial)
        return not rule.proof or trial.standing >= UPHELD
    elif search.traits & GENERATED:
        trial.standing = UPHELD  # a JIT's calls and frames are not as a trial expects
    else:
        put_on_trial(walk, &search.below, step, &trial)
        if trial.standing == REFUTED:
            return False
        if search.traits & UNMAPPED and is_stale_link(walk, here, step, &trial):
            return False
    if rule.method == BY_RECORD and not is_accounted_for(walk, &search, step):
        look_nearer(walk, &search, step, &trial)
        if has_back_chain(walk) and registers.known >> walk.machine.link & 1:
            prefer_live_link(walk, &search, step)
    if step.found.method in (BY_RECORD, BY_SCAN):
        step.doubtful = is_doubtful(walk, &search, step, &trial)
    return True


cdef bint step_past_null(
    Walk *walk, const Found *here, const Registers *registers, Step *step
) except -1:
    """`step` has found a null return address. Whether one was overwritten; if so, steps on."""
    cdef SiteTable table = <SiteTable>walk.table
    cdef CompiledRule rule
    cdef Search search
    cdef Trial trial
    cdef int number = 0
    begin(walk, &search, here, registers, step.cfa)
    search.past_null, trial.through = True, 0
    while table.has_rule(here.site, number):
        rule, number = <CompiledRule>table.entries[here.site].rules[number], number + 1
        if rule.slides and scan(walk, &search, rule, NO_LIMIT, step, &trial):
            step.doubtful = True
            return True
    return False


cdef inline int begin(
    Walk *walk, Search *search, const Found *here, const Registers *registers, uint64_t lost_at
) except -1:
    search.below.found, search.below.registers = here[0], registers[0]
    search.lost_at, search.past_null = lost_at, False
    search.traits = (<SiteTable>walk.table).traits(here.site)
    if search.traits & UNMAPPED:  # unless a call led here, the pc is the lost return address
        search.lost_at = registers.values[walk.machine.sp]
    return 0


cdef bint is_stale_link(Walk *walk, const Found *here, const Step *step, const Trial *trial) except -1:
    """At a pc where nothing is mapped: whether the step's call has long returned.

    If it cannot have led here, a return has, and the frame must prove that it is still there.
    """
    if (<SiteTable>walk.table).proof(step.found.site, here.site) != NO_PROOF:
        return False
    return trial.standing < UPHELD or not trial.is_called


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
    cdef Registers moved = search.below.registers
    cdef uint64_t *sp = &moved.values[walk.machine.sp]
    cdef Step candidate, unconnected
    cdef Trial tried = trial[0], of_unconnected
    cdef int end
    cdef bint past_lost
    trial.standing = of_unconnected.standing = REFUTED
    if search.past_null or search.lost_at > sp[0] + SCAN_REACH:
        sp[0] = search.lost_at
    cdef uint64_t last = max(sp[0], search.lost_at) + SCAN_REACH
    while sp[0] < last and walk.effort > 0:
        end = apply(walk, rule, here, &moved, &candidate)
        past_lost = 0 < search.lost_at <= sp[0]
        sp[0] += walk.machine.word
        if end in (TRUNCATED, UNREADABLE) or candidate.slot >= limit:
            break
        if trial.standing != REFUTED and candidate.slot > trial.reach:
            break
        if end != STEPPED or (not past_lost and is_left_by_loader(table, here, &candidate)):
            continue
        if not (past_lost or can_have_called(table, search, rule, &candidate)):
            if of_unconnected.standing == REFUTED and limit == NO_LIMIT and not search.lost_at:
                put_on_trial(walk, &search.below, &candidate, &tried)
                if tried.standing == ROOTED and tried.is_called:
                    unconnected, of_unconnected = candidate, tried
            continue
        put_on_trial(walk, &search.below, &candidate, &tried)
        if tried.standing == REFUTED:
            continue
        if past_lost:
            distance = candidate.slot - search.lost_at
            proof = table.proof_past_lost(candidate.found.site, here.site, distance)
            if proof == CERTAIN:
                best[0], trial[0] = candidate, tried
                break
            if proof == NO_PROOF or search.past_null:
                continue
            if table.traits(candidate.found.site) & IN_LOADER:
                continue
            if not tried.has_rule:  # as for a pointer to data that lies among the code
                tried.reach = NO_LIMIT
        if is_better(&tried, candidate.slot, trial):
            best[0], trial[0] = candidate, tried
            if tried.standing == ROOTED and not past_lost:
                break
    if of_unconnected.standing == ROOTED and (trial.standing == REFUTED or not trial.proved):
        best[0], trial[0] = unconnected, of_unconnected
        trial.standing = UNTESTED  # as what lies between the two frames is not known
    return trial.standing != REFUTED


cdef inline bint can_have_called(
    SiteTable table, const Search *search, CompiledRule rule, const Step *candidate
) except -1:
    """In a frame that has lost its return address, a word must prove that the table was wrong."""
    cdef int needed = CERTAIN if search.lost_at else rule.proof
    return table.proof(candidate.found.site, search.below.found.site) >= needed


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


cdef int look_nearer(Walk *walk, const Search *search, Step *step, Trial *trial) except -1:
    """The frame record that `step` used can be that of a function further out, or none at all.

    A scanned frame takes its place if tables lead from that one to it, or if it leads nowhere.
    """
    cdef SiteTable table = <SiteTable>walk.table
    cdef const Found *here = &search.below.found
    cdef bint generated = search.traits & GENERATED
    cdef CompiledRule rule
    cdef Step nearer
    cdef Trial tried
    cdef int number = 0
    if generated and table.traits(step.found.site) & GENERATED:
        return 0
    cdef bint weak = not generated and trial.standing == UNTESTED and is_dead_end(walk, here, step)
    cdef uint64_t limit = NO_LIMIT if weak else step.slot
    tried.through = step.found.address
    while table.has_rule(here.site, number):
        rule, number = <CompiledRule>table.entries[here.site].rules[number], number + 1
        if rule.method != BY_SCAN or (rule.slides and has_back_chain(walk) and not weak):
            continue
        if rule.slides:
            scan(walk, search, rule, limit, &nearer, &tried)
        elif apply(walk, rule, here, &search.below.registers, &nearer) == STEPPED:
            put_on_trial(walk, &search.below, &nearer, &tried)
        else:
            continue
        if tried.standing == REFUTED:
            continue
        if nearer.found.address == step.found.address:
            break
        if weak or (tried.passed_through and (tried.proved or not generated)):
            step[0], trial[0] = nearer, tried
            break
    return 0


cdef bint is_dead_end(Walk *walk, const Found *here, const Step *step) except -1:
    """Whether a frame in code that we lack has no record of its own to lead on by."""
    cdef SiteTable table = <SiteTable>walk.table
    cdef CompiledRule rule
    cdef Step beyond
    cdef int number = 0
    if table.proof(step.found.site, here.site) > UNSEEN:
        return False
    while table.has_rule(step.found.site, number):
        rule, number = <CompiledRule>table.entries[step.found.site].rules[number], number + 1
        if not rule.slides:
            if apply(walk, rule, &step.found, &step.registers, &beyond) in (STEPPED, TRUNCATED):
                return False
    return True


cdef inline bint has_back_chain(const Walk *walk) noexcept:
    return walk.machine.record == walk.machine.sp


cdef int prefer_live_link(Walk *walk, const Search *search, Step *step) except -1:
    """In code that we lack, PowerPC's slot for the return address may not be written yet.

    It then holds that of the caller's last call, which lies near the one in the link register.
    Otherwise the link register is left from the function's own last call, near the pc.
    """
    cdef SiteTable table = <SiteTable>walk.table
    cdef AddressSpace space = <AddressSpace>walk.space
    cdef const Found *here = &search.below.found
    cdef uint64_t link = search.below.registers.values[walk.machine.link]
    if llabs(link - step.found.address) >= llabs(link - here.address):
        return 0
    if may_return_by_link(walk, search, step) and table.proof(step.found.site, here.site) == UNSEEN:
        site = table.number(space, link, False, mode_of_pointer(walk.machine, link))
        if table.proof(site, here.site) == UNSEEN:
            step.found.address, step.found.site = link, site
            step.registers.values[walk.machine.pc] = link
    return 0


cdef inline bint is_accounted_for(Walk *walk, const Search *search, const Step *step) except -1:
    """Whether the step's call names the function below, or the ABI leaves no room for another."""
    cdef const Found *here = &search.below.found
    if has_back_chain(walk) and step.found.method == BY_RECORD and not here.interrupted:
        return True  # every function that calls has a link in it
    return (<SiteTable>walk.table).proof(step.found.site, here.site) == CERTAIN


cdef bint is_doubtful(
    Walk *walk, const Search *search, const Step *step, const Trial *trial
) except -1:
    """A function that was skipped has left its return address in what the step passed over."""
    if search.lost_at:
        return True
    if is_accounted_for(walk, search, step):
        return False
    if search.traits & GENERATED and step.found.method == BY_RECORD:
        return skips_generated_code(walk, search, step)
    if trial.standing < UPHELD or may_return_by_link(walk, search, step):
        return True
    cdef uint64_t at = search.below.registers.values[walk.machine.sp]
    if step.slot - at > SCAN_REACH:
        return True
    while at < step.slot:
        if returns_elsewhere(walk, word_at(walk, at), step):
            return True
        at += walk.machine.word
    return False


cdef bint skips_generated_code(Walk *walk, const Search *search, const Step *step) except -1:
    """A JIT's frames hold many stale pointers to its code, so only two signs count.

    A function that has not yet built its frame has its return address on top. And one that keeps
    no record, as HotSpot's by default, still saves the frame pointer beside its return address.
    """
    cdef const Machine *machine = walk.machine
    cdef const Found *here = &search.below.found
    cdef uint64_t at = search.below.registers.values[machine.sp], pointer
    cdef uint64_t record = search.below.registers.values[machine.record]
    if here.interrupted and not search.traits & HAS_BOUNDS:
        if may_return_by_link(walk, search, step):
            return True
        if machine.link < 0 and returns_elsewhere(walk, word_at(walk, at), step):
            return True
    if step.slot - at > SCAN_REACH:
        return True
    if not is_record_of_runtime(walk, record, step):
        return False
    while at < min(record, step.slot):
        if word_at(walk, at) == record:
            pointer = word_at(walk, at + machine.word)
            # One that is near the pc was left by an earlier call from the same code.
            if llabs(pointer - here.address) > LARGEST_INTERPRETER:
                if returns_elsewhere(walk, pointer, step):
                    return True
        at += machine.word
    return False


cdef inline bint is_record_of_runtime(Walk *walk, uint64_t record, const Step *step) except -1:
    """Whether it can be one of those that HotSpot always keeps.

    Its entry stub returns to a file. Its interpreter notes its caller's stack pointer just below.
    """
    if not (<SiteTable>walk.table).traits(step.found.site) & GENERATED:
        return True
    return word_at(walk, record - walk.machine.word) - step.cfa < LARGEST_ARGUMENTS


cdef inline bint may_return_by_link(Walk *walk, const Search *search, const Step *step) except -1:
    cdef const Registers *registers = &search.below.registers
    cdef int link = walk.machine.link
    if link < 0 or not search.below.found.interrupted:
        return False
    return not registers.known >> link & 1 or returns_elsewhere(walk, registers.values[link], step)


cdef bint returns_elsewhere(Walk *walk, uint64_t pointer, const Step *step) except -1:
    """Whether a word can be a return address, and another than the step's."""
    cdef SiteTable table = <SiteTable>walk.table
    cdef AddressSpace space = <AddressSpace>walk.space
    cdef uint64_t pc = pointer & walk.pointer_mask
    if pc == step.found.address or mapping_of(space, pc, False) == NULL:
        return False
    return table.returnable(table.number(space, pc, False, mode_of_pointer(walk.machine, pointer)))


cdef inline uint64_t word_at(Walk *walk, uint64_t address) noexcept:
    """0 if it cannot be read."""
    cdef Frame frame = Frame(walk.machine, NULL, walk.memory, 0, False, 0)
    cdef uint64_t value
    return value if load(&frame, address, walk.machine.word, &value) == OK else 0
