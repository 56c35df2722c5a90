# cython: infer_types=True
"""Instructions by code pointer: of a binary, or of generated code in a process's memory."""

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from unspool.arch.effects cimport (
    CALL, CONSTANT, JUMP, LONGEST_INSTRUCTION, NEXT, Term, as_instruction, is_direct,
)
from unspool.native.pairs cimport resized
from unspool.native.reader cimport reader, seek, unsigned_of

from unspool.arch.instruction import direct
from unspool.arch.model import Call

cdef enum:
    BLOCK = 4096
    LONGEST_TABLE = 2048  # that is part of an instruction
    RANGE_CHECK = 32  # how far before a switch's jump its index can be compared
    BLOCKS_KEPT = 2048
    INSTRUCTIONS_KEPT = 100_000


cdef class Decoder:
    """`read` is given an address and a size. It may give fewer bytes, or none."""

    def __init__(self, arch, read):
        self.arch, self.code_mask, self._read, self._instructions = arch, arch.code_mask, read, {}

    cdef const Decoded *decode(self, Effects effects, uint64_t pointer) except? NULL:
        """NULL for what cannot be an instruction. The result lasts as long as `effects`."""
        cdef bytes code = self._read(pointer & self.code_mask, LONGEST_INSTRUCTION)
        if not code:
            return NULL
        code += bytes(LONGEST_INSTRUCTION)
        return self._decode_from(effects, reader(code, len(code), False), pointer)

    cdef Decoded *_decode_from(self, Effects effects, Reader code, uint64_t pointer) except? NULL:
        if pointer + LONGEST_TABLE < pointer:  # so that the next instruction has an address
            return NULL
        if self._instruction_set is None:
            self._instruction_set = self.arch.isa.decoder(self.arch)
        cdef Decoded *decoded = effects.begin()
        return decoded if self._instruction_set.decode(effects, code, pointer) else NULL

    cdef bint fixed_word(self, uint64_t address, uint64_t *word) except -1:
        """Whether the word at that address is known, and cannot change."""
        return False

    def at(self, pointer):
        cdef const Decoded *decoded
        if pointer not in self._instructions:
            if len(self._instructions) > INSTRUCTIONS_KEPT:
                self._instructions.clear()
            effects = Effects(self.arch)
            decoded = self.decode(effects, pointer) if 0 <= pointer < 1 << 64 else NULL
            self._instructions[pointer] = None if decoded == NULL else as_instruction(decoded)
        return self._instructions[pointer]


