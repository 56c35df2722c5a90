"""Decodes x86_64 and i386, by the tables in x86_opcodes.py.

There are three steps. `OpcodeMaps` turns the rows of those tables into Forms. `parse` splits an
instruction into its Fields and finds its Form. `act` builds the effects from both.
"""

cimport cython
from libc.stdint cimport int8_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memset

from unspool.arch.effects cimport (
    ABSENT, ADD, AND, CALL, JUMP, MULTIPLY, NEXT, OR, REGISTER, RETURN, SHIFT_LEFT, SHIFT_RIGHT,
    STOP, SUBTRACT, UNKNOWN, XOR, Decoded, Effects, InstructionDecoder, Operation, Term, written_to,
)
from unspool.native.arena cimport Arena
from unspool.native.reader cimport Reader, reader, signed_of, u8

from unspool.arch import instruction as python
from unspool.arch.x86_opcodes import MAPS

cdef enum:
    LONGEST = 15  # bytes
    MAP_COUNT = 11

cdef enum:  # the general registers, as instructions number them
    AX, CX, DX, BX, SP, BP, SI, DI

cdef tuple REGISTERS = tuple(
    "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15".split()
)

cdef enum:  # an instruction is one of each kind
    LEGACY = 1 << 0
    VEX = 1 << 1
    EVEX = 1 << 2
    NO_PREFIX = 1 << 3  # these four are in the order of VEX's pp field
    PREFIX_66 = 1 << 4
    PREFIX_F3 = 1 << 5
    PREFIX_F2 = 1 << 6
    W0 = 1 << 7
    W1 = 1 << 8
    MODE_32 = 1 << 9
    MODE_64 = 1 << 10
    ANY_PREFIX = NO_PREFIX | PREFIX_66 | PREFIX_F3 | PREFIX_F2

cdef dict TRAITS = {
    "L": LEGACY, "V": VEX, "E": EVEX,
    "np": NO_PREFIX, "66": PREFIX_66, "F3": PREFIX_F3, "F2": PREFIX_F2,
    "W0": W0, "W1": W1, "32": MODE_32, "64": MODE_64,
}

cdef enum Action:
    OTHER, NOP, MOVE, MOVE_IF, EXTEND, ADDRESS, EXCHANGE, STRING
    ARITHMETIC, INCREMENT, DECREMENT, NEGATE, COMPLEMENT, SHIFT, PRODUCT
    PUSH, POP, PUSH_ALL, POP_ALL, ENTER, LEAVE
    NEAR_JUMP, BRANCH, LOOP, NEAR_CALL, NEAR_RETURN, FAR_JUMP, FAR_CALL, FAR_RETURN
    SYSTEM_CALL, INTERRUPT, TRAP, FILLER

cdef dict ACTIONS = {
    "": OTHER, "nop": NOP, "move": MOVE, "move_if": MOVE_IF, "extend": EXTEND,
    "address": ADDRESS, "exchange": EXCHANGE, "string": STRING,
    "arithmetic": ARITHMETIC, "increment": INCREMENT, "decrement": DECREMENT, "negate": NEGATE,
    "complement": COMPLEMENT, "shift": SHIFT, "multiply": PRODUCT,
    "push": PUSH, "pop": POP, "push_all": PUSH_ALL, "pop_all": POP_ALL,
    "enter": ENTER, "leave": LEAVE,
    "jump": NEAR_JUMP, "branch": BRANCH, "loop": LOOP, "call": NEAR_CALL, "return": NEAR_RETURN,
    "far_jump": FAR_JUMP, "far_call": FAR_CALL, "far_return": FAR_RETURN,
    "system_call": SYSTEM_CALL, "interrupt": INTERRUPT, "trap": TRAP, "filler": FILLER,
}


cdef struct Operand:
    char place  # a letter; 0 if there is no such operand
    char sized_by  # a letter; 0 if the size is fixed
    uint16_t number  # the fixed size, or what the vector's length is divided by


