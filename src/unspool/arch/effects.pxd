# What a decoder makes of an instruction, and the functions that it builds that with.
# instruction.py has the same form for Python, and says what each field means.

from libc.stdint cimport int8_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from unspool.native.arena cimport Arena
from unspool.native.reader cimport Reader

cdef enum Operation:
    UNKNOWN = 0  # a value that we do not follow
    CONSTANT, REGISTER, LOAD, NEW_SP, ADD, SUBTRACT
    MULTIPLY, AND, OR, XOR, SHIFT_LEFT, SHIFT_RIGHT

cdef enum Flow:
    NEXT = 0
    JUMP, CALL, RETURN, STOP

cdef enum:
    ABSENT = -1  # for a slot or a predicate
    LONGEST_INSTRUCTION = 16  # bytes


cdef struct Expression:
    uint8_t operation, slot
    int64_t addend
    const Expression *left
    const Expression *right

ctypedef const Expression *Term  # never NULL


cdef struct Write:
    int slot
    Term value
    Write *following


cdef struct Store:
    int size
    Term address
    Term value
    Store *following


cdef struct Literal:
    uint64_t address, size
    Literal *following


cdef struct Decoded:
    uint8_t size, flow, predicates, delay_slot, annuls
    int8_t predicate, compares_sp
    uint8_t conditional, reads_link, system_call, idle
    uint32_t case_count
    const uint64_t *cases
    Term target
    Write *writes
    Store *stores
    Literal *literals


cdef class Effects:
    cdef Arena arena
    cdef Decoded *decoded  # the instruction that is being built
    cdef Term unknown
    cdef uint64_t mask
    cdef int word, sp, link, alternate_link, register_count
    cdef bint has_written
    cdef list accesses  # None unless they are asked for

    cdef Decoded *begin(self) except NULL
    cdef Term constant(self, uint64_t value) except NULL
    cdef Term register(self, int slot, int64_t addend) except NULL
    cdef Term plus(self, Term value, int64_t addend) except NULL
    cdef Term load(self, Term address, int size) except NULL
    cdef Term combine(self, Operation operation, Term left, Term right) except NULL
    cdef int write(self, int slot, Term value) except -1
    cdef int store(self, Term address, Term value, int size) except -1
    cdef int access(self, Term address, bint writes, int size) except -1
    cdef int literal(self, uint64_t address, uint64_t size) except -1
    cdef int finish(self, uint64_t pointer) except -1
    cdef int fold_into(self, Decoded *branch) except -1
    cdef Expression *_new(self, Operation operation, int64_t addend) except NULL
    cdef Term _sum(self, Operation operation, Term left, Term right) except NULL
    cdef Flow _kind_of_transfer(self, uint64_t resume, Term new_sp) noexcept


cdef class InstructionDecoder:
    cdef bint decode(self, Effects effects, Reader code, uint64_t pointer) except -1


cdef object as_instruction(const Decoded *decoded)
cdef uint64_t computed(int operation, uint64_t left, uint64_t right) noexcept


cdef inline bint is_direct(const Decoded *decoded) noexcept:
    return decoded.target.operation == CONSTANT


cdef inline bint is_register(Term value, int slot) noexcept:
    """Whether the value is that register's, plus any constant."""
    return value.operation == REGISTER and value.slot == slot


cdef inline bint always_acts(const Decoded *decoded) noexcept:
    """Whether a conditional branch has its effects, those of its delay slot, even if not taken."""
    return decoded.delay_slot and not decoded.annuls


cdef inline Term written_to(const Decoded *decoded, int slot) noexcept:
    """NULL if the instruction leaves that register alone."""
    cdef Write *write = decoded.writes
    while write != NULL and write.slot != slot:
        write = write.following
    return write.value if write != NULL else NULL


# An instruction can make those after it conditional, as Thumb's `it` does for up to four. A *block*
# is what is left of that when one of them is reached: 0, or a condition above a mask, as in the
# processor's ITSTATE. Conditions come in pairs: `c ^ 1` is the opposite of `c`.

cdef inline int condition_of(const Decoded *decoded, int block) noexcept:
    """ABSENT if it always runs."""
    if not block:
        return decoded.predicate
    return block >> 4 if block >> 4 < 14 else ABSENT


cdef inline int block_after(const Decoded *decoded, int block) noexcept:
    if not block:
        return decoded.predicates
    return block & 0xE0 | block << 1 & 0x1F if block & 7 else 0
