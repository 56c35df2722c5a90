# cython: infer_types=True
"""The abstract machine: what the registers and the stack hold, in terms of where we started.

A value is unknown, or an origin plus an offset. The origin is zero, for a constant; a register as
it was at the start; the word that lay at some address at the start; or a stack pointer that one
instruction set to we know not what.

    push {r4, lr}       sp = SP-8; the slot SP-8 holds R4, and SP-4 holds LR
    mov  r4, r0         r4 = R0
    ldr  r1, [r4, #8]   r1 = the word at R0+8
    bl   other          r0 to r3 are unknown, and lr is a constant

Each distinct value has a number, so states compare and merge as arrays of numbers.
"""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy

from unspool.arch.effects cimport (
    ABSENT, ADD, CONSTANT, LOAD, NEW_SP, REGISTER, SUBTRACT, UNKNOWN, Store, Write, computed,
)
from unspool.native.pairs cimport resized
from unspool.native.reader cimport sign_extend

from collections import namedtuple

PastCall = namedtuple("PastCall", "resume sp opaque")

cdef enum:
    LARGEST_FIELD = 1024  # bytes from a pointer to what is loaded by it, as a rule

cdef uint64_t NO_ORIGIN = ~0ULL  # of the unknown value
cdef dict CONVENTIONS = {}  # by Arch


cdef uint64_t as_set(slots) except? 0:
    return sum([1 << slot for slot in set(slots)])


@cython.final
cdef class Conventions:
    def __cinit__(self, arch):
        cdef Roles *roles = &self.roles
        calls, every = arch.platform.system_calls, range(len(arch.isa.registers))
        assert len(every) <= MOST_REGISTERS and len(arch.frame_pointers) <= MOST_FRAME_POINTERS
        roles.count, roles.word, roles.sp = len(every), arch.word, arch.sp
        roles.link, roles.alternate_link = (*arch.links, ABSENT, ABSENT)[:2]
        roles.zero = arch.slots.get("zero", ABSENT)
        roles.system_call = arch.slots[calls.number]
        roles.new_stack = arch.slots[calls.second_argument]
        roles.result = arch.slots[arch.abi.result]
        roles.global_pointer = arch.slots.get(arch.abi.global_pointer, ABSENT)
        profiler = arch.abi.profiler_call
        roles.profiler_link = arch.slots[profiler.link_copy] if profiler else ABSENT
        roles.profiler_pops = profiler.popped if profiler else 0
        roles.preserved, roles.links = as_set(arch.preserved), as_set(arch.links)
        if arch.abi.binder_link:
            roles.links |= 1ULL << arch.slots[arch.abi.binder_link]
        roles.scratch = as_set(set(every) - {*arch.preserved, arch.sp, roles.zero})
        roles.frame_pointers = as_set(arch.frame_pointers)
        roles.mask, roles.code_mask = arch.address_mask, arch.code_mask
        roles.back_chain, roles.callees_pop = arch.abi.back_chain, arch.abi.callees_pop
        roles.records_mean_pointer = arch.abi.records_mean_pointer
        roles.record_to_cfa = arch.abi.frame_records[0].cfa if arch.abi.frame_records else 0
        steadiest_first = dict.fromkeys((arch.sp, *arch.frame_pointers, *arch.preserved, *every))
        for n, slot in enumerate(steadiest_first):
            roles.search_order[n] = slot
        self.clones, self.exits = calls.clones, calls.exits


cdef bint same_slots(const MachineState *one, const MachineState *other) noexcept:
    if one.slot_count != other.slot_count:
        return False
    if one.slots == other.slots or not one.slot_count:
        return True
    return not memcmp(one.slots, other.slots, one.slot_count * sizeof(Slot))


cdef bint same_contents(const MachineState *one, const MachineState *other) noexcept:
    """Whatever the paths to them."""
    return (
        not memcmp(one.registers, other.registers, sizeof(one.registers))
        and one.restored == other.restored
        and same_slots(one, other)
    )


