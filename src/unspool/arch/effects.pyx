"""Builds the effects of instructions, in one normal form whichever decoder finds them."""

cimport cython

from unspool.native.reader cimport reader

from unspool.arch import instruction as python

cdef Expression UNKNOWN_VALUE = Expression(UNKNOWN, 0, 0, NULL, NULL)
cdef Expression AT_NEW_SP = Expression(NEW_SP, 0, 0, NULL, NULL)
cdef tuple OPERATIONS = (None, *python.Operation), FLOWS = tuple(python.Flow)


cdef uint64_t computed(int operation, uint64_t left, uint64_t right) noexcept:
    if operation == ADD:
        return left + right
    if operation == SUBTRACT:
        return left - right
    if operation == MULTIPLY:
        return left * right
    if operation == AND:
        return left & right
    if operation == OR:
        return left | right
    if operation == XOR:
        return left ^ right
    if right >= 64:
        return 0
    return left << right if operation == SHIFT_LEFT else left >> right


cdef bint same(Term one, Term other) noexcept:
    if one == NULL or other == NULL:
        return one == other
    return (
        one.operation == other.operation != UNKNOWN
        and one.slot == other.slot
        and one.addend == other.addend
        and same(one.left, other.left)
        and same(one.right, other.right)
    )


cdef inline bint is_constant(Term value, uint64_t number) noexcept:
    return value.operation == CONSTANT and <uint64_t>value.addend == number


