"""Lists the jumps out of a run of code that holds nothing but instructions, without running it."""

from libc.stdint cimport uint64_t

from unspool.analysis.decoder cimport Decoder
from unspool.arch.effects cimport CONSTANT, JUMP, LOAD, Decoded, Effects, Term

from collections import namedtuple

cdef enum:
    BATCH = 4096  # bytes whose instructions are kept at a time

Jump = namedtuple("Jump", "address target slot")


def jumps_out(Decoder decoder not None, uint64_t start, uint64_t end):
    cdef uint64_t at = start, batch_end = 0
    cdef const Decoded *decoded
    cdef Effects effects = None
    cdef Term target
    cdef list jumps = []
    while at < end:
        if at >= batch_end:
            effects, batch_end = Effects(decoder.arch), at + BATCH
        if (decoded := decoder.decode(effects, at)) == NULL:
            return None
        if decoded.flow == JUMP:
            target = decoded.target
            if target.operation == LOAD and target.left.operation == CONSTANT and not target.addend:
                jumps.append(Jump(at, None, <uint64_t>target.left.addend))
            elif target.operation != CONSTANT:
                jumps.append(Jump(at, None, None))
            elif not start <= <uint64_t>target.addend < end:
                jumps.append(Jump(at, <uint64_t>target.addend, None))
        at += decoded.size
    return jumps if at == end else None