@cython.final
cdef class Machine:
    """For one piece of work, such as a function: it keeps all that it has made until it goes."""

    def __cinit__(self, Decoder decoder not None, int64_t steps=0):
        if (conventions := CONVENTIONS.get(decoder.arch)) is None:
            conventions = CONVENTIONS[decoder.arch] = Conventions(decoder.arch)
        self.decoder, self.steps, self.conventions = decoder, steps, conventions
        self.roles, self.effects = self.conventions.roles, Effects(decoder.arch)
        self.arena, self.values, self.pointers = self.effects.arena, PairSet(), PairSet()
        self.values.unlisted(NO_ORIGIN, 0)
        for slot in range(self.roles.count):
            self.first.registers[slot] = self.values.number(slot << 2 | INITIAL, 0)
        if self.roles.zero != ABSENT:
            self.first.registers[self.roles.zero] = self.constant(0)
        self.first.compared = ABSENT
        if decoder.got.pointer:
            self.got_pointer = self.constant(decoder.got.pointer)

    def __dealloc__(self):
        free(self.decoded)

    cdef const Decoded *instruction(self, uint64_t pointer) except? NULL:
        cdef int64_t number = self.pointers.find(pointer, 0)
        if number >= 0:
            return self.decoded[number]
        cdef const Decoded *decoded = self.decoder.decode(self.effects, pointer)
        if self.pointers.count == self.room:
            self.decoded = <const Decoded **>resized(
                self.decoded, (2 * self.room + 128) * sizeof(void *)
            )
            self.room = 2 * self.room + 128
        self.decoded[self.pointers.number(pointer, 0)] = decoded
        return decoded

    # ---- Values ----

    cdef Value constant(self, uint64_t number) except? 0:
        return self.values.number(ZERO, number & self.roles.mask)

    cpdef Value plus(self, Value value, int64_t addend) except? 0:
        if value >= self.values.count:
            raise ValueError("a value of another machine")
        if not value or not addend:
            return value
        cdef uint64_t total = <uint64_t>self.offset(value) + <uint64_t>addend
        if self.origin(value) == ZERO:
            return self.constant(total)
        return self.values.number(self.origin(value), total)

    cdef Value load(self, const MachineState *state, Value address) except? 0:
        cdef Value found = stored_at(state, address)
        cdef uint64_t word
        if found or not address:
            return found
        if self.origin(address) == ZERO:
            if self.decoder.fixed_word(self.offset(address), &word):
                return self.constant(word)
        elif self.has_kind(address, LOADED) and self.has_kind(self.source(address), LOADED):
            return 0  # a loop along a linked list would never end
        return self.values.number(<uint64_t>address << 2 | LOADED, 0)

    cdef Value evaluate(self, const MachineState *state, Term term) except? 0:
        cdef Value found
        if term.operation == REGISTER:
            found = state.registers[term.slot]
            if self.got_pointer and term.slot == self.roles.global_pointer:
                if not (self.roles.preserved >> term.slot & 1 or self.origin(found) == ZERO):
                    found = self.got_pointer  # code that reads it has seen to that
        elif term.operation == UNKNOWN:
            return 0
        elif term.operation == CONSTANT:
            return self.constant(term.addend)
        elif term.operation == LOAD:
            found = self.load(state, self._address_to_load(state, term.left))
        elif found := self.evaluate(state, term.left):
            found = self._combined(term.operation, found, self.evaluate(state, term.right))
        return self.plus(found, term.addend) if found and term.addend else found

    cdef Value _address_to_load(self, const MachineState *state, Term address) except? 0:
        """A load from the GOT is known by its offset, whichever register has the pointer.

            lw  t9, -32700(s0)      s0 was set before the switch whose case this is

        That pointer lies far into the GOT, and other pointers at the start of their objects. An
        unknown value is not taken for it, as that may be a table's address plus an index.
        """
        cdef Value found = self.evaluate(state, address)
        if not self.got_pointer or address.operation != REGISTER or self.origin(found) == ZERO:
            return found
        cdef uint64_t slot = self.decoder.got.pointer + address.addend
        if not self.decoder.got.start <= slot < self.decoder.got.end:
            return found
        cdef bint is_in_got, is_global
        if address.slot == self.roles.global_pointer:
            is_in_got = not -LARGEST_FIELD < address.addend < LARGEST_FIELD
        elif self.has_kind(found, LOADED):
            is_global = self.has_kind(self.source(found), ZERO)
            is_in_got = address.addend <= -LARGEST_FIELD and not is_global
        else:
            is_in_got = address.addend <= -LARGEST_FIELD and self.has_kind(found, INITIAL)
        return self.constant(slot) if is_in_got and not self.on_stack(found) else found

    cdef Value _combined(self, int operation, Value left, Value right) except? 0:
        cdef int bits = 8 * self.roles.word
        cdef uint64_t step = sign_extend(self.offset(right), bits)
        if self.origin(left) == self.origin(right):
            if self.origin(left) == ZERO or operation == SUBTRACT:
                return self.constant(computed(operation, self.offset(left), self.offset(right)))
        elif self.origin(right) == ZERO and operation in (ADD, SUBTRACT):
            return self.plus(left, step if operation == ADD else -step)
        elif self.origin(left) == ZERO and operation == ADD:
            return self.plus(right, sign_extend(self.offset(left), bits))
        return 0

    # ---- States ----

    cdef int run(
        self,
        const MachineState *state,
        const Decoded *decoded,
        uint64_t pointer,
        MachineState *done,
    ) except -1:
        """`done` is the state once the instruction has done its work; a call has not returned."""
        cdef const Write *write = decoded.writes
        cdef const Store *store = decoded.stores
        cdef Value address, value
        cdef Value *sp = done.registers + self.roles.sp
        done[0] = state[0]
        if decoded.system_call and self._makes_thread(state):
            done.cloned = True
        while write != NULL:
            done.registers[write.slot] = value = self.evaluate(state, write.value)
            if self.is_from(value, write.slot):
                done.restored |= 1ULL << write.slot
            done.compared, write = ABSENT, write.following
        if not sp[0]:
            sp[0] = self.values.number(pointer << 3 | NEW_STACK, 0)
        elif sp[0] != state.registers[self.roles.sp] and self.on_stack(sp[0]):
            done.has_risen |= self.offset(sp[0]) > 0
        while store != NULL:
            is_push = store.address.operation == NEW_SP
            address = sp[0] if is_push else self.evaluate(state, store.address)
            if address and self.origin(address) != ZERO:
                value = self.evaluate(state, store.value)
                if not self._matters(state, value) or done.slot_count >= MOST_SLOTS:
                    value = 0
                # A register that is saved again has a new frame, as after a tail call.
                if self.is_from_any(value, done.restored) and not self.on_stack(value):
                    self._forget_copies(done, value, state.registers[self.roles.sp])
                self._store(done, address, value, store.size)
                if self.is_from_any(value, self.roles.preserved | self.roles.links):
                    done.restored &= ~(1ULL << (self.origin(value) >> 2))
            store = store.following
        if decoded.compares_sp != ABSENT:
            done.compared = decoded.compares_sp
        done.resumed = state.resumed and decoded.idle
        return 0

    cdef int _forget_copies(self, MachineState *state, Value value, Value sp) except -1:
        """Those that lie below the stack pointer, in a frame that is gone."""
        cdef const Slot *slots = state.slots
        cdef Value address
        for n in range(state.slot_count):
            address = slots[n].address
            if slots[n].value == value and self.origin(address) == self.origin(sp):
                if self.offset(address) < self.offset(sp):
                    self._store(state, address, 0, 1)
        return 0

    cdef bint _matters(self, const MachineState *state, Value value) noexcept:
        """Following every local would make the search go round many more times."""
        if self.on_stack(value):
            return self.offset(value) >= 0 or self.roles.back_chain
        if self.has_kind(value, LOADED):  # as the return address is, where a call pushes it
            # In a part of a function, so are the registers that its epilogue has restored.
            if state.has_risen and not self.offset(value) and self.on_stack(self.source(value)):
                return True
            return self.source(value) == initial(self.roles.sp)
        if value == self.got_pointer:
            return value != 0
        cdef uint64_t kept = self.roles.preserved | self.roles.links
        return self.is_from_any(value, kept) and not self.offset(value)

    cdef int _store(self, MachineState *state, Value address, Value value, int size) except -1:
        """Forgets each slot that those bytes overlap, and notes the value unless it is unknown."""
        cdef Slot kept[MOST_SLOTS + 1]
        cdef Slot slot
        cdef uint32_t count = 0
        cdef uint64_t past
        cdef bint is_full = state.slot_count >= MOST_SLOTS
        for n in range(state.slot_count):
            slot = state.slots[n]
            past = <uint64_t>self.offset(slot.address) - <uint64_t>self.offset(address)
            if self.origin(slot.address) != self.origin(address) or not (
                past < <uint64_t>size or -past < <uint64_t>self.roles.word
            ):
                kept[count], count = slot, count + 1
        if value and not is_full:
            n, count = count, count + 1
            while n and kept[n - 1].address > address:
                kept[n], n = kept[n - 1], n - 1
            kept[n] = Slot(address, value)
        elif count == state.slot_count:
            return 0
        cdef size_t length = count * sizeof(Slot)
        state.slots = <Slot *>memcpy(self.arena.take(length), kept, length)
        state.slot_count = count
        return 0

    cdef bint _makes_thread(self, const MachineState *state) except -1:
        cdef Value number = state.registers[self.roles.system_call]
        if self.origin(number) != ZERO or self.is_number(state.registers[self.roles.new_stack], 0):
            return False
        return self.offset(number) in self.conventions.clones

    cdef int skip(self, MachineState *state, bint leaving_loop) except -1:
        """Passes over an instruction whose condition has failed.

        A loop that probes the stack ends when the stack pointer has reached its limit:

                lea  -0x10000(%rsp),%r11
            1:  sub  $0x1000,%rsp
                orq  $0,(%rsp)
                cmp  %r11,%rsp
                jne  1b                     from here on, rsp is r11
        """
        cdef Value limit = 0, chain
        if leaving_loop and state.compared != ABSENT:
            limit = state.registers[state.compared]
        if self.has_kind(limit, INITIAL) or self.has_kind(limit, NEW_STACK):
            if chain := stored_at(state, state.registers[self.roles.sp]):
                self._store(state, limit, chain, self.roles.word)
            state.registers[self.roles.sp] = limit
        state.resumed, state.compared = False, ABSENT
        return 0

    cdef const Trail *trail(
        self, const MachineState *state, uint64_t resume, bint opaque
    ) except NULL:
        cdef Trail *trail = <Trail *>self.arena.take(sizeof(Trail))
        trail[0] = Trail(resume, state.registers[self.roles.sp], opaque, state.trail)
        return trail

    cdef int returned(self, MachineState *state, const Trail *trail, int popped) except -1:
        """Turns the state before a call into the one after it."""
        cdef int link = self.roles.link
        # Assembly may keep its return address in a scratch register that it knows to be safe.
        cdef Value unsaved_link = 0
        if link != ABSENT and not is_stored(state, initial(link)):
            unsaved_link = initial(link)
        for slot in range(self.roles.count):
            if self.roles.scratch >> slot & 1 and state.registers[slot] != unsaved_link:
                state.registers[slot] = 0
        state.registers[self.roles.result] = 0
        if link != ABSENT:
            state.registers[link] = self.constant(trail.resume)
        state.registers[self.roles.sp] = self.plus(state.registers[self.roles.sp], popped)
        state.trail, state.resumed, state.compared = trail, True, ABSENT
        return 0

    cdef bint merge(self, MachineState *old, const MachineState *new, uint64_t pointer) except -1:
        """Leaves in `old` what holds on both paths. False if that is all of it."""
        cdef MachineState before = old[0]
        cdef int sp = self.roles.sp
        cdef Value chain
        if not same_slots(old, new):
            self._intersect(old, new)
        for slot in range(MOST_REGISTERS):
            old.registers[slot] = old.registers[slot] * (old.registers[slot] == new.registers[slot])
        if not old.registers[sp]:  # as after an alloca on one path; a back chain survives it
            old.registers[sp] = self.values.number(pointer << 3 | 4 | NEW_STACK, 0)
            chain = stored_at(&before, before.registers[sp])
            if chain and chain == stored_at(new, new.registers[sp]):
                self._store(old, old.registers[sp], chain, self.roles.word)
        old.restored |= new.restored
        return not same_contents(old, &before)

    cdef int _intersect(self, MachineState *old, const MachineState *new) except -1:
        cdef Slot *both = <Slot *>self.arena.take(old.slot_count * sizeof(Slot))
        cdef uint32_t count = 0
        for n in range(old.slot_count):
            if stored_at(new, old.slots[n].address) == old.slots[n].value:
                both[count], count = old.slots[n], count + 1
        if count < old.slot_count:
            old.slots, old.slot_count = both, count
        return 0

    cdef State wrapped(self, const MachineState *state):
        cdef State made = State.__new__(State)
        made.inner, made.machine = state[0], self
        return made

    # ---- For the heuristics. state.pyi says what each does. ----

    @property
    def start(self):
        return self.wrapped(&self.first)

    def initial(self, int slot):
        return initial(slot)

    def padding(self, uint64_t pointer):
        cdef const Decoded *decoded = self.instruction(pointer)
        return None if decoded == NULL else decoded.size * (decoded.idle != 0)

    def base(self, Value value):
        return self.plus(value, 0) and self.values.number(self.origin(value), 0)

    def difference(self, Value value, Value other):
        if not (self.plus(value, 0) and self.plus(other, 0)):
            return None
        if self.origin(value) != self.origin(other):
            return None
        return <object>self.offset(value) - self.offset(other)

    def height(self, Value value):
        return self.difference(value, initial(self.roles.sp))

    def as_constant(self, Value value):
        return <uint64_t>self.offset(value) if self.has_kind(self.plus(value, 0), ZERO) else None

    def loaded_from(self, Value value):
        return self.source(value) if self.has_kind(self.plus(value, 0), LOADED) else 0

    def initial_slot(self, Value value):
        return self.origin(value) >> 2 if self.has_kind(self.plus(value, 0), INITIAL) else None


