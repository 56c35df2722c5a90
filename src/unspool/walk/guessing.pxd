from libc.stdint cimport uint64_t

from unspool.walk.compiled cimport CompiledRule
from unspool.walk.machine cimport Registers
from unspool.walk.stepping cimport Found, Step, Walk


cdef bint guess(
    Walk *walk,
    CompiledRule rule,
    const Found *here,
    const Registers *registers,
    uint64_t lost_at,
    Step *step,
) except -1

cdef bint step_past_null(
    Walk *walk, const Found *here, const Registers *registers, Step *step
) except -1
