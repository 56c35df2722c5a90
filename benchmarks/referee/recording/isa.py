"""Decodes one instruction, as far as the shadow stack needs."""

from ..arches import Arch
from . import mips
from .instruction import Instruction

_X86_PREFIXES = bytes.fromhex("262e363e64656667f2f3")
# A retpoline's inner call would return to this, "pause; lfence", but its return address is
# replaced by the target of an indirect jump. So it is a jump, and no frame.
_SPECULATION_TRAP = bytes.fromhex("f3900faee8")
_JUMPS_TO_NEXT = {  # as they lie in memory on a little-endian machine
    "x86": (b"\xeb\x00", b"\xe9\x00\x00\x00\x00"),
    "arm": (b"\xff\xff\xff\xea", b"\x00\xf0\x00\xb8", b"\xff\xe7"),
    "aarch64": (b"\x01\x00\x00\x14",),
    "ppc": (b"\x04\x00\x00\x48",),
    "riscv": (b"\x6f\x00\x40\x00", b"\x09\xa0"),
}


def decode(arch: Arch, code: bytes, compressed: bool) -> Instruction:
    """compressed means that the processor is in Thumb or MIPS16 mode."""
    if arch.family == "mips":
        return mips.decode(arch, code, compressed)
    little = code if arch.order == "little" else code[3::-1]
    jumps_to_next = little.startswith(_JUMPS_TO_NEXT[arch.family])
    return _decode(arch, code, compressed)._replace(jumps_to_next=jumps_to_next)


def _decode(arch: Arch, code: bytes, thumb: bool) -> Instruction:
    if arch.family == "x86":
        return _x86(code, arch.word == 8)
    word = int.from_bytes(code[:4], arch.order)
    if arch.family == "arm":
        if thumb:
            return _thumb(word & 0xFFFF, word >> 16)
        return Instruction(4, word >> 24 & 15 == 15 and word >> 28 != 15, word >> 25 & 7 != 5)
    if arch.family == "aarch64":
        return Instruction(4, word & 0xFFE0001F == 0xD4000001, word >> 25 == 0x6B)
    if arch.family == "ppc":
        return Instruction(
            4,
            system_call=word >> 26 == 17,
            indirect=word >> 26 == 19,
            reads_pc=word & 0xFFFF0003 == 0x429F0001,  # bcl 20,31,...
            reserves=word >> 26 == 31 and word >> 1 & 1023 in (20, 52, 84, 116),
        )
    if word & 3 != 3:
        return Instruction(2, indirect=word & 0xE07F == 0x8002)
    return Instruction(4, word == 0x73, word & 0x7F == 0x67)


def _x86(code: bytes, wide: bool) -> Instruction:
    if code[:2] in (b"\x0f\x05", b"\xcd\x80"):
        return Instruction(2, system_call=True)
    length = len(code)
    code = code.lstrip(_X86_PREFIXES + (bytes(range(0x40, 0x50)) if wide else b""))
    prefixes = length - len(code)
    if code[0] >> 4 == 7 or code[0] in (0xE0, 0xE1, 0xE2, 0xE3, 0xEB):
        return Instruction(prefixes + 2)
    if code[0] == 0xE9 or (code[0] == 0xE8 and code[5:].startswith(_SPECULATION_TRAP)):
        return Instruction(prefixes + 5)
    if code[0] == 0x0F and code[1] >> 4 == 8:
        return Instruction(prefixes + 6)
    group = code[1] >> 3 & 7 if code[0] == 0xFF else None
    return Instruction(
        0,
        indirect=code[0] in (0xC2, 0xC3) or group == 4,
        pushes_return=code[0] == 0xE8 or group == 2,
    )


def _thumb(first: int, second: int) -> Instruction:
    if first < 0xE800:
        return Instruction(2, first >> 8 == 0xDF, first >> 8 in (0x46, 0x47, 0xBD))
    return Instruction(4, indirect=not (first >> 11 == 0x1E and second >> 15))


def reservation_exits(arch: Arch, pc: int, code: bytes) -> set[int]:
    """Where a PowerPC reserve/store-conditional sequence that starts at pc can end."""
    branches = set()
    for at in range(0, len(code), 4):
        word = int.from_bytes(code[at : at + 4], arch.order)
        if word >> 26 == 16:
            branches.add(pc + at + ((word & 0xFFFC) ^ 0x8000) - 0x8000)
        if word >> 26 == 31 and word >> 1 & 1023 in (150, 214, 694, 726):
            return {to for to in branches if not pc <= to <= pc + at} | {pc + at + 4}
    raise ValueError(f"no store-conditional after {pc:#x}")