@cython.final
cdef class State:
    def __init__(self):
        raise TypeError("only a Machine makes a State")

    @property
    def registers(self):
        return [self.inner.registers[slot] for slot in range(self.machine.roles.count)]

    @property
    def sp(self):
        return self.inner.registers[self.machine.roles.sp]

    @property
    def slots(self):
        cdef const Slot *slots = self.inner.slots
        return {slots[n].address: slots[n].value for n in range(self.inner.slot_count)}

    @property
    def resumed(self):
        return self.inner.resumed != 0

    @property
    def cloned(self):
        return self.inner.cloned != 0

    def calls(self, int most):
        cdef const Trail *trail = self.inner.trail
        cdef list calls = []
        while trail != NULL and len(calls) < most:
            calls.append(PastCall(trail.resume, trail.sp, trail.opaque))
            trail = trail.earlier
        return calls

    def has_saved(self, int slot):
        return is_stored(&self.inner, initial(slot))

    def system_call_number(self):
        return self.machine.as_constant(self.inner.registers[self.machine.roles.system_call])

    def makes_thread(self):
        return self.machine._makes_thread(&self.inner)

    def ends_thread(self):
        return self.system_call_number() in self.machine.conventions.exits

    def target(self, uint64_t pointer):
        cdef const Decoded *decoded = self.machine.instruction(pointer)
        return 0 if decoded == NULL else self.machine.evaluate(&self.inner, decoded.target)

    def after(self, uint64_t pointer, bint keep_pushed=False):
        cdef Machine machine = self.machine
        cdef const Decoded *decoded = machine.instruction(pointer)
        cdef State done = machine.wrapped(&self.inner)
        if decoded == NULL:
            return done
        machine.run(&self.inner, decoded, pointer, &done.inner)
        cdef const Store *store = decoded.stores
        while keep_pushed and store != NULL:
            if store.address.operation == NEW_SP and store.size == machine.roles.word:
                value = machine.evaluate(&self.inner, store.value) or machine.constant(0)
                machine._store(&done.inner, done.sp, value, store.size)
            store = store.following
        return done

    def after_call(self, uint64_t resume):
        cdef State done = self.machine.wrapped(&self.inner)
        self.machine.returned(&done.inner, self.machine.trail(&self.inner, resume, True), 0)
        return done
