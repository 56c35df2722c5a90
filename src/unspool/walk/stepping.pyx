"""One step: applies a Rule to a frame, and checks what it gives."""

from unspool.walk.compiled cimport restore, tighten, value_of
from unspool.walk.machine cimport (
    AT_CFA, BAD, BY_EXPRESSION, NO_MEMORY, OK, Frame, Outcome, Where, evaluate,
)
from unspool.walk.sites cimport SiteTable, mapping_of
from unspool.walk.space cimport AddressSpace

from unspool.frames import End
from unspool.rule import Proof

cdef tuple ENDS = tuple(End)
cdef int OUTERMOST = ENDS.index(End.OUTERMOST), TRUNCATED = ENDS.index(End.STACK_TRUNCATED)
cdef int UNREADABLE = ENDS.index(End.UNREADABLE_MEMORY), BAD_FRAME = ENDS.index(End.BAD_FRAME)
cdef int UNSEEN = Proof.UNSEEN

# An address further than this above a stack copy is a wrong Rule's, not a deep stack's.
cdef uint64_t LARGEST_FRAME = 1 << 26


cdef inline int unreadable(Outcome outcome, const Memory *memory) noexcept:
    if outcome == BAD:
        return BAD_FRAME
    if outcome == NO_MEMORY and memory.cut and memory.missed - memory.start < LARGEST_FRAME:
        return TRUNCATED
    return UNREADABLE


cdef inline uint64_t slot_of(const Frame *frame, const Where *where) noexcept:
    if not where.load or where.base == BY_EXPRESSION:
        return frame.cfa
    cdef uint64_t base = frame.cfa if where.base == AT_CFA else frame.registers.values[where.base]
    return base + where.offset & frame.machine.mask


cdef int apply(
    Walk *walk, CompiledRule rule, const Found *here, const Registers *registers, Step *step
) except -1:
    """Gives STEPPED with the caller in `step`, NO_MORE, or the End that the Rule leads to."""
    cdef const Machine *machine = walk.machine
    cdef AddressSpace space = <AddressSpace>walk.space
    cdef SiteTable table = <SiteTable>walk.table
    cdef Registers *caller = &step.registers
    cdef Frame frame = Frame(machine, registers, walk.memory, 0, False, 0)
    cdef uint64_t pointer, pc, sp = registers.values[machine.sp]
    cdef Outcome outcome = OK
    cdef int mode
    step.cfa, step.slot, step.doubtful = 0, 0, rule.skips
    if rule.if_zero >= 0:
        if not registers.known >> rule.if_zero & 1 or registers.values[rule.if_zero]:
            return NO_MORE  # which is no failure: the Rule is for another thread
    if rule.outermost:
        return OUTERMOST
    frame.bias = here.address - table.entries[here.site].address
    if not registers.loose or rule.guess or rule.signal or rule.cfa.base != machine.sp:
        outcome = evaluate(&frame, &rule.cfa, &frame.cfa)
    elif not tighten(rule, &frame):
        return BAD_FRAME
    if outcome == OK:
        frame.has_cfa, step.cfa, step.slot = True, frame.cfa, slot_of(&frame, &rule.return_address)
        outcome = value_of(&frame, &rule.return_address, &pointer)
    if outcome != OK:
        return UNREADABLE if rule.switches else unreadable(outcome, walk.memory)
    pc = pointer & walk.pointer_mask
    if not rule.signal:
        if not pointer:  # a thread's start leaves one, as does an overflow
            return OUTERMOST if not rule.guess and table.may_be_root(here.site) else BAD_FRAME
        if mapping_of(space, pc, False) == NULL:
            return BAD_FRAME
    restore(rule, &frame, caller)
    caller.values[machine.pc] = pc
    if not caller.known >> machine.sp & 1:
        return unreadable(NO_MEMORY, walk.memory)
    if rule.signal:  # any pc can be interrupted, and the handler may have another stack
        mode = mode_of(machine, caller, pointer)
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
        mode = mode_of_pointer(machine, pointer)
    site = table.number(space, pc, rule.signal, mode)
    if not rule.signal and not table.returnable(site):
        if rule.slides or table.proof(site, here.site) != UNSEEN:
            return BAD_FRAME
    if rule.proof and not (rule.slides or rule.signal):
        if table.proof(site, here.site) < rule.proof:
            return BAD_FRAME
    step.found = Found(pc, site, rule.method, rule.signal, False, rule.guess, 0, 0, 0, 0)
    return STEPPED