@cython.final
cdef class Effects:
    """A decoder is given one on which `begin` has been called. For `str r4, [sp, #-8]!` it does

        address = effects.register(SP, -8)
        effects.store(address, effects.register(4, 0), 4)
        effects.write(SP, address)
        effects.decoded.size = 4

    All that is built lasts as long as this object.
    """

    def __cinit__(self, arch):
        self.arena, self.unknown = Arena(), &UNKNOWN_VALUE
        self.mask, self.word, self.sp = arch.address_mask, arch.word, arch.sp
        self.link, self.alternate_link = (*arch.links, ABSENT, ABSENT)[:2]
        self.register_count = len(arch.isa.registers)

    cdef Decoded *begin(self) except NULL:
        cdef Decoded *decoded = <Decoded *>self.arena.zeroed(sizeof(Decoded))
        decoded.predicate = decoded.compares_sp = ABSENT
        decoded.target = self.unknown
        self.decoded, self.has_written = decoded, False
        return decoded

    cdef Expression *_new(self, Operation operation, int64_t addend) except NULL:
        cdef Expression *made = <Expression *>self.arena.zeroed(sizeof(Expression))
        made.operation, made.addend = operation, addend
        return made

    cdef Term constant(self, uint64_t value) except NULL:
        return self._new(CONSTANT, value & self.mask)

    cdef Term register(self, int slot, int64_t addend) except NULL:
        if not 0 <= slot < self.register_count:
            return self.unknown
        cdef Expression *made = self._new(REGISTER, addend)
        made.slot = slot
        return made

    cdef Term plus(self, Term value, int64_t addend) except NULL:
        if value.operation == UNKNOWN or not addend:
            return value
        cdef uint64_t total = <uint64_t>value.addend + <uint64_t>addend
        if value.operation == CONSTANT:
            return self.constant(total)
        cdef Expression *made = self._new(<Operation>value.operation, total)
        made.slot, made.left, made.right = value.slot, value.left, value.right
        return made

    cdef Term load(self, Term address, int size) except NULL:
        """Only whole words are followed. Any load from a constant address is a literal."""
        self.access(address, False, size)
        if address.operation == CONSTANT:
            self.literal(address.addend, size)
        if address.operation == UNKNOWN or size != self.word:
            return self.unknown
        cdef Expression *made = self._new(LOAD, 0)
        made.left = address
        return made

    cdef Term combine(self, Operation operation, Term left, Term right) except NULL:
        """On whole words. It sees through idioms for a move and for zero, as `or r3, r4, r4`."""
        if left.operation == UNKNOWN or right.operation == UNKNOWN:
            return self.unknown
        if left.operation == right.operation == CONSTANT:
            return self.constant(computed(operation, left.addend, right.addend))
        if operation in (OR, XOR) and same(left, right):
            return left if operation == OR else self.constant(0)
        if operation in (OR, SHIFT_LEFT) and is_constant(right, 0):
            return left
        if operation in (OR, ADD) and left.operation == CONSTANT:
            left, right = right, left
            if is_constant(right, 0):
                return left
        if operation in (ADD, SUBTRACT) and right.operation == CONSTANT:
            return self._sum(operation, left, right)
        cdef Expression *made = self._new(operation, 0)
        made.left, made.right = left, right
        return made

    cdef Term _sum(self, Operation operation, Term left, Term right) except NULL:
        cdef uint64_t addend = right.addend if self.word == 8 else <int>right.addend
        return self.plus(left, addend if operation == ADD else -addend)

    cdef int write(self, int slot, Term value) except -1:
        """A later write to a register replaces an earlier one."""
        cdef Write **last = &self.decoded.writes
        if not 0 <= slot < self.register_count:
            return 0
        self.has_written = True
        while last[0] != NULL and last[0].slot != slot:
            last = &last[0].following
        if is_register(value, slot) and not value.addend:  # which changes nothing
            if last[0] != NULL:
                last[0] = last[0].following
            return 0
        if last[0] == NULL:
            last[0] = <Write *>self.arena.zeroed(sizeof(Write))
        last[0].slot, last[0].value = slot, value
        return 0

    cdef int store(self, Term address, Term value, int size) except -1:
        """Of any width, and from any kind of register: it may overwrite a saved one."""
        cdef Store **last = &self.decoded.stores
        self.access(address, True, size)
        if address.operation == UNKNOWN:
            return 0
        while last[0] != NULL:
            last = &last[0].following
        last[0] = <Store *>self.arena.zeroed(sizeof(Store))
        last[0].address, last[0].size = address, size
        last[0].value = value if size == self.word else self.unknown
        return 0

    cdef int access(self, Term address, bint writes, int size) except -1:
        if self.accesses is not None and address.operation != UNKNOWN:
            self.accesses.append(python.Access(as_expression(address), writes, size))
        return 0

    cdef int literal(self, uint64_t address, uint64_t size) except -1:
        cdef Literal **last = &self.decoded.literals
        while last[0] != NULL:
            last = &last[0].following
        last[0] = <Literal *>self.arena.zeroed(sizeof(Literal))
        last[0].address, last[0].size = address & self.mask, size
        return 0

    cdef int finish(self, uint64_t pointer) except -1:
        """Works out what follows from the effects, alike for every instruction set."""
        cdef Decoded *decoded = self.decoded
        cdef Term new_sp = written_to(decoded, self.sp)
        cdef Write *write = decoded.writes
        cdef Store *store = decoded.stores
        decoded.reads_link = is_register(decoded.target, self.link)
        while write != NULL:
            decoded.reads_link |= is_register(write.value, self.link)
            write = write.following
        while store != NULL:
            decoded.reads_link |= is_register(store.value, self.link)
            if same(store.address, new_sp):
                store.address = &AT_NEW_SP
            store = store.following
        if decoded.flow == NEXT:
            decoded.idle |= self.has_written and decoded.writes == NULL and decoded.stores == NULL
        elif decoded.flow != STOP and self.link != ABSENT:
            decoded.flow = self._kind_of_transfer(pointer + decoded.size, new_sp)
        return 0

    cdef int fold_into(self, Decoded *branch) except -1:
        """Adds the finished instruction to the branch whose delay slot it is in."""
        cdef Decoded *slot = self.decoded
        cdef Write *write = slot.writes
        self.decoded = branch
        while write != NULL:
            self.write(write.slot, write.value)
            write = write.following
        branch.stores, branch.literals = slot.stores, slot.literals  # no branch has its own
        branch.reads_link |= slot.reads_link
        branch.system_call, branch.idle = slot.system_call, False
        if slot.flow == STOP:
            branch.flow, branch.conditional = STOP, branch.annuls
        return 0

    cdef Flow _kind_of_transfer(self, uint64_t resume, Term new_sp) noexcept:
        """With a link register, the same instruction can be a call, a return or a jump."""
        cdef Decoded *decoded = self.decoded
        cdef Term target = decoded.target, linked
        cdef int link
        for link in (self.link, self.alternate_link):
            linked = written_to(decoded, link)
            if linked != NULL and is_constant(linked, resume & self.mask):
                return CALL
        if is_register(target, self.link) or is_register(target, self.alternate_link):
            return RETURN
        pops = target.operation != UNKNOWN and new_sp != NULL and new_sp.operation != UNKNOWN
        return RETURN if pops else JUMP