@cython.final
cdef class FileDecoder(Decoder):
    """It also finds what the bytes around an instruction tell: a switch's cases, for one."""

    def __init__(self, binary, starts):
        arch, loads = binary.arch, binary.elf.loads
        super().__init__(arch, binary.read)
        self._binary, self._starts, self._switch, self._blocks = binary, starts, arch.isa.switch, {}
        self._word, self._alignment, self._big = arch.word, arch.isa.alignment, arch.order == "big"
        self._segments = <Segment *>resized(self._segments, len(loads) * sizeof(Segment))
        for n, each in enumerate(loads):
            self._segments[n] = Segment(
                each.address, each.file_size, each.memory_size, each.executable, each.writable
            )
        self._segment_count = len(loads)
        if got := binary.got:
            self._constants_start, self._constants_end = got.constants.start, got.constants.stop
            if got.is_the_only_one:
                self.got = GotBounds(got.pointer, got.constants.start, got.global_slots.stop)

    def __dealloc__(self):
        free(self._segments)

    cdef bytes _block_at(self, const Segment *segment, uint64_t address, uint64_t *start):
        """Blocks overlap and are padded, so that whatever starts in one is whole in it."""
        start[0] = max(address - address % BLOCK, segment.address)
        if (block := self._blocks.get(start[0])) is None:
            if len(self._blocks) > BLOCKS_KEPT:
                self._blocks.clear()
            block = self._read(start[0], BLOCK + LONGEST_TABLE) + bytes(LONGEST_INSTRUCTION)
            self._blocks[start[0]] = block
        return block

    cdef Reader _code_at(self, uint64_t address) except *:
        """Empty if the address is not in code. It is good until the next call."""
        cdef const Segment *segment
        cdef int n = 0
        while not self._block_start <= address < self._block_end:
            if n == self._segment_count:
                return reader(NULL, 0, False)
            segment, n = self._segments + n, n + 1
            if segment.executable and address - segment.address < segment.file_size:
                self._block_end = 0
                self._block = self._block_at(segment, address, &self._block_start)
                self._block_end = self._block_start + min(
                    BLOCK - self._block_start % BLOCK, len(self._block) - LONGEST_INSTRUCTION
                )
        cdef uint64_t skipped = address - self._block_start
        return reader(<const uint8_t *>self._block + skipped, len(self._block) - skipped, False)

    cdef bint fixed_word(self, uint64_t address, uint64_t *word) except -1:
        cdef const Segment *segment
        cdef uint64_t start
        cdef Reader data
        cdef int n
        cdef bint is_fixed = self._constants_start <= address < self._constants_end
        for n in range(self._segment_count):
            segment = self._segments + n
            if address - segment.address < segment.memory_size:
                is_fixed |= not segment.writable
                if is_fixed:
                    block = self._block_at(segment, address, &start)
                    data = reader(block, len(block), self._big)
                    seek(&data, address - start)
                    word[0] = unsigned_of(&data, self._word)
                return is_fixed
        return False

    cdef const Decoded *decode(self, Effects effects, uint64_t pointer) except? NULL:
        cdef uint64_t address = pointer & self.code_mask
        cdef Reader code = self._code_at(address)
        if not code.size or address & self._alignment - 1:
            return NULL
        cdef Decoded *decoded = self._decode_from(effects, code, pointer)
        if decoded == NULL:
            return NULL
        if decoded.flow == NEXT and self._enters_next_function(decoded, pointer + decoded.size):
            decoded.flow, decoded.target = CALL, effects.constant(pointer + decoded.size)
        elif decoded.flow == JUMP and self._switch is not None and not is_direct(decoded):
            self._add_cases(effects, decoded, pointer)
        return decoded

    cdef bint _enters_next_function(self, const Decoded *decoded, uint64_t resume) except -1:
        """By its own bytes, a call to the very next instruction only reads the pc."""
        cdef Term linked
        if decoded.stores != NULL and not decoded.delay_slot:
            linked = decoded.stores.value
        elif decoded.writes != NULL:
            linked = decoded.writes.value
        else:
            return False
        if linked.operation != CONSTANT or <uint64_t>linked.addend != resume:
            return False
        return self._starts.call_before(resume) == Call(resume)

    cdef int _add_cases(self, Effects effects, Decoded *jump, uint64_t pointer) except -1:
        cdef uint64_t address = pointer & self.code_mask
        before = self._binary.read_before(address, RANGE_CHECK)
        table = self._switch(self.arch, as_instruction(jump), before, self.code(address), pointer)
        if table is None:
            return 0
        cases = dict.fromkeys([case & effects.mask for case in table.cases])
        cdef uint64_t *targets = <uint64_t *>effects.arena.take(len(cases) * sizeof(uint64_t))
        for n, case in enumerate(cases):
            targets[n] = case
        jump.cases, jump.case_count, jump.literals = targets, len(cases), NULL
        return effects.literal(table.address & effects.mask, table.size)

    def code(self, address, uint64_t size=LONGEST_TABLE):
        cdef Reader code = self._code_at(address & self.code_mask)
        return code.data[:min(size, code.size)] if code.size else b""

    def with_its_branch(self, pointer):
        """Where to read on from: a delay slot is followed by whatever its branch leads to."""
        for size in (2, 4) if self.arch.isa.delay_slots else ():
            if (branch := self.at(pointer - size)) and pointer in branch.stops(pointer - size)[1:]:
                return pointer - size
        return pointer

    def is_indirect(self, call):
        """Before ARMv5 such a call was one to a `bx`, as it still is in musl."""
        if (target := direct(call.target)) is None:
            return True
        first = self.at(target)
        return first is not None and first.flow == JUMP and direct(first.target) is None
