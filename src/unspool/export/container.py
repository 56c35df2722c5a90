"""Writes an ELF file with other sections than it had. No section changes its index."""

from collections.abc import Iterator

from unspool.binary.elf import (
    PT_DYNAMIC,
    PT_INTERP,
    PT_NOTE,
    SECTION_HEADER,
    SHF_ALLOC,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_NULL,
    SHT_STRTAB,
    ElfFile,
    SectionHeader,
)
from unspool.export.symbol_entries import SHN_LORESERVE

_CHUNK = 1 << 24
_SHN_XINDEX = 0xFFFF
_ALIGNMENT = 8


class Container:
    """`headers` and `names` are those of the sections that it has to begin with."""

    def __init__(self, elf: ElfFile, headers: list[SectionHeader], names: list[str]) -> None:
        self.elf, self.headers, self.names = elf, headers, names
        self._contents: dict[int, bytes] = {}  # by index, where they are new

    def index_of(self, name: str) -> int:
        """Of a section that is not loaded. It is added if there is none."""
        for index, (each, header) in enumerate(zip(self.names, self.headers, strict=True)):
            if each.replace(".zdebug_", ".debug_") == name and not header.flags & SHF_ALLOC:
                return index
        self.headers.append(SectionHeader())
        self.names.append(name)
        return len(self.names) - 1

    def put(self, name: str, header: SectionHeader, contents: bytes) -> int:
        index = self.index_of(name)
        self.names[index], self._contents[index] = name, contents
        self.headers[index] = header._replace(size=len(contents))
        return index

    def as_copy(self) -> Iterator[bytes]:
        """Every byte stays where it was, as a program may read what has been appended to it."""
        return self._written(self._read(0, self.elf.size), self.elf.size, moved=[])

    def as_debug_file(self) -> Iterator[bytes]:
        """Without what is loaded, but for the notes: tools need the build-id and the segments."""
        elf = self.elf
        wanted = [s for s in elf.segments if s.type in (PT_NOTE, PT_INTERP) and s.file_size]
        size = max([elf.segment_table.stop, *(s.offset + s.file_size for s in wanted)])
        head, moved = bytearray(elf.read(0, size)), list[int]()
        word = elf.layout("L")
        for segment, at in zip(elf.segments, elf.segment_table, strict=True):
            kept = min(segment.file_size, max(size - segment.offset, 0))
            kept *= segment.type != PT_DYNAMIC  # else readelf goes by it to what is not there
            word.pack_into(head, at + 4 * elf.word, kept)  # p_filesz
        # readelf fails on these if they have a size but no contents.
        emptied = (
            (".eh_frame", ".got") if elf.arch and elf.arch.abi.implicit_got else (".eh_frame",)
        )
        for index, header in enumerate(self.headers):
            is_in_head = header.type == SHT_NOTE and header.offset + header.size <= size
            if header.flags & SHF_ALLOC and not is_in_head:
                stated = 0 if self.names[index] in emptied else header.size
                self.headers[index] = header._replace(type=SHT_NOBITS, size=stated)
            elif header.type not in (SHT_NULL, SHT_NOBITS) and not is_in_head:
                moved.append(index)
        return self._written(iter([bytes(head)]), len(head), moved)

    def _written(self, head: Iterator[bytes], size: int, moved: list[int]) -> Iterator[bytes]:
        """The `size` bytes of `head`; the sections that are `moved` or new; and their table."""
        names_index = self._put_names()
        old, places, end = list(self.headers), dict[int, int](), size
        for index in sorted({*moved, *self._contents}):
            places[index] = end + -end % _ALIGNMENT
            self.headers[index] = old[index]._replace(offset=places[index])
            end = places[index] + old[index].size
        table_at = end + -end % _ALIGNMENT
        yield self._with_table(next(head), table_at, names_index)
        yield from head
        for index, place in places.items():
            yield bytes(place - size)
            if index in self._contents:
                yield self._contents[index]
            else:
                yield from self._read(old[index].offset, old[index].size)
            size = place + old[index].size
        layout = self.elf.layout(SECTION_HEADER)
        yield bytes(table_at - size) + b"".join(layout.pack(*each) for each in self.headers)

    def _read(self, offset: int, size: int) -> Iterator[bytes]:
        for at in range(offset, offset + size, _CHUNK):
            yield self.elf.read(at, min(_CHUNK, offset + size - at))

    def _put_names(self) -> int:
        """A linker may keep them among the symbols' names, so they get a section of their own."""
        index, strings = self.index_of(".shstrtab"), bytearray(b"\0")
        self.headers[index] = SectionHeader(type=SHT_STRTAB, alignment=1)
        for n, name in enumerate(self.names):
            self.headers[n] = self.headers[n]._replace(name=len(strings) if name else 0)
            strings += name.encode() + b"\0" if name else b""
        return self.put(".shstrtab", self.headers[index], bytes(strings))

    def _with_table(self, head: bytes, table_at: int, names_index: int) -> bytes:
        """Section 0 has the numbers that are too large for the file's header."""
        elf, count, patched = self.elf, len(self.headers), bytearray(head)
        if count >= SHN_LORESERVE:
            self.headers[0] = self.headers[0]._replace(size=count, link=names_index)
            count, names_index = 0, _SHN_XINDEX
        elf.layout("L").pack_into(patched, 24 + 2 * elf.word, table_at)  # e_shoff
        numbers = elf.layout(SECTION_HEADER).size, count, names_index
        elf.layout("HHH").pack_into(patched, 34 + 3 * elf.word, *numbers)  # e_shentsize on
        return bytes(patched)
