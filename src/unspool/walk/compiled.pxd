# A Rule in the form that the loop applies, and its effect on the registers.

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from unspool.native.reader cimport Reader, seek, unsigned_of
from unspool.walk.machine cimport (
    AT_CFA, NO_MEMORY, OK, SLOTS, Frame, Machine, Outcome, Registers, Where, evaluate,
)

cdef struct Saved:
    int slot
    Where where


cdef class CompiledRule:
    cdef object rule
    cdef int method, proof
    cdef int if_zero  # a slot, or -1
    cdef bint outermost, signal, guess, loose, slides, switches, skips
    cdef bint plain  # it only reads words at fixed distances from a register
    cdef uint64_t lost, saves  # a bit a slot
    cdef Where cfa, return_address
    cdef Saved *saved
    cdef int saved_count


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


cdef inline void restore(CompiledRule rule, Frame *frame, Registers *caller) noexcept:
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


cdef inline bint tighten(CompiledRule rule, Frame *frame) noexcept:
    """Finds the CFA without the stack pointer: a frame pointer points at its caller's."""
    cdef int n, pointer = frame.machine.frame_pointer
    for n in range(rule.saved_count):
        if rule.saved[n].slot == pointer and rule.saved[n].where.base == AT_CFA:
            frame.cfa = frame.registers.values[pointer] - rule.saved[n].where.offset
            return frame.registers.known >> pointer & 1
    return False
