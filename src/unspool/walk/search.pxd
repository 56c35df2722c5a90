# The search for one frame's caller by guesses, and what all of them ask of the stack.

from libc.stdint cimport uint64_t

from unspool.walk.machine cimport OK, Frame, Registers, load
from unspool.walk.sites cimport SiteTable, mapping_of
from unspool.walk.space cimport AddressSpace
from unspool.walk.stepping cimport Step, Walk, mode_of_pointer

cdef enum:
    SCAN_REACH = 1 << 16  # bytes

cdef extern from "<stdint.h>":
    const uint64_t NO_LIMIT "UINT64_MAX"  # for an address on the stack

cdef struct Search:
    Step below  # the frame whose caller is wanted
    uint64_t lost_at  # where it ends, if its own return address is destroyed; else 0
    int traits  # of its site


cdef inline uint64_t word_at(Walk *walk, uint64_t address) noexcept:
    """0 if it cannot be read."""
    cdef Frame frame = Frame(walk.machine, NULL, walk.memory, 0, False, 0)
    cdef uint64_t value
    return value if load(&frame, address, walk.machine.word, &value) == OK else 0


cdef inline bint returns_elsewhere(Walk *walk, uint64_t pointer, const Step *step) except -1:
    """Whether a word can be a return address, and another than the step's."""
    cdef SiteTable table = <SiteTable>walk.table
    cdef AddressSpace space = <AddressSpace>walk.space
    cdef uint64_t pc = pointer & walk.pointer_mask
    if pc == step.found.address or mapping_of(space, pc, False) == NULL:
        return False
    return table.returnable(table.number(space, pc, False, mode_of_pointer(walk.machine, pointer)))


cdef inline bint may_return_by_link(Walk *walk, const Search *search, const Step *step) except -1:
    cdef const Registers *registers = &search.below.registers
    cdef int link = walk.machine.link
    if link < 0 or not search.below.found.interrupted:
        return False
    return not registers.known >> link & 1 or returns_elsewhere(walk, registers.values[link], step)


cdef inline bint has_back_chain(const Walk *walk) noexcept:
    return walk.machine.record == walk.machine.sp
