"""Rules from ARM's exception tables (the EHABI, sections 6, 7 and 10). They hold at calls only."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from unspool.arch.model import signed
from unspool.binary.image import Binary
from unspool.frames import Method
from unspool.rule import CFA, Location, Rule

_CANNOT_UNWIND, _COMPACT = 1, 1 << 31
_SP, _LR, _PC = 13, 14, 15


class Exidx:
    def __init__(self, binary: Binary) -> None:
        self._binary, kind = binary, binary.arch.abi.exception_index
        segment = binary.elf.segment(kind) if kind else None
        self._address = segment.address if segment else 0
        data = binary.read(segment.address, segment.file_size) if segment else b""
        self._entries = list(binary.elf.rows("II", data))
        self.starts = [
            self._address + 8 * n + signed(function, 31) & ~1
            for n, (function, _) in enumerate(self._entries)
        ]

    def rule(self, address: int) -> Rule | None:
        index = bisect_right(self.starts, address) - 1
        opcodes = self._opcodes(index) if index >= 0 else None
        return None if opcodes is None else decode(opcodes)

    def landing_pads(self, address: int) -> tuple[int, int] | None:
        """The start of the function around an address, and where its language's data lies."""
        index = bisect_right(self.starts, address) - 1
        word = self._entries[index][1] if index >= 0 else _CANNOT_UNWIND
        if word == _CANNOT_UNWIND or word & _COMPACT:
            return None
        table = self._address + 8 * index + 4 + signed(word, 31)
        words = self._binary.arch.words(self._binary.read(table, 8))
        if len(words) < 2 or words[0] & _COMPACT:
            return None
        return self.starts[index], table + 8 + 4 * (words[1] >> 24)

    def _opcodes(self, index: int) -> bytes | None:
        word = self._entries[index][1]
        if word == _CANNOT_UNWIND:
            return None
        if word & _COMPACT:
            return word.to_bytes(4, "big")[1:]
        table = self._binary.read(self._address + 8 * index + 4 + signed(word, 31), 4 * 257)
        data = b"".join(word.to_bytes(4, "big") for (word,) in self._binary.elf.rows("I", table))
        if len(data) < 8:
            return data[1:] if data[:1] == b"\x80" else None
        if data[0] == 0x80:
            return data[1:4]
        if data[0] & 0x80:
            return data[2 : 4 + 4 * data[1]]
        return data[5 : 8 + 4 * data[4]]  # after the address of GCC's personality routine


class _Frame:
    """The virtual stack pointer, and what has been popped from it."""

    def __init__(self) -> None:
        self.base, self.offset = _SP, 0
        self.loaded: Location | None = None  # set once vsp itself comes from memory
        self.saved: dict[int, Location] = {}

    def pop(self, registers: Iterable[int]) -> None:
        for register in registers:
            self.saved[register] = Location(self.base, self.offset, load=True)
            self.offset += 4
        if _SP in self.saved:
            self.move_to(_SP)
            del self.saved[_SP]

    def move_to(self, register: int) -> None:
        if self.loaded:
            raise ValueError("vsp is loaded twice")
        self.loaded = self.saved.get(register)
        self.base, self.offset = CFA if self.loaded else register, 0

    def rule(self) -> Rule:
        cfa, saved = Location(self.base, self.offset), self.saved
        if self.loaded:
            cfa = self.loaded._replace(addend=self.offset)
            saved = {
                register: at._replace(offset=at.offset - self.offset) if at.base == CFA else at
                for register, at in saved.items()
            }
        return_address = saved.pop(_PC, None) or saved.pop(_LR, Location(_LR))
        return Rule(Method.EXIDX, cfa, return_address, tuple(saved.items()))


def _bits(mask: int, first: int) -> list[int]:
    return [first + n for n in range(12) if mask >> n & 1]


def _uleb(stream: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(stream)) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return (value | byte << shift) & 0xFFFFFFF


def decode(opcodes: bytes) -> Rule | None:
    """None for "refuse to unwind", a reserved opcode, or one that is cut short."""
    frame, stream = _Frame(), iter(opcodes)
    try:
        for op in stream:
            if op == 0xB0:
                break
            if not _apply(frame, op, stream):
                return None
    except (StopIteration, ValueError):
        return None
    return frame.rule()


def _apply(frame: _Frame, op: int, stream: Iterator[int]) -> bool:
    if op < 0x80:
        frame.offset += ((op & 0x3F) + 1) * (-4 if op & 0x40 else 4)
    elif op < 0x90:
        mask = (op & 15) << 8 | next(stream)
        frame.pop(_bits(mask, 4))
        return mask != 0
    elif op < 0xA0:
        frame.move_to(op & 15)
        return op & 15 not in (_SP, _PC)
    elif op < 0xB0:
        frame.pop([*range(4, 5 + (op & 7)), *([_LR] if op & 8 else [])])
    elif op == 0xB1:
        mask = next(stream)
        frame.pop(_bits(mask & 15, 0))
        return 0 < mask < 16
    elif op == 0xB2:
        frame.offset += 0x204 + 4 * _uleb(stream)
    elif op in (0xB3, 0xC6, 0xC8, 0xC9):  # a range of VFP or WMMX registers; FSTMFDX adds a word
        frame.offset += 8 * ((next(stream) & 15) + 1) + 4 * (op == 0xB3)
    elif op == 0xC7:
        frame.offset += 4 * (next(stream) & 15).bit_count()
    elif op & 0xF8 in (0xB8, 0xC0, 0xD0):
        frame.offset += 8 * ((op & 7) + 1) + 4 * (op & 0xF8 == 0xB8)
    else:
        return False
    return True
