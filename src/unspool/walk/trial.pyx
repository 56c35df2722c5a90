"""Weighs a guessed frame by the whole walk that would follow from it.

A stack is full of return addresses from calls that have returned. Tables lead on from those too,
but only as far as the live frames. There, the call before the next return address names the
function that runs now, not the stale one.
"""

from unspool.walk.compiled cimport CompiledRule
from unspool.walk.machine cimport BY_EXPRESSION, Machine
from unspool.walk.search cimport NO_LIMIT, word_at
from unspool.walk.sites cimport SiteTable, mapping_of
from unspool.walk.space cimport AddressSpace
from unspool.walk.stepping cimport NO_MORE, STEPPED, apply

from unspool.frames import End, Method
from unspool.rule import Proof
from unspool.walk.site import Trait

cdef tuple ENDS = tuple(End)
cdef int OUTERMOST = ENDS.index(End.OUTERMOST), TRUNCATED = ENDS.index(End.STACK_TRUNCATED)
cdef int BAD_FRAME = ENDS.index(End.BAD_FRAME), FROM_CODE = tuple(Method).index(Method.CODE)
cdef int NO_PROOF = Proof.NONE, CERTAIN = Proof.CERTAIN, IN_MAIN = Trait.IN_MAIN

cdef enum:
    LONGEST_TRIAL = 128  # frames
    SPILLED_ARGUMENTS = 8  # words that a variadic function can push before its return address
    LARGEST_FIT = 4096  # bytes by which a frame of unknown extent is moved
    NO_FRAME = -1

cdef struct Hitch:
    # Where a walk failed.
    int frame  # counted from the guessed one
    uint64_t sp
    int register  # the slot of one that its Rule needs and the guess has lost, or -1
    bint is_link  # that holds the return address; else it points into the frame


cdef int put_on_trial(Walk *walk, const Step *below, Step *guess, Trial *trial) except -1:
    """`guess` is a step from the frame `below`. It gains the registers that the trial finds."""
    cdef const Machine *machine = walk.machine
    cdef Hitch hitch
    cdef Trial first
    cdef bint loose = guess.registers.loose
    follow(walk, guess, NO_FRAME, trial, &hitch)
    if trial.standing >= UPHELD:
        return 0
    first = trial[0]
    if hitch.register >= 0 and hitch.is_link:
        if find_saved_link(walk, below, guess, &hitch, trial):
            return 0
    elif hitch.register >= 0:
        if find_saved(walk, below, guess, hitch.register, trial):
            return 0
        if fit(walk, guess, hitch.register, &hitch, LARGEST_FIT, trial):
            return 0
    elif machine.link >= 0 and (loose or hitch.frame == 0):
        hitch.frame, hitch.sp = 0, guess.registers.values[machine.sp]
        room = LARGEST_FIT if loose else (SPILLED_ARGUMENTS + 1) * machine.word
        if fit(walk, guess, machine.sp, &hitch, room, trial):
            return 0
        if loose and first.standing == REFUTED:  # it may be exact, though no call proves it
            if holds_with(walk, guess, machine.sp, hitch.sp, NO_FRAME, trial):
                return 0
    trial[0] = first
    return 0


cdef bint find_saved(Walk *walk, const Step *below, Step *guess, int slot, Trial *trial) except -1:
    """A frame pointer was saved by a function that the guess passed over, or else is unchanged.

    The outermost of those functions saved the value that we want, so the search runs downward.
    """
    cdef const Machine *machine = walk.machine
    cdef uint64_t top = guess.registers.values[machine.sp], at = top, value
    while at > below.registers.values[machine.sp] and walk.effort > 0:
        at, walk.effort = at - machine.word, walk.effort - 1
        value = word_at(walk, at)
        if value - top < 1 << 26:
            if holds_with(walk, guess, slot, value, NO_FRAME, trial):
                return True
    if not below.registers.known >> slot & 1:
        return False
    return holds_with(walk, guess, slot, below.registers.values[slot], NO_FRAME, trial)


cdef bint find_saved_link(
    Walk *walk, const Step *below, Step *guess, const Hitch *hitch, Trial *trial
) except -1:
    """Likewise for a return address that a function with no frame keeps in a callee-saved register.

        move s2, ra; jalr v0; ...; jr s2        a stub of MIPS16's, around a call

    Stale ones lie there too, so its call must name that function.
    """
    cdef const Machine *machine = walk.machine
    cdef uint64_t at = guess.registers.values[machine.sp], value
    cdef int slot = hitch.register
    while at > below.registers.values[machine.sp] and walk.effort > 0:
        at, walk.effort = at - machine.word, walk.effort - 1
        value = word_at(walk, at)
        if mapping_of(<AddressSpace>walk.space, value, False) != NULL:
            if holds_with(walk, guess, slot, value, hitch.frame, trial):
                return True
    if not below.registers.known >> slot & 1:
        return False
    return holds_with(walk, guess, slot, below.registers.values[slot], hitch.frame, trial)


