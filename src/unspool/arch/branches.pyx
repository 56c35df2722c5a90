"""Finds calls and far jumps by their bit patterns, for each instruction set.

The code is not decoded from a known start, so a few of them are spurious. A large library has
millions. Sources and targets are code pointers.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from unspool.native.address_map cimport AddressMap, Item
from unspool.native.arena cimport Arena
from unspool.native.byte_search cimport ByteSearch, byte_search, find_next
from unspool.native.reader cimport Reader, reader, seek, sign_extend, take, unsigned_of

from unspool.arch.model import Call

cdef enum:
    LONGEST_CALL = 5  # bytes

cdef object INDIRECT = Call(), new_tuple = tuple.__new__


cdef inline object direct_call(target):
    """As `Call(target)`, whose constructor is in Python."""
    return new_tuple(Call, (target, None))


cdef inline uint32_t bits_at(Reader code, uint64_t offset, int size) noexcept:
    """0 if they are not all there, which is no branch in any instruction set."""
    seek(&code, offset)
    return unsigned_of(&code, size)


cdef inline Reader reader_of(arch, bytes code):
    return reader(code, len(code), arch.isa.code_order == "big")


cdef class BranchSearch:
    """One search of a file, whose code comes in chunks: each an address and the bytes there."""

    cdef object _arch
    cdef bint _wants_calls  # or else far jumps
    cdef readonly AddressMap prologues  # that `called` has met, of a kind that only an entry has

    def __cinit__(self, arch):
        self._arch, self.prologues = arch, AddressMap()

    cdef int _scan(self, Reader code, uint64_t start, AddressMap found) except -1:
        """Adds the target of each branch, with its source as the value."""
        raise NotImplementedError

    cdef AddressMap _function_starts(self, AddressMap targets):
        """From the targets of all calls. Both are sorted."""
        return targets

    def sources(self, chunks, bint calls):
        cdef AddressMap found = AddressMap()
        self._wants_calls = calls
        for start, code in chunks:
            self._scan(reader_of(self._arch, code), start, found)
        found.sort()
        return found

    def called(self, chunks, uint64_t low, uint64_t high, follows_its_call):
        cdef AddressMap calls = AddressMap(), targets = AddressMap()
        cdef Item call
        # Most calls go to a few functions. Remembering the latest spares sorting all the repeats.
        cdef int bits = 16 if high - low > 1 << 22 else 11
        cdef Arena arena = Arena()
        cdef uint64_t *recent = <uint64_t *>arena.zeroed(sizeof(uint64_t) << bits)
        cdef uint64_t *seen
        self._wants_calls = True
        for start, code in chunks:
            calls.count = 0
            self._scan(reader_of(self._arch, code), start, calls)
            for call in calls.items[: calls.count]:
                seen = &recent[call.address * 0x9E3779B97F4A7C15ULL >> 64 - bits]
                if seen[0] == ~call.address or not low <= call.address < high:
                    continue
                if 0 < call.address - call.value <= LONGEST_CALL:
                    if not follows_its_call(call.address):
                        continue
                seen[0] = ~call.address
                targets.add(call.address, 0)
        return distinct(self._function_starts(distinct(targets)))


cdef AddressMap distinct(AddressMap addresses):
    """Sorts them, and drops the repeats."""
    cdef Py_ssize_t n, kept = 0
    addresses.sort()
    for n in range(addresses.count):
        if not kept or addresses.items[n].address != addresses.items[kept - 1].address:
            addresses.items[kept] = addresses.items[n]
            kept += 1
    addresses.count = kept
    return addresses


# x86

cdef enum:
    X86_REACH = 1 << 27  # bytes; what seems to branch farther is part of another instruction


@cython.final
cdef class X86Search(BranchSearch):
    cdef int _scan(self, Reader code, uint64_t start, AddressMap found) except -1:
        cdef ByteSearch search = byte_search(code, 0, 1, 0xFF, 0xE8 if self._wants_calls else 0xE9)
        while find_next(&search):  # call, or jmp
            self._add(code, start, search.at, search.at + 5, found)
        if not self._wants_calls:
            search = byte_search(code, 0, 1, 0xFF, 0x0F)
            while find_next(&search):
                if bits_at(code, search.at + 1, 1) >> 4 == 8:  # jcc
                    self._add(code, start, search.at, search.at + 6, found)
        return 0

    cdef inline int _add(
        self, Reader code, uint64_t start, uint64_t at, uint64_t end, AddressMap found
    ) except -1:
        cdef int64_t distance = <int32_t>bits_at(code, end - 4, 4)
        if end <= code.size and (distance or self._wants_calls):
            if -X86_REACH <= distance < X86_REACH:
                found.add(start + end + distance, start + at)
        return 0


cdef int x86_size_with_operand(uint8_t modrm, uint8_t sib) noexcept:
    cdef int mode = modrm >> 6, base = modrm & 7
    if mode == 3:
        return 2
    cdef bint has_sib = base == 4
    cdef bint is_absolute = mode == 0 and (sib & 7 if has_sib else base) == 5
    return 2 + has_sib + (4 if is_absolute or mode == 2 else mode)


def x86_calls_before(arch, bytes before not None, pointer):
    cdef Reader code = reader_of(arch, before)
    cdef int32_t displacement = bits_at(code, 4, 4)
    cdef uint8_t modrm
    cdef int size
    calls = []
    if bits_at(code, 3, 1) == 0xE8:
        calls.append(direct_call(pointer + displacement & arch.address_mask))
    if bits_at(code, 2, 2) == 0x15FF:  # call *slot(%rip), or on i386 *slot
        slot = displacement + (pointer if arch.word == 8 else 0)
        calls.append(Call(None, slot & arch.address_mask))
    for size in range(2, 8):
        modrm = bits_at(code, 9 - size, 1)
        if bits_at(code, 8 - size, 1) == 0xFF and modrm >> 3 & 7 == 2:
            if x86_size_with_operand(modrm, bits_at(code, 10 - size, 1)) == size:
                calls.append(INDIRECT)
    return iter(calls)


# ARM and Thumb

cdef enum:
    MOV_LR_PC = 0x01A0E00F

cdef double ARM_ODDS[256]  # how much likelier a top byte is in ARM than in Thumb, as a logarithm
for top in range(256):
    if 0xE0 <= top <= 0xE5:
        ARM_ODDS[top] = 2.5
    elif 0xE8 <= top <= 0xEB or top & 0x0E == 0x0A:
        ARM_ODDS[top] = 1
    else:
        ARM_ODDS[top] = 0 if 0xEC <= top <= 0xF5 else -1.5


cdef inline double odds_between(Reader code, uint64_t first, uint64_t end) noexcept:
    cdef uint64_t n, count = (min(end, code.size) - first) // 4
    cdef double odds = 0, weight = 1
    seek(&code, first)
    cdef const uint8_t *words = take(&code, 4 * count)
    for n in range(count if words else 0):
        odds += weight * ARM_ODDS[words[4 * n + 3]]
        weight *= 0.8
    return odds


def odds_of_arm(bytes code not None):
    return odds_between(reader(code, len(code), False), 0, len(code))


cdef inline bint is_thumb_call(uint32_t first, uint32_t second) noexcept:
    """`bl`, or a `blx` to a whole word."""
    return first >> 11 == 0x1E and second >> 14 == 3 and second & 0x1001 != 1


cdef inline uint64_t thumb_target(uint32_t first, uint32_t second, uint64_t address) noexcept:
    """Of `bl`, `blx` or `b.w`."""
    cdef uint32_t sign = first >> 10 & 1
    cdef uint32_t high = (second >> 13 & 1 == sign) << 1 | (second >> 11 & 1 == sign)
    cdef int64_t offset = sign_extend(
        sign << 24 | high << 22 | (first & 0x3FF) << 12 | (second & 0x7FF) << 1, 25
    )
    return address + 4 + offset | 1 if second & 0x1000 else (address + 4 & ~3ULL) + offset


cdef inline bint is_arm_blx(uint32_t word) noexcept:
    return word >> 25 == 0x7D


cdef inline uint64_t arm_target(uint32_t word, uint64_t address) noexcept:
    """Of `b`, `bl` or `blx`."""
    cdef uint64_t target = address + 8 + 4 * sign_extend(word, 24)
    return target + (word >> 23 & 2) | 1 if is_arm_blx(word) else target


@cython.final
cdef class ArmSearch(BranchSearch):
    """Nothing says which of the two modes a stretch of code is in, so it is read in both."""

    cdef int _scan(self, Reader code, uint64_t start, AddressMap found) except -1:
        self._scan_thumb(code, start, found)
        return self._scan_arm(code, start, found)

    cdef int _scan_thumb(self, Reader code, uint64_t start, AddressMap found) except -1:
        cdef ByteSearch search = byte_search(code, 1, 2, 0xF8, 0xF0)
        cdef uint32_t first, second
        cdef uint64_t at
        while find_next(&search):
            at = search.at - 1
            first, second = bits_at(code, at, 2), bits_at(code, at + 2, 2)
            if is_thumb_call(first, second) if self._wants_calls else second & 0xD000 == 0x9000:
                found.add(thumb_target(first, second, start + at), start + at | 1)
        return 0

    cdef int _scan_arm(self, Reader code, uint64_t start, AddressMap found) except -1:
        """Many words of Thumb read as a branch, so those around one must look like ARM too."""
        cdef ByteSearch search = byte_search(code, 3, 4, 0xEE if self._wants_calls else 0xFF, 0xEA)
        cdef uint32_t word
        cdef uint64_t at
        cdef bint is_call
        while find_next(&search):
            at = search.at - 3
            word = bits_at(code, at, 4)
            is_call = word >> 24 != 0xEA
            if is_call == self._wants_calls and odds_between(code, max(at, 12) - 12, at + 16) > 1.5:
                found.add(arm_target(word, start + at), start + at)
        return 0

    cdef AddressMap _function_starts(self, AddressMap targets):
        """One address cannot hold both modes, and a call to ARM is the more often spurious."""
        cdef Py_ssize_t n
        for n in range(1, targets.count):
            if targets.items[n].address == targets.items[n - 1].address | 1:
                targets.items[n - 1] = targets.items[n]
        return targets


def arm_calls_before(arch, bytes before not None, uint64_t pointer):
    cdef Reader code = reader_of(arch, before)
    cdef uint32_t word = bits_at(code, 4, 4), first = word & 0xFFFF, second = word >> 16
    calls = []
    if pointer & 1:
        if is_thumb_call(first, second):
            calls.append(Call(thumb_target(first, second, pointer - 5)))
        if second & 0xFF87 == 0x4780:  # blx with a register
            calls.append(INDIRECT)
    elif not pointer & 2:
        if is_arm_blx(word) or word >> 24 & 15 == 11:
            calls.append(Call(arm_target(word, pointer - 4)))
        elif word & 0x0FFFFFF0 == 0x012FFF30 or bits_at(code, 0, 4) & 0x0FFFFFFF == MOV_LR_PC:
            calls.append(INDIRECT)
    return iter(calls)


# AArch64

@cython.final
cdef class Aarch64Search(BranchSearch):
    cdef int _scan(self, Reader code, uint64_t start, AddressMap found) except -1:
        cdef ByteSearch search = byte_search(code, 3, 4, 0xFC, 0x94 if self._wants_calls else 0x14)
        cdef int64_t distance
        cdef uint64_t at
        while find_next(&search):
            at = search.at - 3
            distance = 4 * sign_extend(bits_at(code, at, 4), 26)
            if -(1 << 26) <= distance < 1 << 26:  # half its reach: a farther one is likelier data
                found.add(start + at + distance, start + at)
        return 0


def aarch64_calls_before(arch, bytes before not None, uint64_t pointer):
    cdef uint32_t word = 0 if pointer & 3 else bits_at(reader_of(arch, before), 4, 4)
    calls = []
    if word >> 26 == 0x25:
        calls.append(Call(pointer - 4 + 4 * sign_extend(word, 26)))
    elif word & 0xFEFFF000U == 0xD63F0000U:  # blr, and its forms that authenticate
        calls.append(INDIRECT)
    return iter(calls)


# PowerPC

cdef enum:
    GLOBAL_ENTRY = 8  # bytes


cdef inline bint sets_toc(Reader code, uint64_t at) noexcept:
    """An ELFv2 function begins by setting r2, which its callers in the same file skip.

        f:  addis r2, r12, n        or lis r2, n
            addi  r2, r2, n
            mflr  r0                `bl f` comes here
    """
    cdef uint32_t high = bits_at(code, at, 4) >> 16, low = bits_at(code, at + 4, 4) >> 16
    return high in (0x3C4C, 0x3C40) and low == 0x3842


def powerpc_entry_prefix(arch, bytes before not None):
    return GLOBAL_ENTRY if sets_toc(reader_of(arch, before), 0) else 0


@cython.final
cdef class PowerpcSearch(BranchSearch):
    cdef AddressMap _global_entries

    def __cinit__(self, arch):
        self._global_entries = AddressMap()

    cdef int _scan(self, Reader code, uint64_t start, AddressMap found) except -1:
        cdef int top = 0 if code.big else 3
        cdef ByteSearch search = byte_search(code, top, 4, 0xFC, 0x48)
        cdef uint32_t word
        cdef uint64_t at
        while find_next(&search):
            at = search.at - top
            word = bits_at(code, at, 4)
            if word and word & 3 == <uint32_t>self._wants_calls:  # bl, or b
                found.add(start + at + sign_extend(word & ~3U, 26), start + at)
        search = byte_search(code, top, 4, 0xFF, 0x3C)
        while self._wants_calls and find_next(&search):
            if sets_toc(code, search.at - top):
                self._global_entries.add(start + search.at - top, 0)
        return 0

    cdef AddressMap _function_starts(self, AddressMap targets):
        cdef Py_ssize_t n
        self._global_entries.sort()
        for n in range(targets.count):
            if self._global_entries.last_at(targets.items[n].address - GLOBAL_ENTRY):
                targets.items[n].address -= GLOBAL_ENTRY
        return targets


def powerpc_calls_before(arch, bytes before not None, uint64_t pointer):
    cdef uint32_t word = bits_at(reader_of(arch, before), 4, 4), opcode = word >> 26
    cdef uint64_t base = 0 if word & 2 else pointer - 4
    calls = []
    if word & 1 and not pointer & 3:
        if opcode == 18:
            calls.append(Call(base + sign_extend(word & ~3U, 26) & arch.address_mask))
        elif opcode == 16 and word >> 16 != 0x429F:  # bcl 20,31 only reads the pc
            calls.append(Call(base + sign_extend(word & ~3U, 16) & arch.address_mask))
        elif opcode == 19 and word >> 1 & 1023 in (16, 528):  # blrl, bctrl
            calls.append(INDIRECT)
    return iter(calls)


# RISC-V

cdef enum:
    JAL = 0x6F
    JALR = 0x67
    AUIPC = 0x17


cdef inline uint32_t destination(uint32_t word) noexcept:
    return word >> 7 & 31


cdef inline bint links(uint32_t word) noexcept:
    """To ra; or to t0, for the routines that save registers."""
    return destination(word) in (1, 5)


cdef inline int64_t jal_offset(uint32_t word) noexcept:
    return sign_extend(
        word >> 11 & 0x100000 | word & 0xFF000 | word >> 9 & 0x800 | word >> 20 & 0x7FE, 21
    )


cdef inline bint is_compressed_jal(uint32_t half) noexcept:
    """In RV32. RV64 gives this encoding to c.addiw."""
    return half & 0xE003 == 0x2001


cdef inline int64_t compressed_jal_offset(uint32_t half) noexcept:
    return sign_extend(
        half >> 1 & 0xB40 | half >> 7 & 0x10 | half << 2 & 0x400 | half << 1 & 0x80
        | half >> 2 & 0xE | half << 3 & 0x20,
        12,
    )


cdef inline bint is_pair(uint32_t auipc, uint32_t jalr) noexcept:
    return auipc & 0x7F == AUIPC and jalr & 0xFF07F == destination(auipc) << 15 | JALR


cdef inline int64_t pair_offset(uint32_t auipc, uint32_t jalr) noexcept:
    return sign_extend(auipc & ~0xFFFU, 32) + sign_extend(jalr >> 20, 12)


@cython.final
cdef class RiscvSearch(BranchSearch):
    cdef inline bint _is_wanted(self, uint32_t word) noexcept:
        return links(word) if self._wants_calls else word and not destination(word)

    cdef int _scan(self, Reader code, uint64_t start, AddressMap found) except -1:
        cdef ByteSearch search = byte_search(code, 0, 2, 0x7F, JAL)
        cdef uint32_t word, following
        while find_next(&search):
            word = bits_at(code, search.at, 4)
            if self._is_wanted(word):
                found.add(start + search.at + jal_offset(word), start + search.at)
        search = byte_search(code, 0, 2, 0x7F, AUIPC)
        while find_next(&search):
            word, following = bits_at(code, search.at, 4), bits_at(code, search.at + 4, 4)
            if is_pair(word, following) and self._is_wanted(following):
                found.add(start + search.at + pair_offset(word, following), start + search.at + 4)
        if self._wants_calls and self._arch.word == 4:
            self._scan_compressed(code, start, found)
        return 0

    cdef int _scan_compressed(self, Reader code, uint64_t start, AddressMap found) except -1:
        """It steps over whole instructions, as too many halves of others look like a c.jal."""
        cdef uint64_t at = 0
        cdef uint32_t half
        while at < code.size:
            half = bits_at(code, at, 2)
            if is_compressed_jal(half):
                found.add(start + at + compressed_jal_offset(half), start + at)
            at += 4 if half & 3 == 3 else 2
        return 0


def riscv_calls_before(arch, bytes before not None, uint64_t pointer):
    cdef Reader code = reader_of(arch, before)
    cdef uint32_t auipc = bits_at(code, 0, 4), word = 0 if pointer & 1 else bits_at(code, 4, 4)
    cdef uint32_t half = word >> 16
    calls = []
    if links(word):
        if word & 0x7F == JAL:
            calls.append(Call(pointer - 4 + jal_offset(word)))
        elif is_pair(auipc, word):
            calls.append(Call(pointer - 8 + pair_offset(auipc, word)))
        elif word & 0x707F == JALR:
            calls.append(INDIRECT)
    if half & 0xF07F == 0x9002 and half != 0x9002:  # c.jalr, but not c.ebreak
        calls.append(INDIRECT)
    elif is_compressed_jal(half) and arch.word == 4:
        calls.append(Call(pointer - 2 + compressed_jal_offset(half)))
    return iter(calls)


# MIPS and MIPS16

cdef enum:
    MIPS_J = 2
    MIPS_JAL = 3
    MIPS_JALX = 29
    MIPS_B = 0x1000  # these two are the upper halves
    MIPS_BAL = 0x0411

# A bit for each major opcode that compiled o32 code does not have: those of MIPS64, of the second
# coprocessor, and addi. More than half of all MIPS16 instructions begin with one.
cdef uint64_t NOT_IN_O32 = sum([
    1 << opcode
    for opcode in (8, 18, 24, 25, 26, 27, 39, 44, 45, 50, 52, 54, 55, 58, 59, 60, 62, 63)
])


cdef inline bint is_jump_to_register(uint32_t word) noexcept:
    """`jr` or `jalr`."""
    return word & 0xFC1F03FEU == 8


cdef bint has_mips16(Reader code, uint64_t first, uint64_t end) noexcept:
    """Whether some word there is unlike 32-bit code, before a jump that may end such code."""
    cdef uint64_t at = first
    cdef uint32_t word
    while at < end:
        word = bits_at(code, at, 4)
        if NOT_IN_O32 >> (word >> 26) & 1:
            return True
        if is_jump_to_register(word):
            break
        at += 4
    return False


def is_mips16(arch, bytes code not None):
    return has_mips16(reader_of(arch, code), 0, len(code))


cdef inline uint64_t mips_target(uint32_t word, uint64_t address) noexcept:
    """Of `j`, `jal` or `jalx`."""
    return address + 4 & ~0x0FFFFFFFULL | (word & 0x3FFFFFF) << 2 | (word >> 26 == MIPS_JALX)


cdef inline uint64_t mips_branch_target(uint32_t word, uint64_t address) noexcept:
    return address + 4 + 4 * sign_extend(word, 16)


cdef inline uint64_t mips16_target(uint32_t first, uint32_t second, uint64_t address) noexcept:
    """Of `jal` or `jalx`."""
    cdef uint32_t index = (first & 0x1F) << 21 | (first & 0x3E0) << 11 | second
    return address + 4 & ~0x0FFFFFFFULL | index << 2 | (not first & 0x400)


cdef inline bint computes_gp(Reader code, uint64_t at) noexcept:
    """A position-independent o32 function begins by adding a constant to its own address.

        lui   gp, 2             in MIPS16:  li    v0, 2
        addiu gp, gp, -31708                addiu v1, pc, -31708
        addu  gp, gp, t9                    sll   v0, 16
    """
    return (
        bits_at(code, at, 4) >> 16 == 0x3C1C
        and bits_at(code, at + 4, 4) >> 16 == 0x279C
        and bits_at(code, at + 8, 4) == 0x0399E021
    )


cdef inline bint computes_gp_in_mips16(Reader code, uint64_t at) noexcept:
    return (
        bits_at(code, at + 2, 2) >> 5 == 0x6A00 >> 5
        and bits_at(code, at + 6, 2) >> 5 == 0x0B00 >> 5
        and bits_at(code, at + 8, 2) == 0xF400
        and bits_at(code, at + 10, 2) == 0x3240
    )


@cython.final
cdef class MipsSearch(BranchSearch):
    """Position-independent code calls by a register, so its functions are known by their start."""

    cdef bint _may_be_mips16

    def __cinit__(self, arch):
        self._may_be_mips16 = bool(arch.isa.thumb_flag)

    cdef int _scan(self, Reader code, uint64_t start, AddressMap found) except -1:
        self._scan_wide(code, start, found)
        if self._may_be_mips16 and self._wants_calls:
            self._scan_mips16(code, start, found)
        return 0

    cdef inline bint _is_among_mips16(self, Reader code, uint64_t at) noexcept:
        """Either instruction set has many words that read as a call of the other."""
        cdef uint64_t word = at & ~3ULL
        return self._may_be_mips16 and has_mips16(code, max(word, 12) - 12, word + 12)

    cdef int _scan_wide(self, Reader code, uint64_t start, AddressMap found) except -1:
        cdef uint64_t at, target
        cdef uint32_t word
        for at in range(0, code.size, 4):
            word = bits_at(code, at, 4)
            if word >> 26 in (MIPS_JAL, MIPS_JALX) if self._wants_calls else word >> 26 == MIPS_J:
                target = mips_target(word, start + at)
            elif word >> 16 == (MIPS_BAL if self._wants_calls else MIPS_B):
                target = mips_branch_target(word, start + at)
            else:
                if word >> 16 == 0x3C1C and computes_gp(code, at):
                    self.prologues.add(start + at, 0)
                continue
            # The source is the slot, so that a call to just past it is seen to be one.
            if not self._may_be_mips16 or not has_mips16(code, at, at + 8):
                found.add(target, start + at + 4 * self._wants_calls)
        return 0

    cdef int _scan_mips16(self, Reader code, uint64_t start, AddressMap found) except -1:
        cdef int top = 0 if code.big else 1
        cdef ByteSearch search = byte_search(code, top, 2, 0xF8, 0x18)  # jal
        cdef uint64_t at
        while find_next(&search):
            at = search.at - top
            if self._is_among_mips16(code, at):
                first, second = bits_at(code, at, 2), bits_at(code, at + 2, 2)
                found.add(mips16_target(first, second, start + at), start + at + 4 | 1)
        search = byte_search(code, top, 4, 0xF8, 0xF0)  # EXTEND
        while find_next(&search):
            if computes_gp_in_mips16(code, search.at - top):
                self.prologues.add(start + search.at - top | 1, 0)
        return 0

    cdef AddressMap _function_starts(self, AddressMap targets):
        """An address has one mode, and a call to 32-bit code is the more often spurious."""
        cdef Py_ssize_t n
        for n in range(1, targets.count):
            if targets.items[n].address == targets.items[n - 1].address | 1:
                targets.items[n - 1] = targets.items[n]
        return targets


def mips_calls_before(arch, bytes before not None, uint64_t pointer):
    cdef Reader code = reader_of(arch, before)
    cdef uint32_t word = bits_at(code, 0, 4), first = bits_at(code, 2, 2)
    calls = []
    if pointer & 1 and arch.isa.thumb_flag:
        if first >> 11 == 3:
            calls.append(Call(mips16_target(first, bits_at(code, 4, 2), pointer - 7)))
        if bits_at(code, 4, 2) & 0xF8FF == 0xE840 or bits_at(code, 6, 2) & 0xF8FF == 0xE8C0:
            calls.append(INDIRECT)  # jalr, or jalrc
    elif not pointer & 3:
        if word >> 26 in (MIPS_JAL, MIPS_JALX):
            calls.append(Call(mips_target(word, pointer - 8)))
        elif word >> 16 & 0xFC1C == 0x0410 and word >> 16 != 0x0410:  # bal and its kin, but not nal
            calls.append(Call(mips_branch_target(word, pointer - 8) & arch.address_mask))
        elif word & 0xFC1FFBFFU == 0xF809:  # jalr
            calls.append(INDIRECT)
    return iter(calls)