cdef struct Form:
    Action action
    int traits  # all those that it fits
    uint64_t modrms[4]  # a bit for each value of the byte after the opcode that it fits
    Operand destination, second_destination, source, immediate
    Operand addressed  # whichever of them ModRM's r/m or an absolute address gives
    int clobbers  # a bit for each register that is written by name


cdef struct Candidate:
    const Form *form
    Candidate *following


cdef struct Fields:
    const Form *form
    uint64_t resume  # the address of the next instruction
    int64_t displacement, immediate
    int traits
    uint8_t opcode, word, vector_size
    uint8_t has_rex, has_66, has_67, locked, in_thread_segment, masked, broadcast
    uint8_t in_memory, relative  # of the operand that `Form.addressed` is
    # Register numbers. Until ModRM is read, the first three have what REX adds to them.
    int8_t reg, index, base, vvvv  # without `in_memory`, `base` is the operand itself
    uint8_t scale
    const int8_t *slots  # by register number


# From the tables to Forms.

cdef list numbers_in(str ranges):
    """As in `60-62,6F`."""
    cdef list numbers = []
    cdef str each
    for each in ranges.split(","):
        first, _, last = each.partition("-")
        numbers.extend(range(int(first, 16), int(last or first, 16) + 1))
    return numbers


cdef int set_conditions(Form *form, list conditions) except -1:
    cdef uint64_t fitting[4]
    cdef int mod, number, kind
    cdef str condition
    memset(form.modrms, 0xFF, sizeof(form.modrms))
    for condition in conditions:
        if condition in TRAITS:
            form.traits |= TRAITS[condition]
            continue
        memset(fitting, 0, sizeof(fitting))
        if condition in ("m", "r"):
            for mod in range(4):
                fitting[mod] = ~0ULL if (mod == 3) == (condition == "r") else 0
        elif condition.startswith("/"):
            for number in numbers_in(condition[1:]):
                for mod in range(4):
                    fitting[mod] |= 0xFFULL << 8 * number
        else:
            for number in numbers_in(condition.removeprefix("=")):
                fitting[number >> 6] |= 1ULL << (number & 63)
        for mod in range(4):
            form.modrms[mod] &= fitting[mod]
    if not form.traits & (VEX | EVEX):
        form.traits |= LEGACY
    for kind in (ANY_PREFIX, W0 | W1, MODE_32 | MODE_64):
        if not form.traits & kind:
            form.traits |= kind
    return 0


cdef int add_operand(Form *form, str text, bint written) except -1:
    if text in REGISTERS:
        form.clobbers |= 1 << <int>REGISTERS.index(text)
        return 0
    cdef Operand operand = Operand(ord(text[0]), 0, 1)
    cdef str size = text[1:]
    if size[:1].isalpha():
        operand.sized_by, size = ord(size[0]), size[2:]
    operand.number = int(size or 1)
    if operand.place in b"EWRO":
        form.addressed = operand
    if operand.place == b"I":
        form.immediate = operand
    if written and form.destination.place:
        form.second_destination = operand
    elif written:
        form.destination = operand
    elif not form.source.place:
        form.source = operand
    return 0