cdef bint fit(
    Walk *walk, Step *guess, int slot, const Hitch *hitch, uint64_t room, Trial *trial
) except -1:
    """Moves a register up the stack until the frame that depends on it has a proved caller."""
    cdef uint64_t value = hitch.sp
    while value < hitch.sp + room and walk.effort > 0:
        if holds_with(walk, guess, slot, value, hitch.frame, trial):
            return True
        value += walk.machine.word
    return False


cdef bint holds_with(
    Walk *walk, Step *guess, int slot, uint64_t value, int strict, Trial *trial
) except -1:
    """Whether the guess stands with `value` in a register. If so, it keeps it."""
    cdef Step completed = guess[0]
    cdef Hitch hitch
    completed.registers.values[slot] = value
    completed.registers.known |= 1ULL << slot
    completed.registers.loose &= slot != walk.machine.sp
    follow(walk, &completed, strict, trial, &hitch)
    if trial.standing == REFUTED or 0 <= hitch.frame <= max(strict, 0):
        return False
    guess[0] = completed
    return True


cdef int follow(Walk *walk, const Step *start, int strict, Trial *trial, Hitch *hitch) except -1:
    """Walks on by founded Rules. The call to frame number `strict` must name its function."""
    cdef SiteTable table = <SiteTable>walk.table
    cdef Step steps[2]
    cdef const Step *at = start
    cdef Step *caller
    cdef bint passed_main = False
    cdef int number, end = STEPPED, proof, proved = 0
    trial.standing, trial.proved, trial.passed_through = REFUTED, 0, False
    trial.has_rule, trial.is_called = True, False
    trial.reach = start.registers.values[walk.machine.sp]
    for number in range(LONGEST_TRIAL):
        caller = steps + number % 2
        hitch[0] = Hitch(number, at.registers.values[walk.machine.sp], -1, False)
        end = step_by_table(walk, at, caller, hitch)
        if number == 0:
            trial.cfa = caller.cfa
        if number == max(strict, 0):
            trial.reach = max(trial.reach, caller.slot)
        if end != STEPPED:
            break
        if not caller.found.interrupted:
            proof = table.proof(caller.found.site, at.found.site)
            if proof == NO_PROOF or (number == strict and proof != CERTAIN):
                return 0
            proved += proof == CERTAIN
            trial.is_called |= number == 0 and proof == CERTAIN
        if not trial.passed_through:
            trial.proved, trial.passed_through = proved, caller.found.address == trial.through
        passed_main |= table.traits(at.found.site) & IN_MAIN != 0
        at = caller
    cdef bint is_null = end == OUTERMOST and caller.cfa != 0  # zeros lie among stale frames too
    if is_null and not proved:
        return 0
    if end not in (STEPPED, OUTERMOST, TRUNCATED, NO_MORE):
        return 0
    hitch.register = -1
    if strict != NO_FRAME:
        trial.standing = FITTED
    elif passed_main or (end in (STEPPED, OUTERMOST) and not is_null):
        trial.standing = ROOTED
    else:
        trial.standing = UPHELD if proved else UNTESTED
        trial.reach = NO_LIMIT if is_null else max(trial.reach, at.slot, caller.slot)
        trial.has_rule = at != start or end != NO_MORE
    return 0


cdef int step_by_table(Walk *walk, const Step *at, Step *caller, Hitch *hitch) except -1:
    """As the walk would step, but with no guess. NO_MORE if no founded Rule can tell."""
    cdef SiteTable table = <SiteTable>walk.table
    cdef CompiledRule rule
    cdef int number = 0, end, base, failure = NO_MORE
    caller.cfa = caller.slot = 0
    while table.has_rule(at.found.site, number):
        rule, number = <CompiledRule>table.entries[at.found.site].rules[number], number + 1
        if rule.guess:
            continue
        walk.effort -= 1
        end = apply(walk, rule, &at.found, &at.registers, caller)
        if end == OUTERMOST and caller.cfa and failure != NO_MORE:
            continue
        if end == STEPPED and rule.method == FROM_CODE and not rule.signal:
            if table.proof(caller.found.site, at.found.site) == NO_PROOF:
                end = BAD_FRAME  # stripped code can be read in several ways: try the next
        if end in (STEPPED, OUTERMOST, TRUNCATED):
            hitch.register = -1
            return end
        if rule.switches:  # to a stack that was not kept
            return NO_MORE
        if failure == NO_MORE:
            failure = end
            base = walk.machine.frame_pointer if rule.cfa.base == BY_EXPRESSION else rule.cfa.base
            if base >= 0 and not at.registers.known >> base & 1:
                hitch.register = base
            elif is_lost_link(walk.machine, rule, at):
                hitch.register, hitch.is_link = rule.return_address.base, True
    return failure


cdef inline bint is_lost_link(const Machine *machine, CompiledRule rule, const Step *at) noexcept:
    cdef int slot = rule.return_address.base
    if slot < 0 or rule.return_address.load or rule.outermost:
        return False
    return (machine.preserved & ~at.registers.known) >> slot & 1
