"""Tables from ARM's exception tables (the EHABI, sections 6, 7 and 10). They hold at calls only."""

import sys
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from unspool.arch.model import signed
from unspool.binary.image import Binary
from unspool.frames import Method
from unspool.memo import Memo
from unspool.rule import CFA, Location, Rule
from unspool.table.form import Certainty, Row, Table
from unspool.table.lookup import best_rule

_CANNOT_UNWIND, _COMPACT = 1, 1 << 31
_SP, _LR, _PC = 13, 14, 15


class _Starts:
    """Where the code of each entry starts. Only those that a search looks at are worked out."""

    def __init__(self, address: int, offsets: "array[int]") -> None:
        self._address, self._offsets = address, offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> int:
        return self._address + 8 * index + signed(self._offsets[index], 31) & ~1


class Exidx:
    def __init__(self, binary: Binary) -> None:
        self._binary, kind = binary, binary.arch.abi.exception_index
        segment = binary.elf.segment(kind) if kind else None
        self._address = segment.address if segment else 0
        data = binary.read(segment.address, segment.file_size) if segment else b""
        words = array("I", data[: len(data) & -8])
        if binary.elf.order != sys.byteorder:
            words.byteswap()
        self.starts, self._words = _Starts(self._address, words[::2]), words[1::2]
        self._tables, self._rows = Memo(self._table), Memo(_as_row)

    def table_at(self, address: int) -> Table | None:
        """The linker merges equal entries, so that one table can cover several functions."""
        index = bisect_right(self.starts, address) - 1
        table = self._tables[index] if index >= 0 else None
        return table if table and address < table.end else None

    def rule(self, address: int) -> Rule | None:
        return best_rule(self.table_at(address), address)

    def _table(self, index: int) -> Table | None:
        opcodes, start = self._opcodes(index), self.starts[index]
        if opcodes is None or not (row := self._rows[opcodes]):
            return None
        if index + 1 < len(self.starts):
            end = self.starts[index + 1]
        else:
            segment = self._binary.segment_at(start)
            end = segment.address + segment.memory_size if segment else start
        return Table(Method.EXIDX, start, end, [start], [row])

    def landing_pads(self, address: int) -> tuple[int, int] | None:
        """The start of the function around an address, and where its language's data lies."""
        index = bisect_right(self.starts, address) - 1
        word = self._words[index] if index >= 0 else _CANNOT_UNWIND
        if word == _CANNOT_UNWIND or word & _COMPACT:
            return None
        table = self._address + 8 * index + 4 + signed(word, 31)
        words = self._binary.arch.words(self._binary.read(table, 8))
        if len(words) < 2 or words[0] & _COMPACT:
            return None
        return self.starts[index], table + 8 + 4 * (words[1] >> 24)

    def _opcodes(self, index: int) -> bytes | None:
        word = self._words[index]
        if word == _CANNOT_UNWIND:
            return None
        if word & _COMPACT:
            return word.to_bytes(4, "big")[1:]
        table = self._binary.read(self._address + 8 * index + 4 + signed(word, 31), 4 * 257)
        words = array("I", table[: len(table) & -4])
        if self._binary.elf.order == "little":  # a word's first opcode is its highest byte
            words.byteswap()
        data = words.tobytes()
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


def _as_row(opcodes: bytes) -> Row | None:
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
    return Row((frame.rule(),), Certainty.AT_CALLS)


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
