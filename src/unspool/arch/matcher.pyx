"""Decodes any instruction set that has a table of patterns: finds the first that fits, and runs it.

patterns.py reads the table, and semantics.py turns a pattern's effect into the steps that run here.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from unspool.arch.effects cimport (
    ADD, JUMP, NEXT, REGISTER, STOP, SUBTRACT,
    Decoded, Effects, InstructionDecoder, Operation, Term, computed, written_to,
)
from unspool.native.arena cimport Arena
from unspool.native.reader cimport Reader, sign_extend, skip, u8, unsigned_of

cdef extern from *:
    int count_ones "__builtin_popcountll" (uint64_t) noexcept nogil
    int leading_zeros "__builtin_clzll" (uint64_t) noexcept nogil
    int trailing_zeros "__builtin_ctzll" (uint64_t) noexcept nogil


cpdef enum Opcode:  # matcher.pyi gives the operands of each
    BITS, SIGNED, EQUAL, LESS, DIVIDE, COUNT, BIT_LENGTH, BYTE, RESUME
    COPY, SKIP_UNLESS
    NOT_FOLLOWED, COMBINE, READ, READ_MEMORY
    WRITE, WRITE_MEMORY, LOAD_MULTIPLE, STORE_MULTIPLE, COMPARE
    CONDITIONAL, PREDICATE, IF_THEN, NO_CALL, TRAP, SYSTEM_CALL, IDLE, SIZE, DELAY_SLOT, ANNUL
    UNDEFINED

cdef enum:
    KEYS = 256
    ALWAYS = 14  # ARM's condition; 15 marks the instructions that have none


cdef struct Value:
    Term term  # NULL for a number that the instruction's bits and address decide
    uint64_t number


cdef struct Step:
    Opcode opcode
    Value *result
    Value *operands[4]


cdef struct Pattern:
    uint64_t mask, value
    int size, index
    Step *steps  # NULL until an instruction has fitted
    Step *end


cdef inline Term as_term(Effects effects, const Value *value) except NULL:
    return effects.constant(value.number) if value.term == NULL else value.term


cdef inline Term combined(Effects effects, int operation, Value *left, Value *right) except NULL:
    cdef int64_t addend
    if right.term == NULL and operation in (ADD, SUBTRACT):  # the commonest, and needs no constant
        addend = sign_extend(right.number, 8 * effects.word)
        return effects.plus(left.term, addend if operation == ADD else -<uint64_t>addend)
    return effects.combine(<Operation>operation, as_term(effects, left), as_term(effects, right))


@cython.final
cdef class Matcher(InstructionDecoder):
    cdef Arena _arena
    cdef list _patterns
    cdef object _translate
    cdef Pattern **_candidates[KEYS]  # by one byte of the instruction; each list ends with NULL
    cdef int _unit, _key_shift, _pc_slot, _pc_offset
    cdef bint _big_endian, _first_unit_low
    cdef uint64_t _code_mask, _pc
    cdef const Decoded *_branch  # whose delay slot is being decoded, or NULL

    def __init__(self, arch, table, list patterns not None, translate):
        cdef Pattern *pattern
        cdef int index, key
        self._arena, self._patterns, self._translate = Arena(), patterns, translate
        self._big_endian = arch.isa.code_order == "big"
        self._pc_slot, self._code_mask = arch.pc, arch.code_mask
        self._unit, self._first_unit_low = table.unit, table.first_unit_low
        self._key_shift = table.key + (0 if table.first_unit_low else 8 * table.unit)
        self._pc_offset = table.pc_offset
        cdef Pattern *every = <Pattern *>self._arena.zeroed(len(patterns) * sizeof(Pattern))
        for index, each in enumerate(patterns):
            pattern = &every[index]
            pattern.mask, pattern.value = each.mask, each.value
            pattern.size, pattern.index = each.size, index
        for key in range(KEYS):
            self._candidates[key] = self._allowing(key, every, len(patterns))

    cdef Pattern **_allowing(self, uint64_t key, Pattern *patterns, int count) except NULL:
        cdef Pattern **found = <Pattern **>self._arena.take((count + 1) * sizeof(Pattern *))
        cdef int n, length = 0, shift = self._key_shift
        for n in range(count):
            if key & patterns[n].mask >> shift == patterns[n].value >> shift & KEYS - 1:
                found[length] = &patterns[n]
                length += 1
        found[length] = NULL
        return found

    cdef int _prepare(self, Pattern *pattern) except -1:
        """Most programs use a small part of their instruction set, so this waits for a use."""
        cdef int n, place
        program = self._translate(self._patterns[pattern.index])
        cdef Value *cells = <Value *>self._arena.zeroed(len(program.cells) * sizeof(Value))
        cdef Step *steps = <Step *>self._arena.zeroed(len(program.steps) * sizeof(Step))
        for n, number in enumerate(program.cells):
            cells[n].number = number
        for n, step in enumerate(program.steps):
            steps[n].opcode, steps[n].result = step.opcode, &cells[<int>step.result]
            operands = step.operands + (0, 0, 0, 0)
            for place in range(4):
                steps[n].operands[place] = &cells[<int>operands[place]]
        pattern.steps, pattern.end = steps, steps + len(program.steps)
        return 0

    cdef bint decode(self, Effects effects, Reader code, uint64_t pointer) except -1:
        cdef Decoded *decoded = effects.decoded
        self._pc, self._branch = (pointer & self._code_mask) + self._pc_offset, NULL
        if not self._decode_one(effects, code, pointer):
            return False
        if not decoded.delay_slot:
            return True
        # The pc stays that of the branch, as MIPS16 has it for a literal that the slot loads.
        cdef int own_size = decoded.size - decoded.delay_slot
        cdef Decoded *slot = effects.begin()
        skip(&code, own_size, 1)
        self._branch = decoded
        if not self._decode_one(effects, code, pointer + own_size):
            return False
        effects.fold_into(decoded)
        return slot.size == decoded.delay_slot and slot.flow in (NEXT, STOP)

    cdef inline bint _decode_one(self, Effects effects, Reader code, uint64_t pointer) except -1:
        cdef Reader units = code
        units.big = self._big_endian
        cdef uint64_t high = unsigned_of(&units, self._unit)
        cdef uint64_t low = unsigned_of(&units, self._unit)
        if self._first_unit_low:
            high, low = low, high
        cdef uint64_t bits = high << 8 * self._unit | low
        cdef Pattern **candidate = self._candidates[bits >> self._key_shift & KEYS - 1]
        while candidate[0] != NULL and bits & candidate[0].mask != candidate[0].value:
            candidate += 1
        cdef Pattern *pattern = candidate[0]
        if pattern == NULL or <uint64_t>pattern.size > code.size - code.at:
            return False
        if pattern.steps == NULL:
            self._prepare(pattern)
        effects.decoded.size = pattern.size
        return self._run(pattern, effects, bits, &code, pointer)

    cdef bint _run(
        self, Pattern *pattern, Effects effects, uint64_t bits, Reader *code, uint64_t pointer
    ) except -1:
        cdef Decoded *decoded = effects.decoded
        cdef Step *step = pattern.steps
        cdef Value *result
        cdef Value *a
        cdef Value *b
        cdef Value *c
        cdef Opcode opcode
        cdef Reader rest
        cdef bint is_no_call = False
        while step < pattern.end:
            opcode, result = step.opcode, step.result
            a, b, c = step.operands[0], step.operands[1], step.operands[2]
            if opcode == BITS:
                result.number = (bits >> a.number & b.number) << c.number | step.operands[3].number
            elif opcode == SIGNED:
                result.number = sign_extend(a.number, b.number)
            elif opcode == EQUAL:
                result.number = a.number == b.number
            elif opcode == LESS:
                result.number = a.number < b.number
            elif opcode == DIVIDE:
                result.number = a.number // b.number if b.number else 0
            elif opcode == COUNT:
                result.number = count_ones(a.number)
            elif opcode == BIT_LENGTH:
                result.number = 64 - leading_zeros(a.number) if a.number else 0
            elif opcode == BYTE:
                rest = code[0]
                skip(&rest, a.number, 1)
                result.number = u8(&rest)
            elif opcode == RESUME:
                result.number = pointer + decoded.size
            elif opcode == COPY:
                result[0] = a[0]
            elif opcode == SKIP_UNLESS:
                step += 0 if a.number else b.number
            elif opcode == NOT_FOLLOWED:
                result.term = effects.unknown
            elif opcode == COMBINE:
                if b.term == NULL and c.term == NULL:
                    result[0] = Value(NULL, computed(a.number, b.number, c.number))
                else:
                    result.term = combined(effects, a.number, b, c)
            elif opcode == READ:
                result[0] = Value(NULL, 0)
                if a.number != b.number:
                    self._read(effects, a.number, result)
            elif opcode == READ_MEMORY:
                result.term = effects.load(as_term(effects, a), b.number)
            elif opcode == WRITE:
                if a.number != b.number:
                    self._write(effects, a.number, as_term(effects, c))
            elif opcode == WRITE_MEMORY:
                effects.store(as_term(effects, a), as_term(effects, c), b.number)
            elif opcode == LOAD_MULTIPLE or opcode == STORE_MULTIPLE:
                self._transfer(effects, opcode, as_term(effects, a), b.number, c.number)
            elif opcode == COMPARE:
                if a.term != NULL and b.term != NULL:
                    note_comparison(effects, a.term, b.term)
            elif opcode == CONDITIONAL:
                decoded.conditional = True
            elif opcode == PREDICATE:
                if a.number < ALWAYS:
                    decoded.predicate = a.number
            elif opcode == IF_THEN:
                decoded.predicates = a.number
            elif opcode == NO_CALL:
                is_no_call = True
            elif opcode == TRAP:
                decoded.flow = STOP
            elif opcode == SYSTEM_CALL:
                decoded.system_call = True
            elif opcode == IDLE:
                decoded.idle = True
            elif opcode == SIZE:
                decoded.size = a.number
            elif opcode == DELAY_SLOT:
                decoded.delay_slot = self._unit
                decoded.size += self._unit
            elif opcode == ANNUL:
                decoded.annuls = True
            else:
                return False
            step += 1
        effects.finish(pointer)
        if is_no_call:
            decoded.flow = JUMP
        return True

    cdef inline int _read(self, Effects effects, int slot, Value *result) except -1:
        if slot == self._pc_slot:
            result[0] = Value(NULL, self._pc)
        elif self._branch != NULL and written_to(self._branch, slot) != NULL:  # its link register
            result.term = written_to(self._branch, slot)
        else:
            result.term = effects.register(slot, 0)
        return 0

    cdef inline int _write(self, Effects effects, int slot, Term value) except -1:
        if slot != self._pc_slot:
            return effects.write(slot, value)
        effects.decoded.flow, effects.decoded.target = JUMP, value
        return 0

    cdef int _transfer(
        self, Effects effects, Opcode opcode, Term address, uint64_t registers, int size
    ) except -1:
        cdef Value value
        cdef int slot
        while registers:
            slot = trailing_zeros(registers)
            if opcode == LOAD_MULTIPLE:
                self._write(effects, slot, effects.load(address, size))
            else:
                self._read(effects, slot, &value)
                effects.store(address, as_term(effects, &value), size)
            address, registers = effects.plus(address, size), registers & registers - 1
        return 0


cdef inline void note_comparison(Effects effects, Term left, Term right) noexcept:
    if left.operation == right.operation == REGISTER:
        if left.slot == effects.sp:
            effects.decoded.compares_sp = right.slot
        elif right.slot == effects.sp:
            effects.decoded.compares_sp = left.slot


@cython.final
cdef class Interworking(InstructionDecoder):
    """Two instruction sets, between which bit 0 of a code pointer chooses.

    Each decoder is made when it is first needed: to explain a fault takes one instruction.
    """

    cdef InstructionDecoder _even, _odd
    cdef object _make_even, _make_odd

    def __init__(self, even, odd):
        self._make_even, self._make_odd = even, odd

    cdef bint decode(self, Effects effects, Reader code, uint64_t pointer) except -1:
        if pointer & 1:
            if self._odd is None:
                self._odd = self._make_odd()
            return self._odd.decode(effects, code, pointer)
        if self._even is None:
            self._even = self._make_even()
        return self._even.decode(effects, code, pointer)
