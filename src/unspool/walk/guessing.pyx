"""Which step by frame pointer or by scanning to believe. docs/architecture.md explains how."""

from libc.stdlib cimport llabs

from unspool.walk.doubts cimport is_accounted_for, is_doubtful
from unspool.walk.scanning cimport scan, scan_past_null
from unspool.walk.search cimport NO_LIMIT, Search, has_back_chain, returns_elsewhere, word_at
from unspool.walk.sites cimport SiteTable
from unspool.walk.space cimport AddressSpace
from unspool.walk.stepping cimport STEPPED, apply, mode_of_pointer
from unspool.walk.trial cimport REFUTED, UNTESTED, UPHELD, Trial, put_on_trial

from unspool.frames import End, Method
from unspool.rule import Proof
from unspool.walk.site import Trait

cdef int BY_RECORD = tuple(Method).index(Method.FRAME_POINTER)
cdef int BY_SCAN = tuple(Method).index(Method.SCAN)
cdef int TRUNCATED = tuple(End).index(End.STACK_TRUNCATED)
cdef int NO_PROOF = Proof.NONE, UNSEEN = Proof.UNSEEN
cdef int GENERATED = Trait.GENERATED, UNMAPPED = Trait.UNMAPPED, IN_MAIN = Trait.IN_MAIN

cdef uint64_t LONGEST_PROLOGUE = 256  # bytes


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
        if not rule.proof:
            return True
        put_on_trial(walk, &search.below, step, &trial)
        in_main = (<SiteTable>walk.table).traits(step.found.site) & IN_MAIN
        step.doubtful = True  # the trampoline itself is in a file that we lack
        return trial.standing >= UPHELD and (trial.proved or in_main)
    elif search.traits & GENERATED:
        trial.standing = UPHELD  # a JIT's calls and frames are not as a trial expects
    else:
        put_on_trial(walk, &search.below, step, &trial)
        if trial.standing == REFUTED:
            return False
        if trial.standing == UNTESTED and trial.cfa and has_back_chain(walk):
            if word_at(walk, step.registers.values[walk.machine.sp]) != trial.cfa:
                return False  # the return address may be right, but the frame lies elsewhere
        if search.traits & UNMAPPED and is_stale_link(walk, here, step, &trial):
            return False
    if rule.method == BY_RECORD and not is_accounted_for(walk, &search, step):
        look_nearer(walk, &search, step, &trial)
        if has_back_chain(walk):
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
    cdef int number = 0
    begin(walk, &search, here, registers, step.cfa)
    while table.has_rule(here.site, number):
        rule, number = <CompiledRule>table.entries[here.site].rules[number], number + 1
        if rule.slides and scan_past_null(walk, &search, rule, step):
            step.doubtful = True
            return True
    return False


cdef inline int begin(
    Walk *walk, Search *search, const Found *here, const Registers *registers, uint64_t lost_at
) except -1:
    search.below.found, search.below.registers = here[0], registers[0]
    search.lost_at = lost_at
    search.traits = (<SiteTable>walk.table).traits(here.site)
    if search.traits & UNMAPPED:  # unless a call led here, the pc is the lost return address
        search.lost_at = registers.values[walk.machine.sp]
    return 0


cdef bint is_stale_link(
    Walk *walk, const Found *here, const Step *step, const Trial *trial
) except -1:
    """At a pc where nothing is mapped: whether the step's call has long returned.

    If it cannot have led here, a return has, and the frame must prove that it is still there.
    """
    if (<SiteTable>walk.table).proof(step.found.site, here.site) != NO_PROOF:
        return False
    return trial.standing < UPHELD or not trial.is_called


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


cdef int prefer_live_link(Walk *walk, const Search *search, Step *step) except -1:
    """In code that we lack, PowerPC's place for the return address may not be written yet.

    It then holds that of the caller's last call, which lies near the one that is still in a
    register. One that is left from the function's own last call lies near the pc instead.
    """
    cdef SiteTable table = <SiteTable>walk.table
    cdef const Found *here = &search.below.found
    cdef int slot = walk.machine.link
    if here.address - search.below.registers.values[slot] < LONGEST_PROLOGUE:
        slot = walk.machine.link_copy  # position-independent code has just read its pc
    cdef uint64_t link = search.below.registers.values[slot]
    if not search.below.registers.known >> slot & 1 or not returns_elsewhere(walk, link, step):
        return 0
    if llabs(link - step.found.address) < llabs(link - here.address):
        mode = mode_of_pointer(walk.machine, link)
        site = table.number(<AddressSpace>walk.space, link, False, mode)
        if table.proof(site, here.site) == table.proof(step.found.site, here.site) == UNSEEN:
            step.found.address, step.found.site = link, site
            step.registers.values[walk.machine.pc] = link
    return 0