@cython.final
cdef class OpcodeMaps:
    """Each map is read when an instruction first needs it."""

    cdef Arena arena
    cdef Candidate **maps[MAP_COUNT]  # by opcode

    def __cinit__(self):
        self.arena = Arena()

    cdef int _read(self, int number) except -1:
        cdef Candidate **by_opcode = <Candidate **>self.arena.zeroed(256 * sizeof(Candidate *))
        cdef Candidate *candidate
        cdef Form *form
        cdef uint8_t opcode
        cdef str row
        for row in reversed(MAPS.get(number, "").splitlines()):
            if not row:
                continue
            opcodes, conditions, action, writes, reads = row.partition("#")[0].split("|")
            form = <Form *>self.arena.zeroed(sizeof(Form))
            form.action = ACTIONS[action.strip()]
            set_conditions(form, conditions.split())
            for operand in writes.split():
                add_operand(form, operand, True)
            for operand in reads.split():
                add_operand(form, operand, False)
            for opcode in numbers_in(opcodes.strip()):
                candidate = <Candidate *>self.arena.take(sizeof(Candidate))
                candidate.form, candidate.following = form, by_opcode[opcode]
                by_opcode[opcode] = candidate
        self.maps[number] = by_opcode
        return 0

    cdef int find(self, Fields *fields, int number, uint8_t modrm) except -1:
        """Sets `fields.form`, if there is one."""
        if number >= MAP_COUNT:
            return 0
        if self.maps[number] == NULL:
            self._read(number)
        cdef Candidate *candidate = self.maps[number][fields.opcode]
        while candidate != NULL:
            if (
                not fields.traits & ~candidate.form.traits
                and candidate.form.modrms[modrm >> 6] >> (modrm & 63) & 1
            ):
                fields.form = candidate.form
                break
            candidate = candidate.following
        return 0


cdef OpcodeMaps OPCODE_MAPS = OpcodeMaps()


# From bytes to Fields.

cdef inline uint8_t peek(Reader code) noexcept:
    return u8(&code)


cdef inline int size_of(const Fields *fields, Operand operand) noexcept:
    cdef bint wide = fields.traits & W1 and fields.word == 8
    cdef char letter = operand.sized_by
    if not letter:
        return operand.number
    if letter == b"v":
        return 8 if wide else 2 if fields.has_66 else 4
    if letter == b"s":
        return 2 if fields.has_66 and not wide else fields.word
    if letter == b"y":
        return 8 if wide else 4
    if letter in b"zp":
        return (2 if fields.has_66 and not wide else 4) + (2 if letter == b"p" else 0)
    if letter == b"f" and fields.traits & (PREFIX_F3 | PREFIX_F2):
        return 4 if fields.traits & PREFIX_F3 else 8
    return fields.vector_size // operand.number


cdef inline void extend_registers(Fields *fields, int rxb) noexcept:
    if fields.word == 8:
        fields.reg, fields.index, fields.base = rxb << 1 & 8, rxb << 2 & 8, rxb << 3 & 8


cdef inline void read_prefixes(Fields *fields, Reader *code) noexcept:
    """And the byte after them, as the opcode."""
    cdef int rex = 0, repeat = 0
    cdef uint8_t byte
    while True:
        byte = u8(code)
        if byte >> 4 == 4 and fields.word == 8:
            rex = byte
            continue
        if byte == 0x66:
            fields.has_66 = True
        elif byte == 0x67:
            fields.has_67 = True
        elif byte == 0xF0:
            fields.locked = True
        elif byte in (0xF2, 0xF3):
            repeat = PREFIX_F2 if byte == 0xF2 else PREFIX_F3
        elif byte in (0x64, 0x65):
            fields.in_thread_segment = True
        elif byte not in (0x26, 0x2E, 0x36, 0x3E):
            break
        rex = 0  # it counts only just before the opcode
    fields.opcode, fields.has_rex = byte, rex != 0
    fields.traits = LEGACY | (W1 if rex & 8 else W0)
    fields.traits |= repeat or (PREFIX_66 if fields.has_66 else NO_PREFIX)
    extend_registers(fields, rex)


cdef inline bint is_vector_prefix(const Fields *fields, uint8_t following) noexcept:
    """These bytes are also `pop`, `bound`, `les` and `lds`, with an operand that those can have."""
    if fields.opcode == 0x8F:
        return following & 0x1F >= 8
    return fields.opcode in (0x62, 0xC4, 0xC5) and (fields.word == 8 or following >= 0xC0)


