# The registers and the stack of a sample, as the kernel copies them.

from libc.stdint cimport uint64_t

from unspool.native.reader cimport Reader, u64
from unspool.walk.machine cimport Machine, Registers


cdef inline bint take_registers(
    const Machine *machine, bytes slots, Reader values, Registers *registers
) except -1:
    """`slots` has each value's, or 255. False if they lack the pc or the stack pointer."""
    cdef unsigned char slot
    cdef uint64_t value
    registers.known = 0
    for slot in slots:
        value = u64(&values)
        if slot != 255 and value != ~0ULL:  # all ones: x86_64's kernel did not save it
            registers.values[slot] = value & machine.mask
            registers.known |= 1ULL << slot
    return registers.known >> machine.pc & registers.known >> machine.sp & 1


cdef inline bint ends_at_page(uint64_t sp, uint64_t size) noexcept:
    """Whether a copy of the stack may have been stopped by a page that could not be read.

    A kernel that loads ahead of what it stores, as AArch64's does, stops up to 64 bytes short.
    """
    return size and (0 - sp - size) % 4096 <= 64
