from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t

from unspool.walk.compiled cimport CompiledRule
from unspool.walk.machine cimport Machine, Memory, Registers
from unspool.walk.sites cimport ARM_MODE, THUMB_MODE, UNKNOWN_MODE

# What applying a Rule gives, if not the number of an End.
cdef enum:
    STEPPED = 64  # the walk goes on
    NO_MORE  # the Rule is for another thread, or none was left to try

cdef struct Found:
    uint64_t address
    uint32_t site
    int method
    bint interrupted
    bint trampoline
    bint guessed
    int tried  # how many of the site's Rules have been tried on this frame
    uint64_t sp, record, mark  # for stitching. `mark` is a digest of the callee-saved registers

cdef struct Step:
    Found found
    uint64_t cfa  # of the frame that it left, even if it failed; 0 if that was not worked out
    uint64_t slot  # where it looked for the return address; `cfa` if that is not in memory
    bint doubtful  # a function may be missing between that frame and `found`
    Registers registers

cdef struct Walk:
    PyObject *space
    PyObject *table
    const Machine *machine
    Memory *memory
    uint64_t pointer_mask  # takes the Thumb bit or the signature off a return address
    int effort  # how many more Rules its guesses may apply


cdef int apply(
    Walk *walk, CompiledRule rule, const Found *here, const Registers *registers, Step *step
) except -1


cdef inline int mode_of(const Machine *machine, const Registers *registers, uint64_t pc) noexcept:
    """Of an interrupted frame, whose `pc` is as the source gave it."""
    if machine.has_modes and machine.status < 0:
        return THUMB_MODE if pc & 1 else UNKNOWN_MODE
    if machine.status < 0 or not registers.known >> machine.status & 1:
        return UNKNOWN_MODE
    return THUMB_MODE if registers.values[machine.status] & machine.thumb_flag else ARM_MODE


cdef inline int mode_of_pointer(const Machine *machine, uint64_t pointer) noexcept:
    if not machine.has_modes:
        return UNKNOWN_MODE
    return THUMB_MODE if pointer & 1 else ARM_MODE