cdef int read_vector_prefix(Fields *fields, Reader *code) noexcept:
    """VEX, EVEX or XOP. Returns the number of the opcode map; MAP_COUNT if they name none."""
    cdef uint8_t escape = fields.opcode, first = u8(code), second, third
    cdef bint valid = fields.traits & NO_PREFIX and not fields.has_rex
    if escape == 0xC5:  # short for the three bytes of C4
        first, second = first & 0x80 | 0x61, first & 0x7F
    else:
        second = u8(code)
    cdef int number = first & 0x1F
    extend_registers(fields, ~first >> 5)
    fields.vvvv = ~second >> 3 & (15 if fields.word == 8 else 7)
    fields.traits = NO_PREFIX << (second & 3) | (W1 if second & 0x80 else W0)
    if escape == 0x62:
        third, number = u8(code), first & 15
        fields.traits |= EVEX
        fields.vector_size = 16 << min(third >> 5 & 3, 2)
        fields.masked, fields.broadcast = third & 7, third & 0x10
        valid = valid and second & 4
    else:
        fields.traits |= VEX
        fields.vector_size = 32 if second & 4 else 16
    return number if valid and (number >= 8) == (escape == 0x8F) else MAP_COUNT


cdef inline void read_modrm(Fields *fields, Reader *code) noexcept:
    cdef uint8_t modrm = u8(code), mod = modrm >> 6, base = modrm & 7, sib
    cdef int displacement_size = 4 if mod == 2 else mod
    fields.reg |= modrm >> 3 & 7
    if mod == 3 or fields.form.addressed.place == b"R":
        fields.base |= base
        return
    fields.in_memory = True
    if fields.has_67 and fields.word == 4:  # 16-bit addressing, of which we need only the length
        displacement_size = 2 if mod == 0 and base == 6 else mod
    else:
        if base == SP:
            sib = u8(code)
            fields.scale, base = 1 << (sib >> 6), sib & 7
            fields.index |= sib >> 3 & 7
        if not fields.scale or fields.index == SP:
            fields.index = ABSENT
        fields.base |= base
        if mod == 0 and base == BP:
            fields.base, displacement_size = ABSENT, 4
            fields.relative = fields.word == 8 and not fields.scale
    if displacement_size:
        fields.displacement = signed_of(code, displacement_size)
    if displacement_size == 1 and fields.traits & EVEX:  # right for every store that we list
        fields.displacement *= size_of(fields, fields.form.addressed)


cdef inline int64_t read_immediate(Reader *code, int size) noexcept:
    cdef uint16_t first
    if size in (3, 6):  # two in a row, for `enter` and far pointers
        first = signed_of(code, 2)
        return first | <uint64_t>signed_of(code, size - 2) << 16
    return signed_of(code, size)


cdef inline bint parse(Fields *fields, Reader *code) except -1:
    cdef int number = 0
    read_prefixes(fields, code)
    if fields.opcode == 0x0F:
        number, fields.opcode = 1, u8(code)
        if fields.opcode in (0x38, 0x3A):
            number = 2 if fields.opcode == 0x38 else 3
            fields.opcode = u8(code)
    elif is_vector_prefix(fields, peek(code[0])):
        number = read_vector_prefix(fields, code)
        fields.opcode = u8(code)
    fields.traits |= MODE_64 if fields.word == 8 else MODE_32
    OPCODE_MAPS.find(fields, number, peek(code[0]))
    cdef const Form *form = fields.form
    if form == NULL:
        return False
    # Intel ignores this prefix here, and GNU ld leaves it on a call of a local __tls_get_addr.
    if fields.word == 8 and form.action in (NEAR_CALL, NEAR_JUMP, BRANCH):
        fields.has_66 = False
    if form.addressed.place == b"O":
        fields.in_memory, fields.base, fields.index = True, ABSENT, ABSENT
        fields.displacement = signed_of(code, fields.word >> fields.has_67)
    elif form.addressed.place:
        read_modrm(fields, code)
    if form.immediate.place:
        fields.immediate = read_immediate(code, size_of(fields, form.immediate))
    return not code.failed and (fields.in_memory or not fields.locked)


# From Fields to effects.

cdef inline Term low_bytes(Effects effects, Term value, int size) except NULL:
    if size >= effects.word or value.operation == UNKNOWN:
        return value
    return effects.combine(AND, value, effects.constant((1ULL << 8 * size) - 1))


