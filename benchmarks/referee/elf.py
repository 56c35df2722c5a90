"""The little of ELF that the referee has to read."""

import struct
from typing import NamedTuple

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_GNU_RELRO = 1, 2, 3, 0x6474E552
PF_X, PF_W, PF_R = 1, 2, 4
SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 2, 8, 11
EM_MIPS, EM_ARM = 8, 40
_FUNCTION_TYPES = (2, 10)  # STT_FUNC, STT_GNU_IFUNC


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    header: range  # where its program header lies in the file


class Section(NamedTuple):
    name: str
    type: int
    address: int
    offset: int
    size: int
    link: int
    header: range  # where its section header lies in the file


class Function(NamedTuple):
    address: int
    size: int
    name: str


class Elf:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._wide = data[4] == 2
        self._prefix = "<" if data[5] == 1 else ">"
        header = self._unpack(16, "HHIQQQIHHHHHH", "HHIIIIIHHHHHH")
        _, self.machine, _, _, self.phoff, shoff, _, _, phsize, phnum, shsize, shnum, names = header
        self.segments = [self._segment(self.phoff + n * phsize, phsize) for n in range(phnum)]
        places = [shoff + n * shsize for n in range(shnum)]
        rows = [self._unpack(at, "IIQQQQI", "IIIIIII") for at in places]
        self.sections = [
            Section(self._string(rows[names][4] + name), kind, address, offset, size, link,
                    range(at, at + shsize))
            for at, (name, kind, _, address, offset, size, link) in zip(places, rows, strict=True)
        ]  # fmt: skip

    def _unpack(self, at: int, wide: str, narrow: str) -> tuple[int, ...]:
        return struct.unpack_from(self._prefix + (wide if self._wide else narrow), self.data, at)

    def _string(self, at: int) -> str:
        return self.data[at : self.data.index(0, at)].decode()

    def _segment(self, at: int, size: int) -> Segment:
        fields = self._unpack(at, "IIQQQQQ", "IIIIIII")
        if self._wide:
            kind, flags, offset, address, _, file_size, memory_size = fields
        else:
            kind, offset, address, _, file_size, memory_size, flags = fields
        return Segment(kind, flags, offset, address, file_size, memory_size, range(at, at + size))

    def segments_of(self, kind: int) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == kind]

    def link_field(self, section: Section) -> range:
        """Where a section header's sh_link lies in the file."""
        at = section.header.start + (40 if self._wide else 24)
        return range(at, at + 4)

    @property
    def interpreter(self) -> str | None:
        return next((self._string(s.offset) for s in self.segments_of(PT_INTERP)), None)

    @property
    def build_id(self) -> bytes | None:
        note = next((s for s in self.sections if s.name == ".note.gnu.build-id"), None)
        return self.data[note.offset + 16 : note.offset + note.size] if note else None

    def functions(self) -> list[Function]:
        """Defined functions by code address: no Thumb or MIPS16 bit, no ELFv1 descriptors."""
        found = set()
        for table in self.sections:
            if table.type not in (SHT_SYMTAB, SHT_DYNSYM):
                continue
            for at in range(table.offset, table.offset + table.size, 24 if self._wide else 16):
                fields = self._unpack(at, "IBBHQQ", "IIIBBH")
                if self._wide:
                    name, info, _, index, value, size = fields
                else:
                    name, value, size, info, _, index = fields
                if info & 15 not in _FUNCTION_TYPES or not 0 < index < len(self.sections):
                    continue
                home = self.sections[index]
                if home.name == ".opd":
                    (value,) = self._unpack(home.offset + value - home.address, "Q", "I")
                if self.machine in (EM_ARM, EM_MIPS):
                    value &= ~1
                text = self._string(self.sections[table.link].offset + name)
                found.add(Function(value, size, text))
        return sorted(found)
