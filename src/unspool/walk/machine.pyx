"""Evaluates Locations and DWARF expressions over one frame's registers and memory."""

from unspool.native.reader cimport (
    reader, seek, sign_extend, signed_of, sleb, u8, uleb, unsigned_of,
)

cdef enum:
    MAX_OPERATIONS = 1000  # an expression can loop
    MAX_OPERANDS = 64


cdef Machine describe(arch) except *:
    cdef Machine machine
    status, flag = arch.isa.thumb_flag or (None, 0)
    machine.word, machine.big, machine.mask = arch.word, arch.order == "big", arch.address_mask
    machine.slots, machine.sp, machine.pc = len(arch.isa.registers), arch.sp, arch.pc
    machine.frame_pointer = arch.frame_pointers[0]
    machine.record = arch.sp if arch.abi.back_chain else machine.frame_pointer
    machine.chain_extra = arch.platform.chain_link == "beside"
    machine.preserved = sum([1 << slot for slot in arch.preserved])
    machine.unsaved = sum([1 << arch.slots[name] for name in arch.platform.system_calls.unsaved])
    machine.link = -1 if arch.link is None else arch.link
    machine.link_copy = arch.slots.get(arch.abi.link_copy, -1)
    machine.status = -1 if status == "pc" else arch.slots.get(status, -1)
    machine.has_modes, machine.thumb_flag = status is not None, flag
    machine.signs, machine.saves_below_sp = bool(arch.abi.signing), arch.abi.saves_below_sp
    for number in range(DWARF_NUMBERS):
        machine.dwarf_slots[number] = arch.dwarf_slots.get(number, -1)
    return machine


cdef Where compile_location(location) except *:
    """The result points into the Location, which must outlive it."""
    cdef bytes expression = location.expression
    return Where(
        location.base, location.load, location.offset & 0xFFFFFFFFFFFFFFFF,
        location.addend & 0xFFFFFFFFFFFFFFFF, expression, len(expression),
    )


cdef class Source:
    """Memory behind a Python function. What that raises is kept, to be raised after the walk."""

    def __cinit__(self, read):
        self.read = read


cdef bint fetch(Source source, uint64_t address, int size, bint big, uint64_t *value) noexcept:
    cdef bytes data
    cdef Reader r
    try:
        data = b"" if source.error else bytes(source.read(address, size) or b"")
    except BaseException as error:
        source.error = error
        return False
    r = reader(data, len(data), big)
    value[0] = unsigned_of(&r, size)
    return not r.failed


cdef Outcome load(Frame *frame, uint64_t address, int size, uint64_t *value) noexcept:
    cdef Reader r = frame.memory.copy
    address &= frame.machine.mask
    seek(&r, address - frame.memory.start)
    value[0] = unsigned_of(&r, size)
    if r.failed and frame.memory.source != NULL:
        r.failed = not fetch(<Source>frame.memory.source, address, size, r.big, value)
    if r.failed:
        frame.memory.missed = address
        return NO_MEMORY
    return OK


cdef inline Outcome in_slot(Frame *frame, int slot, uint64_t *value) noexcept:
    if slot < 0 or not frame.registers.known >> slot & 1:
        return NO_REGISTER
    value[0] = frame.registers.values[slot]
    return OK


cdef Outcome evaluate(Frame *frame, const Where *where, uint64_t *value) noexcept:
    cdef Outcome outcome = OK
    cdef uint64_t result = frame.cfa
    if where.base == BY_EXPRESSION:
        outcome = run(frame, where, &result)
    elif where.base != AT_CFA:
        outcome = in_slot(frame, where.base, &result)
    result += where.offset
    if outcome == OK and where.load:
        outcome = load(frame, result, frame.machine.word, &result)
    value[0] = (result + where.addend) & frame.machine.mask
    return outcome