cdef class InstructionDecoder:
    """Each instruction set has one. What it makes of some bytes depends on nothing else."""

    cdef bint decode(self, Effects effects, Reader code, uint64_t pointer) except -1:
        """Fills in `effects.decoded` and calls `effects.finish`. False if this is no instruction.

        `code` starts at the instruction, and `pointer` is its address as a code pointer.
        """
        raise NotImplementedError

    def instruction(self, arch, bytes code not None, uint64_t pointer):
        """For code that is in no file. A switch comes without its cases."""
        cdef Effects effects = Effects(arch)
        cdef Decoded *decoded = effects.begin()
        code = code.ljust(LONGEST_INSTRUCTION, b"\0")
        found = self.decode(effects, reader(code, len(code), False), pointer)
        return as_instruction(decoded) if found else None

    def accesses(self, arch, bytes code not None, uint64_t pointer):
        """Where it reads and writes memory, as far as the general registers tell."""
        cdef Effects effects = Effects(arch)
        effects.begin()
        effects.accesses, code = [], code.ljust(LONGEST_INSTRUCTION, b"\0")
        found = self.decode(effects, reader(code, len(code), False), pointer)
        return list(dict.fromkeys(effects.accesses)) if found else []


cdef object as_expression(Term value):
    if value == NULL or value.operation == UNKNOWN:
        return None
    addend = <object><uint64_t>value.addend if value.operation == CONSTANT else <object>value.addend
    left, right = as_expression(value.left), as_expression(value.right)
    return python.Expression(OPERATIONS[value.operation], addend, value.slot, left, right)


cdef object as_instruction(const Decoded *decoded):
    cdef list writes = [], stores = [], literals = []
    cdef Write *write = decoded.writes
    cdef Store *store = decoded.stores
    cdef Literal *literal = decoded.literals
    while write != NULL:
        writes.append(python.Write(write.slot, as_expression(write.value)))
        write = write.following
    while store != NULL:
        address, value = as_expression(store.address), as_expression(store.value)
        stores.append(python.Store(address, value, store.size))
        store = store.following
    while literal != NULL:
        literals.append(python.Literal(literal.address, literal.size))
        literal = literal.following
    return python.Instruction(
        size=decoded.size,
        flow=FLOWS[decoded.flow],
        target=as_expression(decoded.target),
        writes=tuple(writes),
        stores=tuple(stores),
        conditional=decoded.conditional != 0,
        literals=tuple(literals),
        cases=tuple([decoded.cases[n] for n in range(decoded.case_count)]),
        reads_link=decoded.reads_link != 0,
        compares_sp=None if decoded.compares_sp == ABSENT else decoded.compares_sp,
        system_call=decoded.system_call != 0,
        idle=decoded.idle != 0,
        predicate=None if decoded.predicate == ABSENT else decoded.predicate,
        predicates=decoded.predicates,
        delay_slot=decoded.delay_slot,
        annuls=decoded.annuls != 0,
    )