cdef inline Term register(Effects effects, const Fields *fields, int number) except NULL:
    return effects.register(fields.slots[number], 0)


cdef Term effective_address(Effects effects, const Fields *fields) except NULL:
    cdef Term address, index
    if fields.has_67 and fields.word == 4:
        return effects.unknown
    if fields.base == ABSENT:
        address = effects.constant(fields.displacement + (fields.resume if fields.relative else 0))
    else:
        address = effects.register(fields.slots[fields.base], fields.displacement)
    if fields.index != ABSENT:
        index = register(effects, fields, fields.index)
        if fields.scale > 1:
            index = effects.combine(MULTIPLY, index, effects.constant(fields.scale))
        address = effects.combine(ADD, address, index)
    return low_bytes(effects, address, 4) if fields.has_67 else address


cdef inline Term memory_address(Effects effects, const Fields *fields) except NULL:
    return effects.unknown if fields.in_thread_segment else effective_address(effects, fields)


cdef inline bint is_memory(const Fields *fields, Operand operand) noexcept:
    return fields.in_memory and operand.place == fields.form.addressed.place


cdef inline int number_of(const Fields *fields, Operand operand) noexcept:
    """Of the general register, for an operand that is not memory; ABSENT if it is none."""
    if operand.place in b"ER":
        return fields.base
    if operand.place == b"G":
        return fields.reg
    if operand.place == b"Z":
        return fields.base | fields.opcode & 7
    if operand.place == b"A":
        return AX
    return fields.vvvv if operand.place == b"B" else ABSENT


cdef inline bint is_high_byte(const Fields *fields, int number, int size) noexcept:
    """ah, ch, dh and bh have the numbers of sp, bp, si and di."""
    return size == 1 and number >= SP and not fields.has_rex


cdef Term read(Effects effects, const Fields *fields, Operand operand) except NULL:
    """A part of a register is read as the whole: `write` cuts the result to size."""
    if operand.place == b"I":
        return effects.constant(fields.immediate)
    cdef int size = size_of(fields, operand), number = number_of(fields, operand)
    if is_memory(fields, operand):
        if size != effects.word and fields.base != ABSENT:  # neither followed nor a literal
            return effects.unknown
        return effects.load(memory_address(effects, fields), 2 if fields.broadcast else size)
    if number == ABSENT or is_high_byte(fields, number, size):
        return effects.unknown
    return register(effects, fields, number)


cdef int write(Effects effects, const Fields *fields, Operand operand, Term value) except -1:
    cdef int size = size_of(fields, operand), number = number_of(fields, operand)
    if is_memory(fields, operand):
        return 0 if fields.masked else effects.store(memory_address(effects, fields), value, size)
    if operand.place == b"Y" and not fields.has_67:
        return effects.store(register(effects, fields, DI), value, size)
    if number == ABSENT:
        return 0
    if is_high_byte(fields, number, size):
        number -= SP
    # A write of 32 bits clears the rest of the register, and a narrower one leaves it.
    value = low_bytes(effects, value, size) if size >= 4 else effects.unknown
    return effects.write(fields.slots[number], value)


cdef inline int move(Effects effects, const Fields *fields) except -1:
    cdef Operand destination = fields.form.destination, source = fields.form.source
    cdef Term value
    if fields.opcode == 0xB0 and fields.base == AX:  # mov $60,%al: musl's way to a system call
        value = effects.combine(AND, register(effects, fields, AX), effects.constant(~0xFFULL))
        return effects.write(fields.slots[AX], effects.plus(value, <uint8_t>fields.immediate))
    value = read(effects, fields, source)
    if source.place == b"E" and not source.sized_by:  # movzx
        value = low_bytes(effects, value, source.number)
    return write(effects, fields, destination, value)


