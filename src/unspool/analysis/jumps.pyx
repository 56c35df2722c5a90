"""Lists the jumps out of a run of code that holds nothing but instructions, without running it."""

from libc.stdint cimport uint64_t

from unspool.analysis.decoder cimport Decoder
from unspool.arch.effects cimport CONSTANT, JUMP, LOAD, REGISTER, Decoded, Effects, Term, Write

from collections import namedtuple

cdef enum:
    BATCH = 4096  # bytes whose instructions are kept at a time

Jump = namedtuple("Jump", "address target slot")


cdef bint is_fixed(Term value, uint64_t registers) noexcept:
    """Whether it is a constant or the word at one, given a bit for each register that is."""
    if value.operation == REGISTER:
        return registers >> value.slot & 1
    if value.operation == LOAD:
        return value.left.operation == CONSTANT
    return value.operation == CONSTANT


cdef void follow_writes(const Decoded *decoded, uint64_t *fixed) noexcept:
    cdef Write *write = decoded.writes
    cdef uint64_t before = fixed[0]
    while write != NULL:
        fixed[0] &= ~(1ULL << write.slot)
        fixed[0] |= <uint64_t>is_fixed(write.value, before) << write.slot
        write = write.following


def jumps_out(Decoder decoder not None, uint64_t start, uint64_t end):
    cdef uint64_t at = start, batch_end = 0, fixed = 0
    cdef const Decoded *decoded
    cdef Effects effects = None
    cdef Term target
    cdef list jumps = []
    while at < end:
        if at >= batch_end:
            effects, batch_end = Effects(decoder.arch), at + BATCH
        if (decoded := decoder.decode(effects, at)) == NULL:
            return None
        target = decoded.target
        if decoded.flow != JUMP:
            follow_writes(decoded, &fixed)
        elif target.operation == CONSTANT:
            if not start <= <uint64_t>target.addend < end:
                jumps.append(Jump(at, <uint64_t>target.addend, None))
        elif target.operation == LOAD and target.left.operation == CONSTANT and not target.addend:
            jumps.append(Jump(at, None, <uint64_t>target.left.addend))
        elif is_fixed(target, fixed):
            return None
        else:
            jumps.append(Jump(at, None, None))
        at += decoded.size
    return jumps if at == end else None
