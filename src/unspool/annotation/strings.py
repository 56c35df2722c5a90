"""The C strings in a binary's read-only data."""

import re
from weakref import WeakKeyDictionary

from unspool.binary.elf import SHF_ALLOC
from unspool.binary.image import Binary
from unspool.modules.analysed import AnalysedBinary

_LONGEST = 1 << 12  # bytes
_SHORTEST = 2  # characters. Any small integer looks like a string of one
_UNMISTAKABLE = 6  # characters, which other data seldom makes by chance
_NEARBY = 16  # bytes
_STRINGS_ONLY = re.compile(rb"[\0\t\n\r -~]*")
_SHT_PROGBITS = 1
_SPACING = str.maketrans("\t\n\r\x1b", "    ")
_SEARCHED_FOR_RUST = 1 << 24  # bytes of each area
_areas_of = WeakKeyDictionary[Binary, list[range]]()


class Strings:
    """None is found in Go or Rust, which keep theirs in one run with no zeros between."""

    def __init__(self, binary: AnalysedBinary) -> None:
        if binary not in _areas_of:
            areas = _read_only(binary)
            _areas_of[binary] = [] if binary.go or _is_rust(binary, areas) else areas
        self._binary, self._areas = binary, _areas_of[binary]
        self._low = min((area.start for area in self._areas), default=0)

    def may_hold(self, address: int) -> bool:
        return address >= self._low and any(address in area for area in self._areas)

    def at(self, address: int) -> str | None:
        """From there up to a zero byte, if that is all printable UTF-8."""
        if not self.may_hold(address):
            return None
        content, zero, _ = self._binary.read(address, _LONGEST).partition(b"\0")
        text = content.decode(errors="surrogateescape")
        if not zero or len(text) < _SHORTEST or not _is_text(text):
            return None
        return None if self._is_code(address, text) else text

    def starts_at(self, address: int) -> bool:
        """Whether a string starts there, and is not the end of a longer one.

        Other data may come just before it, and its last bytes may be printable by chance.
        """
        before = self._binary.read_before(address, _NEARBY).rpartition(b"\0")[2]
        if not before:
            return True
        is_long = len(self.at(address) or "") >= _UNMISTAKABLE
        return is_long and not _is_text(before.decode(errors="surrogateescape"))

    def _is_code(self, address: int, text: str) -> bool:
        """Where code and data share a section or a segment, a function can start like a string.

        RISC-V's `lui a0, 0x4` reads as "7E". Real strings that are so short have others around.
        """
        binary = self._binary
        if len(text) >= 2 * _UNMISTAKABLE or not binary.is_code(address):
            return False
        if not any(start <= address < end for start, end in binary.starts.areas):
            return False
        sides = binary.read_before(address, _NEARBY), binary.read(address, _NEARBY)
        return not any(_STRINGS_ONLY.fullmatch(side) and side.strip(b"\0") for side in sides)


def _is_text(text: str) -> bool:
    return text.translate(_SPACING).isprintable()


def _is_rust(binary: Binary, areas: list[range]) -> bool:
    """Its library's messages name source files by such paths."""
    contents = (
        binary.read(area.start, min(area.stop - area.start, _SEARCHED_FOR_RUST)) for area in areas
    )
    return any(b"/rustc/" in each or b"library/core/src/" in each for each in contents)


def _read_only(binary: Binary) -> list[range]:
    """With no .rodata, the constants may lie among the code."""
    elf = binary.elf
    if not elf.listed_sections:
        return [range(s.address, s.address + s.file_size) for s in elf.loads if not s.writable]
    return [
        range(section.address, section.address + section.size)
        for section in elf.sections
        if section.type == _SHT_PROGBITS and section.flags & SHF_ALLOC
        if not (section.executable and elf.section(".rodata"))
        if (segment := binary.segment_at(section.address)) and not segment.writable
    ]