cdef Term sign_extended(Effects effects, const Fields *fields, Operand source) except NULL:
    cdef int size = size_of(fields, source)
    cdef Term value = low_bytes(effects, read(effects, fields, source), size)
    cdef int64_t sign = 1LL << 8 * size - 1
    return effects.plus(effects.combine(XOR, value, effects.constant(sign)), -sign)


cdef int exchange(Effects effects, const Fields *fields) except -1:
    cdef Operand one = fields.form.destination, other = fields.form.second_destination
    if fields.opcode == 0x90 and fields.base == AX:
        effects.decoded.idle = True
        return 0
    write(effects, fields, one, read(effects, fields, other))
    return write(effects, fields, other, read(effects, fields, one))


cdef enum:  # the eight of `arithmetic`, by three bits of the opcode or by ModRM's reg
    DO_ADD, DO_OR, DO_ADC, DO_SBB, DO_AND, DO_SUB, DO_XOR, DO_CMP

cdef Operation[8] ARITHMETIC_OPERATIONS = [ADD, OR, UNKNOWN, UNKNOWN, AND, SUBTRACT, XOR, UNKNOWN]


cdef inline int arithmetic(Effects effects, const Fields *fields) except -1:
    cdef Operand destination = fields.form.destination, source = fields.form.source
    cdef int which = (fields.opcode >> 3 if fields.opcode < 0x80 else fields.reg) & 7
    cdef Operation operation = ARITHMETIC_OPERATIONS[which]
    cdef Term left = read(effects, fields, destination), right = read(effects, fields, source)
    if (
        which in (DO_SUB, DO_CMP)
        and left.operation == right.operation == REGISTER
        and effects.sp in (left.slot, right.slot)
        and size_of(fields, destination) == effects.word
    ):
        effects.decoded.compares_sp = right.slot if left.slot == effects.sp else left.slot
    if which == DO_CMP:
        return 0
    if operation == UNKNOWN:
        return write(effects, fields, destination, effects.unknown)
    # `lock orl $0,(%rsp)` is a fence, and `orq $0,(%rsp)` probes the stack. What lies there stays.
    if fields.in_memory and source.place == b"I" and not fields.immediate and which != DO_AND:
        return 0
    return write(effects, fields, destination, effects.combine(operation, left, right))


cdef int shift(Effects effects, const Fields *fields) except -1:
    cdef Operand destination = fields.form.destination
    cdef int size = size_of(fields, destination), which = fields.reg & 7
    cdef int count = fields.immediate & (63 if size == 8 else 31) if fields.form.source.place else 1
    cdef Term value = read(effects, fields, destination)
    if fields.in_memory and not count:  # as `shlq $0,(%rsp)` hardens a return
        return 0
    if which == 4:
        value = effects.combine(SHIFT_LEFT, value, effects.constant(count))
    elif which == 5:
        value = low_bytes(effects, value, size)
        value = effects.combine(SHIFT_RIGHT, value, effects.constant(count))
    else:
        value = effects.unknown
    return write(effects, fields, destination, value)


cdef Term result_of(Effects effects, const Fields *fields) except NULL:
    """For the actions that do no more than compute their destination."""
    cdef const Form *form = fields.form
    if form.action == ADDRESS:
        return effective_address(effects, fields)
    if form.action == EXTEND:
        return sign_extended(effects, fields, form.source)
    cdef Term value = read(effects, fields, form.destination)
    if form.action == PRODUCT:
        if form.immediate.place:
            value = effects.constant(fields.immediate)
        return effects.combine(MULTIPLY, read(effects, fields, form.source), value)
    if form.action == NEGATE:
        return effects.combine(SUBTRACT, effects.constant(0), value)
    if form.action == COMPLEMENT:
        return effects.combine(XOR, value, effects.constant(~0ULL))
    return effects.plus(value, 1 if form.action == INCREMENT else -1)


cdef inline int stack_step(const Fields *fields) noexcept:
    return size_of(fields, Operand(0, b"s", 1))


