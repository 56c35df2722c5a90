cimport cython
from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t, uint64_t

from unspool.analysis.decoder cimport Decoder
from unspool.arch.effects cimport Decoded, Effects, Term
from unspool.native.arena cimport Arena
from unspool.native.pairs cimport PairSet

ctypedef uint32_t Value  # the number of an origin and an offset from it; 0 is unknown

# The low bits of an origin. The rest is a slot, an address as a Value, or a code pointer.
cdef enum OriginKind:
    ZERO, INITIAL, LOADED, NEW_STACK

cdef enum:
    MOST_REGISTERS = 36
    MOST_FRAME_POINTERS = 4
    MOST_SLOTS = 96  # more than any frame saves; a run of pushes in data is copied at each step


cdef struct Slot:
    Value address, value


# A call on the path that first reached an instruction.
cdef struct Trail:
    uint64_t resume  # its return address
    Value sp
    bint opaque  # we have not seen the callee return
    const Trail *earlier


cdef struct MachineState:
    Value registers[MOST_REGISTERS]
    const Slot *slots  # the stack words that matter to unwinding, by `address`. They never change.
    uint32_t slot_count
    uint8_t resumed  # only padding has run since the latest call
    uint8_t cloned  # a system call has made a thread, and this may be it
    uint8_t has_risen  # the stack pointer has been above where it was at the start
    int8_t compared  # the stack pointer has just been compared with this slot
    uint64_t restored  # a bit for each register that has been given its first value again
    const Trail *trail  # the latest call


# What the ABI says of each register. A set has a bit for each slot.
cdef struct Roles:
    int count, word, sp, link, alternate_link, zero
    int system_call, new_stack  # the registers with its number, and with clone's stack
    int global_pointer, result
    int profiler_link, profiler_pops  # of a ProfilerCall
    uint64_t preserved, scratch, frame_pointers
    uint64_t links  # all in which a function may be handed its return address
    uint64_t mask, code_mask
    bint back_chain, callees_pop, records_mean_pointer
    int record_to_cfa  # how far the CFA lies above a frame pointer
    int search_order[MOST_REGISTERS]  # for a register to base a Location on


@cython.final
cdef class Conventions:
    cdef Roles roles
    cdef object clones, exits


@cython.final
cdef class Machine:
    cdef readonly Decoder decoder
    cdef public int64_t steps
    cdef Conventions conventions
    cdef Roles roles
    cdef Arena arena
    cdef Effects effects
    cdef PairSet values, pointers
    cdef const Decoded **decoded  # by the number of its pointer
    cdef uint32_t room
    cdef MachineState first
    cdef Value got_pointer  # 0 unless the Decoder has a GOT
    cdef MachineState at_stub  # the latest state that told which slot a PLT stub goes through

    cdef const Decoded *instruction(self, uint64_t pointer) except? NULL
    cdef Value constant(self, uint64_t number) except? 0
    cpdef Value plus(self, Value value, int64_t addend) except? 0
    cdef Value load(self, const MachineState *state, Value address) except? 0
    cdef Value evaluate(self, const MachineState *state, Term term) except? 0
    cdef int run(
        self,
        const MachineState *state,
        const Decoded *decoded,
        uint64_t pointer,
        MachineState *done,
    ) except -1
    cdef int skip(self, MachineState *state, bint leaving_loop) except -1
    cdef const Trail *trail(
        self, const MachineState *state, uint64_t resume, bint opaque
    ) except NULL
    cdef int returned(self, MachineState *state, const Trail *trail, int popped) except -1
    cdef bint merge(self, MachineState *old, const MachineState *new, uint64_t pointer) except -1
    cdef State wrapped(self, const MachineState *state)
    cdef Value _address_to_load(self, const MachineState *state, Term address) except? 0
    cdef Value _combined(self, int operation, Value left, Value right) except? 0
    cdef int _store(self, MachineState *state, Value address, Value value, int size) except -1
    cdef bint _matters(self, const MachineState *state, Value value) noexcept
    cdef int _forget_copies(self, MachineState *state, Value value, Value sp) except -1
    cdef bint _makes_thread(self, const MachineState *state) except -1
    cdef int _intersect(self, MachineState *old, const MachineState *new) except -1

    cdef inline uint64_t origin(self, Value value) noexcept:
        return self.values.pairs[value].first

    cdef inline int64_t offset(self, Value value) noexcept:
        return <int64_t>self.values.pairs[value].second

    cdef inline bint has_kind(self, Value value, OriginKind kind) noexcept:
        return value and self.origin(value) & 3 == kind

    cdef inline bint is_from(self, Value value, int slot) noexcept:
        """Whether it is that register's first value, plus any constant."""
        return self.origin(value) == <uint64_t>slot << 2 | INITIAL

    cdef inline bint is_from_any(self, Value value, uint64_t slots) noexcept:
        return self.has_kind(value, INITIAL) and slots >> (self.origin(value) >> 2) & 1

    cdef inline bint on_stack(self, Value value) noexcept:
        return self.is_from(value, self.roles.sp)

    cdef inline bint is_number(self, Value value, uint64_t number) noexcept:
        return self.origin(value) == ZERO and <uint64_t>self.offset(value) == number

    cdef inline Value source(self, Value loaded) noexcept:
        """The address that it was loaded from."""
        return <Value>(self.origin(loaded) >> 2)


@cython.final
cdef class State:
    cdef MachineState inner
    cdef Machine machine


cdef inline Value initial(int slot) noexcept:
    """The register's value at the start."""
    return slot + 1


cdef inline Value stored_at(const MachineState *state, Value address) noexcept:
    for n in range(state.slot_count):
        if state.slots[n].address == address:
            return state.slots[n].value
    return 0


cdef inline bint is_stored(const MachineState *state, Value value) noexcept:
    for n in range(state.slot_count):
        if state.slots[n].value == value:
            return True
    return False


cdef inline int register_with(const MachineState *state, Value value) noexcept:
    """The first that holds it, or -1."""
    for slot in range(MOST_REGISTERS):
        if state.registers[slot] == value:
            return slot
    return -1


cdef bint same_slots(const MachineState *one, const MachineState *other) noexcept
cdef bint same_contents(const MachineState *one, const MachineState *other) noexcept