cdef Outcome run(Frame *frame, const Where *where, uint64_t *value) noexcept:
    """The operations of DWARF 5, section 2.5, that call frame information may use."""
    cdef const Machine *machine = frame.machine
    cdef Reader r = reader(where.expression, where.expression_size, machine.big)
    cdef uint64_t stack[MAX_OPERANDS + 1]
    cdef uint64_t top = 0, number
    cdef int64_t jump
    cdef int depth = frame.has_cfa, steps = 0, needed
    cdef uint8_t op
    cdef Outcome outcome = OK
    stack[0] = frame.cfa
    while r.at < r.size:
        op, steps = u8(&r), steps + 1
        needed = operands(op)
        if depth < needed or depth >= MAX_OPERANDS or steps > MAX_OPERATIONS:
            return BAD
        if needed:
            top = stack[depth - 1]
        if 0x30 <= op <= 0x4F:  # lit
            top = op - 0x30
        elif 0x70 <= op <= 0x8F or op == 0x92:  # breg, bregx
            number = uleb(&r) if op == 0x92 else op - 0x70
            if number >= DWARF_NUMBERS:
                return NO_REGISTER
            outcome = in_slot(frame, machine.dwarf_slots[number], &top)
            top += sleb(&r)
        elif op == 0x03:  # addr
            top = unsigned_of(&r, machine.word) + frame.bias
        elif 0x08 <= op <= 0x0F:  # const1u to const8s
            number = 1 << ((op - 8) >> 1)
            top = <uint64_t>signed_of(&r, number) if op & 1 else unsigned_of(&r, number)
        elif op in (0x10, 0x11):  # constu, consts
            top = uleb(&r) if op == 0x10 else <uint64_t>sleb(&r)
        elif op in (0x12, 0x14, 0x15):  # dup, over, pick
            number = u8(&r) if op == 0x15 else op == 0x14
            if number >= <uint64_t>depth:
                return BAD
            top = stack[depth - 1 - number]
        elif op in (0x06, 0x94):  # deref, deref_size
            outcome = load(frame, top, machine.word if op == 0x06 else u8(&r), &top)
        elif op == 0x23:  # plus_uconst
            top += uleb(&r)
        elif op == 0x19:  # abs
            top = -top if sign_extend(top, 8 * machine.word) < 0 else top
        elif op in (0x1F, 0x20):  # neg, not
            top = -top if op == 0x1F else ~top
        elif op == 0x16:  # swap
            stack[depth - 1], stack[depth - 2] = stack[depth - 2], top
            continue
        elif op == 0x17:  # rot
            stack[depth - 1], stack[depth - 2] = stack[depth - 2], stack[depth - 3]
            stack[depth - 3] = top
            continue
        elif op in (0x13, 0x28, 0x2F, 0x96):  # drop, bra, skip, nop
            jump = signed_of(&r, 2) if op in (0x28, 0x2F) else 0
            if op == 0x2F or top:
                seek(&r, r.at + jump)
            depth -= needed
            if r.failed:
                return BAD
            continue
        elif needed == 2:
            outcome = combine(op, stack[depth - 2], top, 8 * machine.word, &top)
        else:
            return BAD
        if outcome != OK or r.failed:
            return outcome or BAD
        depth += 1 - needed
        stack[depth - 1] = top & machine.mask
    if not depth:
        return BAD
    value[0] = stack[depth - 1]
    return OK


cdef int operands(uint8_t op) noexcept:
    """How many values an operation takes from the stack."""
    if op in (0x06, 0x13, 0x19, 0x1F, 0x20, 0x23, 0x28, 0x94):
        return 1
    if op == 0x16 or 0x1A <= op <= 0x2E:
        return 2
    return 3 if op == 0x17 else 0


cdef Outcome combine(uint8_t op, uint64_t a, uint64_t b, int bits, uint64_t *value) noexcept:
    cdef int64_t x = sign_extend(a, bits), y = sign_extend(b, bits)
    if op in (0x1B, 0x1D) and not b:
        return BAD
    if op == 0x1A:
        value[0] = a & b
    elif op == 0x1B:
        value[0] = -a if y == -1 else <uint64_t>(x // y)
    elif op == 0x1C:
        value[0] = a - b
    elif op == 0x1D:
        value[0] = a % b
    elif op == 0x1E:
        value[0] = a * b
    elif op == 0x21:
        value[0] = a | b
    elif op == 0x22:
        value[0] = a + b
    elif op == 0x24:
        value[0] = a << b if b < 64 else 0
    elif op == 0x25:
        value[0] = a >> b if b < 64 else 0
    elif op == 0x26:
        value[0] = x >> min(b, 63)
    elif op == 0x27:
        value[0] = a ^ b
    elif op == 0x29:
        value[0] = x == y
    elif op == 0x2A:
        value[0] = x >= y
    elif op == 0x2B:
        value[0] = x > y
    elif op == 0x2C:
        value[0] = x <= y
    elif op == 0x2D:
        value[0] = x < y
    else:
        value[0] = x != y
    return OK