cdef inline int push(Effects effects, const Fields *fields, Term value) except -1:
    cdef Term top = effects.register(effects.sp, -stack_step(fields))
    effects.write(effects.sp, top)
    return effects.store(top, value, stack_step(fields))


cdef inline Term pop(Effects effects, const Fields *fields, int from_slot, int extra) except NULL:
    effects.write(effects.sp, effects.register(from_slot, stack_step(fields) + extra))
    return effects.load(effects.register(from_slot, 0), stack_step(fields))


cdef int push_or_pop_all(Effects effects, const Fields *fields, bint pushes) except -1:
    cdef int step = stack_step(fields), number
    cdef Term place
    for number in range(8):
        place = effects.register(effects.sp, step * (-1 - number if pushes else 7 - number))
        if pushes:
            effects.store(place, register(effects, fields, number), step)
        else:
            effects.write(fields.slots[number], effects.load(place, step))
    return effects.write(effects.sp, effects.register(effects.sp, step * (-8 if pushes else 8)))


cdef int enter(Effects effects, const Fields *fields) except -1:
    cdef int step = stack_step(fields), levels = fields.immediate >> 16 & 31
    cdef Term frame = effects.register(effects.sp, -step)
    effects.store(frame, register(effects, fields, BP), step)
    effects.write(effects.sp, effects.plus(frame, -step * levels - <uint16_t>fields.immediate))
    return effects.write(fields.slots[BP], frame if step == effects.word else effects.unknown)


cdef inline int transfer(Effects effects, const Fields *fields) except -1:
    """A near jump or call."""
    cdef Decoded *decoded = effects.decoded
    cdef Action action = fields.form.action
    cdef bint is_direct = fields.form.immediate.place
    if action == NEAR_CALL:
        push(effects, fields, effects.constant(fields.resume))
    decoded.conditional = action in (BRANCH, LOOP)
    # `call 1f; 1: pop %ebx` only reads the pc. Whether a function starts there is not ours to know.
    if is_direct and not fields.immediate and action != NEAR_JUMP:
        return 0
    decoded.flow = CALL if action == NEAR_CALL else JUMP
    if is_direct:
        decoded.target = effects.constant(fields.resume + fields.immediate)
    else:
        decoded.target = read(effects, fields, fields.form.source)
    return 0


cdef inline int act(Effects effects, Fields *fields) except -1:
    cdef Decoded *decoded = effects.decoded
    cdef const Form *form = fields.form
    cdef Action action = form.action
    cdef int clobbers = form.clobbers, number
    if action in (MOVE, MOVE_IF):
        decoded.conditional = action == MOVE_IF
        if action == MOVE_IF and size_of(fields, form.destination) < effects.word:
            read(effects, fields, form.source)
            write(effects, fields, form.destination, effects.unknown)  # cut even if not moved
        else:
            move(effects, fields)
    elif action == ARITHMETIC:
        arithmetic(effects, fields)
    elif action in (ADDRESS, EXTEND, PRODUCT, NEGATE, COMPLEMENT, INCREMENT, DECREMENT):
        write(effects, fields, form.destination, result_of(effects, fields))
    elif action == SHIFT:
        shift(effects, fields)
    elif action == EXCHANGE:
        exchange(effects, fields)
    elif action == NOP:
        decoded.idle = True
    elif action == PUSH:
        push(effects, fields, read(effects, fields, form.source))
    elif action == POP:
        if fields.in_memory and fields.base == SP:  # as it is after the pop
            fields.displacement += stack_step(fields)
        write(effects, fields, form.destination, pop(effects, fields, effects.sp, 0))
    elif action in (PUSH_ALL, POP_ALL):
        push_or_pop_all(effects, fields, action == PUSH_ALL)
    elif action == ENTER:
        enter(effects, fields)
    elif action == LEAVE:
        effects.write(fields.slots[BP], pop(effects, fields, fields.slots[BP], 0))
    elif action in (NEAR_JUMP, NEAR_CALL, BRANCH, LOOP):
        transfer(effects, fields)
        if action == LOOP:
            clobbers |= 1 << CX
    elif action == NEAR_RETURN:
        decoded.flow = RETURN
        decoded.target = pop(effects, fields, effects.sp, <uint16_t>fields.immediate)
    elif action == FAR_RETURN:
        decoded.flow, clobbers = RETURN, 1 << SP
    elif action in (FAR_JUMP, FAR_CALL):
        decoded.flow = JUMP if action == FAR_JUMP else CALL
    elif action == SYSTEM_CALL or (action == INTERRUPT and <uint8_t>fields.immediate == 0x80):
        decoded.system_call, clobbers = True, clobbers | 1 << AX
    elif action in (INTERRUPT, TRAP, FILLER):
        decoded.flow, decoded.idle = STOP, action == FILLER
    else:
        if action == STRING and fields.traits & (PREFIX_F3 | PREFIX_F2):  # rep, perhaps 0 times
            decoded.conditional, clobbers = True, clobbers | 1 << CX
        if fields.in_memory and fields.base == ABSENT:
            read(effects, fields, form.source)  # which may be a literal
        write(effects, fields, form.destination, effects.unknown)
        write(effects, fields, form.second_destination, effects.unknown)
    if clobbers:
        for number in range(16):
            if clobbers >> number & 1:
                effects.write(fields.slots[number], effects.unknown)
    return 0


