"""Decodes MIPS32, MIPS64 (both before release 6) and MIPS16e for the shadow stack."""

from collections.abc import Sequence

from ..arches import Arch
from .instruction import Instruction

FCSR = 70  # its number in the gdb stub

_SPECIAL, _REGIMM, _J, _JAL, _BEQ, _COP1, _JALX = 0, 1, 2, 3, 4, 17, 29
_BRANCHES, _LIKELY_BRANCHES = range(4, 8), range(20, 24)
_JR, _JALR, _SYSCALL = 8, 9, 12  # functions of _SPECIAL
_RA = 31
_JALR_T9 = 0x0320F809
_MOVE_T7_RA = {0x03E07821, 0x03E07825, 0x03E0782D}  # as addu, or and daddu

_JAL16, _JUMP_REGISTER16, _EXTEND16 = 3, 29, 30


def decode(arch: Arch, code: bytes, mips16: bool) -> Instruction:
    if mips16:
        return _mips16(int.from_bytes(code[:2], arch.order))
    return _standard(int.from_bytes(code[:4], arch.order))


def enters_binder(arch: Arch, code: bytes) -> bool:
    """Whether the last of three instructions is the `jalr` of a lazy stub or of the PLT's header.

    The binder goes on to the callee with t7 as the return address, and never comes back.
    """
    *earlier, last = (int.from_bytes(code[at : at + 4], arch.order) for at in (0, 4, 8))
    return last == _JALR_T9 and not _MOVE_T7_RA.isdisjoint(earlier)


def likely_is_taken(arch: Arch, code: bytes, registers: Sequence[int], fcsr: int) -> bool:
    """Whether a branch-likely is taken, and so runs its slot. fcsr holds the FPU's conditions."""
    word = int.from_bytes(code[:4], arch.order)
    opcode, rs, rt = word >> 26, word >> 21 & 31, word >> 16 & 31
    negative = bool(registers[rs] >> 8 * arch.word - 1)
    if opcode == _COP1:
        condition = rt >> 2
        return fcsr >> (24 + condition if condition else 23) & 1 == rt & 1
    if opcode == _REGIMM:
        return negative != bool(rt & 1)
    # beql and blezl, each followed by its opposite.
    holds = negative or not registers[rs] if opcode & 2 else registers[rs] == registers[rt]
    return holds != bool(opcode & 1)


def _standard(word: int) -> Instruction:
    opcode, rs, rt, rd = word >> 26, word >> 21 & 31, word >> 16 & 31, word >> 11 & 31
    branch = Instruction(8, slot=4)
    if opcode == _SPECIAL and word & 63 in (_JR, _JALR):
        links = word & 63 == _JALR and rd == _RA
        return branch._replace(indirect=True, links=links, jumps_to_next=True)
    if opcode in (_J, _JAL, _JALX):
        return branch._replace(links=opcode != _J, jumps_to_next=True)
    if opcode == _REGIMM and not rt & 0b01100:  # bltz and bgez; bit 4 links, bit 1 is "likely"
        never_taken = rs == 0 and not rt & 1
        return branch._replace(links=bool(rt & 16), likely=bool(rt & 2), reads_pc=never_taken)
    if opcode in _BRANCHES or opcode in _LIKELY_BRANCHES:
        always = opcode == _BEQ and rs == rt
        return branch._replace(likely=opcode in _LIKELY_BRANCHES, jumps_to_next=always)
    if opcode == _COP1 and rs == 8:  # bc1f and bc1t
        return branch._replace(likely=bool(rt & 2))
    return Instruction(4, system_call=opcode == _SPECIAL and word & 63 == _SYSCALL)


def _mips16(first: int) -> Instruction:
    """Only jumps have a delay slot, and it holds an instruction of two bytes."""
    opcode = first >> 11
    if opcode == _JAL16:  # and jalx
        return Instruction(6, slot=4, links=True)
    if opcode == _JUMP_REGISTER16 and not first & 31:
        compact, links = bool(first & 0x80), bool(first & 0x40)
        size, slot = (2, 0) if compact else (4, 2)
        return Instruction(size, indirect=True, jumps_to_next=True, slot=slot, links=links)
    return Instruction(4 if opcode == _EXTEND16 else 2)