cdef int note_accesses(Effects effects, const Fields *fields) except -1:
    """`act` passes over the reads whose value it does not follow, and over masked stores."""
    cdef const Form *form = fields.form
    if form.action == STRING and not fields.has_67:
        if form.clobbers >> SI & 1 and not fields.in_thread_segment:
            effects.access(register(effects, fields, SI), False, 1)
        if fields.opcode in (0xA6, 0xA7, 0xAE, 0xAF):  # cmps and scas
            effects.access(register(effects, fields, DI), False, 1)
    elif fields.in_memory and form.action not in (ADDRESS, NOP):
        size = 1 if fields.masked or fields.broadcast else size_of(fields, form.addressed)
        effects.access(memory_address(effects, fields), is_memory(fields, form.destination), size)
    return 0


@cython.final
cdef class X86Decoder(InstructionDecoder):
    cdef int8_t slots[16]
    cdef int word
    cdef object arch

    def __cinit__(self, arch):
        self.arch, self.word = arch, arch.word
        for number, name in enumerate(REGISTERS):
            self.slots[number] = arch.slots.get(name if arch.word == 8 else "e" + name[1:], ABSENT)

    cdef bint decode(self, Effects effects, Reader code, uint64_t pointer) except -1:
        cdef Decoded *decoded = effects.decoded
        cdef Reader start = code
        if not signed_of(&start, 2) and not start.failed:  # `add %al,(%rax)` is a gap, not code
            decoded.size, decoded.flow, decoded.idle = 1, STOP, True
            return True
        cdef Fields fields
        memset(&fields, 0, sizeof(Fields))
        fields.word, fields.slots, fields.vector_size = self.word, self.slots, 16
        cdef uint64_t first = code.at
        code.size = min(code.size, first + LONGEST)
        if not parse(&fields, &code):
            return False
        decoded.size = code.at - first
        fields.resume = pointer + decoded.size
        if effects.accesses is not None:
            note_accesses(effects, &fields)
        act(effects, &fields)
        effects.finish(pointer)
        return True

    def frame_change(self, bytes code not None):
        """A call, a return, or an instruction that may change the stack or frame pointer.

        Only its size and flow are filled in, as this is asked of every sampled address.
        """
        cdef Effects effects = Effects(self.arch)
        cdef Decoded *decoded = effects.begin()
        if not self.decode(effects, reader(code, len(code), False), 0):
            return None
        if not (written_to(decoded, effects.sp) or written_to(decoded, self.slots[BP])):
            return None
        flow = CALL if code.startswith(b"\xe8") else decoded.flow  # even to the very next byte
        return python.Instruction(decoded.size, python.Flow(flow))
