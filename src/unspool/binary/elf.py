"""The container: an ELF file's header, segments, sections and notes.

The file is read with `pread`, not mapped, so that one which shrinks under us only reads short.
"""

import errno
import logging
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from struct import Struct
from typing import NamedTuple, Self

from unspool import arch, limits
from unspool.binary.descriptors import OpenFile, Stamp
from unspool.errors import FormatError

log = logging.getLogger(__name__)

ET_EXEC, ET_CORE = 2, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA = 0, 1, 2, 3, 4
SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 7, 8, 9, 11
SHF_ALLOC, SHF_EXECINSTR, _SHF_COMPRESSED = 2, 4, 0x800
_PF_X, _PF_W = 1, 2
_ENTRIES_IN_RUN = 4096
_WITHOUT_BYTES = SHT_NULL, SHT_NOBITS
NT_GNU_BUILD_ID, _ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD = 3, 1, 2
_LONGEST_SECTION_NAME, _NOTES_SEARCHED, _NOTE_BYTES_SEARCHED = 256, 64, 1 << 16
_CHUNK, _PAGE = 1 << 24, 4096
SECTION_HEADER = "IILLLLIILL"


class SectionHeader(NamedTuple):
    name: int = 0  # an offset in the section of names
    type: int = SHT_NULL
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 0
    entry_size: int = 0


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int

    @property
    def executable(self) -> bool:
        return bool(self.flags & _PF_X)

    @property
    def writable(self) -> bool:
        return bool(self.flags & _PF_W)


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    header: int  # the file offset of its entry in the section table

    @property
    def executable(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)

    def holds(self, address: int) -> bool:
        return 0 <= address - self.address < self.size


class Compression(NamedTuple):
    kind: int
    header_size: int
    size: int  # once decompressed


def text(data: bytes, start: int = 0) -> str:
    """The NUL-terminated string at `start`."""
    end = data.find(0, start)
    return data[start : end if end >= 0 else None].decode(errors="backslashreplace")


def notes(data: bytes, prefix: str) -> Iterator[tuple[str, int, bytes]]:
    """The owner, type and body of each note."""
    header, at = Struct(prefix + "III"), 0
    while at + header.size <= len(data):
        name_size, size, kind = header.unpack_from(data, at)
        body = at + header.size + (name_size + 3 & ~3)
        yield text(data[at + header.size : body]), kind, data[body : body + size]
        at = body + (size + 3 & ~3)


def build_id_in(data: bytes, prefix: str) -> str | None:
    found = (b for *key, b in notes(data, prefix) if key == ["GNU", NT_GNU_BUILD_ID])
    return next(found, b"").hex() or None


class ElfFile:
    """Raises FormatError if the header is not ELF's. Damage further in reads as absence."""

    def __init__(self, name: str, size: int, read: Callable[[int, int], bytes]) -> None:
        self.name, self.size, self._read = name, size, read
        self.path: Path | None = None
        self.modified_ns = 0
        self.has_changed: Callable[[], bool] = lambda: False  # since it was opened
        self.was_touched: Callable[[], bool] = lambda: False
        self.stamp: Stamp | None = None
        head = self.read(0, 64)
        if head[:4] != b"\x7fELF" or len(head) < 64 or not {head[4], head[5]} <= {1, 2}:
            raise FormatError("it is not an ELF file")
        self.word = 4 * head[4]
        self.order: arch.ByteOrder = "little" if head[5] == 1 else "big"
        self.prefix = "<" if head[5] == 1 else ">"
        fields = self.layout("16xHH4xLLLI4xH2xHH").unpack_from(head)
        self.entry: int
        self.type, machine, self.entry, self._segments_at, self._sections_at, flags = fields[:6]
        self._segment_count, self._section_count, self._names_index = fields[6:]
        self.arch = arch.from_elf(machine, self.word, self.order, flags)
        self.unsupported = arch.unsupported(machine, self.word, flags)  # why there is none, by name

    @classmethod
    def open(cls, path: Path) -> Self:
        opened = OpenFile(path)
        file = cls(str(path), opened.size, opened.read)
        file.path, file.modified_ns, file.has_changed = path, opened.modified_ns, opened.has_changed
        file.stamp, file.was_touched = opened.stamp, opened.was_touched
        return file

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> Self:
        return cls(name, len(data), lambda offset, size: data[offset : offset + size])

    def read(self, offset: int, size: int) -> bytes:
        """As many of these bytes as the file holds."""
        size = min(size, self.size - offset)
        return self._read(offset, size) if size > 0 and offset >= 0 else b""

    def within(self, limit: limits.Limit, count: int, part: str) -> bool:
        """If not, it warns: the rest of the file is of use without that part."""
        try:
            limit.check(count)
        except limits.PastLimit as error:
            log.warning("%s: left out %s, as %s", self.name, part, error)
            return False
        return True

    def layout(self, fields: str) -> Struct:
        """A struct in the file's byte order, in which L and l have the file's word size."""
        if self.word == 8:
            fields = fields.replace("L", "Q").replace("l", "q")
        return Struct(self.prefix + fields)

    def rows(self, fields: str, data: bytes) -> Iterator[tuple[int, ...]]:
        layout = self.layout(fields)
        return layout.iter_unpack(memoryview(data)[: len(data) - len(data) % layout.size])

    def _table(self, fields: str, offset: int, count: int) -> list[tuple[int, ...]]:
        return list(self.rows(fields, self.read(offset, count * self.layout(fields).size)))

    @cached_property
    def segments(self) -> list[Segment]:
        at, count = self._segments_at, self._segment_count
        if count == 0xFFFF:  # a core with more has the number in section 0, which comes last
            for (stated,) in self._table(
                "28xI" if self.word == 4 else "44xI", self._sections_at, 1
            ):
                count = stated
        if not self.within(limits.SEGMENTS, count, "its segment table"):
            return []
        if self.word == 8:
            return [Segment(*row) for row in self._table("IILL8xLL8x", at, count)]
        rows = self._table("ILL4xLLI4x", at, count)
        return [Segment(kind, flags, *extents) for kind, *extents, flags in rows]

    @property
    def segment_table(self) -> range:
        """The file offset of each entry."""
        size = 8 + 6 * self.word
        return range(self._segments_at, self._segments_at + size * len(self.segments), size)

    @cached_property
    def load_address(self) -> int:
        """Of the first byte that is mapped. Breakpad's addresses count from there."""
        return min((segment.address for segment in self.loads), default=0) & -_PAGE

    @cached_property
    def loads(self) -> list[Segment]:
        """Without any that runs off the end of the addresses, which no loader could map."""
        return [
            s
            for s in self.segments
            if s.type == PT_LOAD and s.address + max(s.memory_size, s.file_size) < 1 << 64
        ]

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    @cached_property
    def sections(self) -> list[Section]:
        """Those of its section table, or with none those that the loader needs to know of."""
        if self.listed_sections:
            return self.listed_sections
        from unspool.binary.dynamic import dynamic_sections

        return dynamic_sections(self)

    @cached_property
    def section_headers(self) -> list[SectionHeader]:
        fields, at = SECTION_HEADER, self._sections_at
        if not (rows := self._table(fields, at, 1) if at else []):
            return []
        # The first keeps the numbers that are too large for the file's header.
        count = self._section_count or SectionHeader(*rows[0]).size
        if not self.within(limits.SECTIONS, count, "its section table"):
            return []
        if len(rows := self._table(fields, at, count)) < count:
            return []  # the names are lost, as their section is listed last
        return list(map(SectionHeader._make, rows))

    @cached_property
    def listed_sections(self) -> list[Section]:
        if not (rows := self.section_headers):
            return []
        index = rows[0].link if self._names_index == 0xFFFF else self._names_index
        strings = self.read(rows[index].offset, rows[index].size) if index < len(rows) else b""
        at, size = self._sections_at, self.layout(SECTION_HEADER).size

        def name_at(start: int) -> str:
            return text(strings[start : start + _LONGEST_SECTION_NAME])

        return [
            Section(name_at(name), kind, flags, address, offset, length, link, at + n * size)
            for n, (name, kind, flags, address, offset, length, link, *_) in enumerate(rows)
        ]

    @cached_property
    def stated_size(self) -> int:
        """How long its headers say that it is. More than `size` if it has been cut short."""
        ends = [s.offset + s.size for s in self.listed_sections if s.type not in _WITHOUT_BYTES]
        if not self.listed_sections:  # a debug file's segments are those of its binary
            ends = [s.offset + s.file_size for s in self.loads if s.file_size]
        table = self._section_count * self.layout(SECTION_HEADER).size
        return max([*ends, self._sections_at and self._sections_at + table])

    @property
    def is_cut_short(self) -> bool:
        return self.stated_size > self.size

    def damage(self) -> str | None:
        """What is plainly wrong with its headers, as a clause."""
        if self.is_cut_short:
            return f"it has only {self.size:,} of its {self.stated_size:,} bytes"
        headers, names = self.section_headers, self._names_index
        if len(self.segments) < self._segment_count < 0xFFFF:
            return "its table of segments cannot be read"
        if self._sections_at and self._section_count and not headers:
            return "its table of sections cannot be read"
        if headers and names != 0xFFFF and (names >= len(headers) or not headers[names].size):
            return "its sections have no names"
        if any(each.link >= len(headers) for each in headers[1:]):
            return "a section refers to another that is not there"
        for segment in self.loads:
            end = segment.address + segment.memory_size
            if segment.file_size > segment.memory_size or end > 1 << 8 * self.word:
                return "a segment has an impossible size"
            if segment.file_size and segment.offset + segment.file_size > self.size:
                return "a segment lies past its end" if self.has(".text") else None
        return None

    @cached_property
    def _by_name(self) -> dict[str, Section]:
        return {s.name.replace(".zdebug_", ".debug_"): s for s in reversed(self.sections)}

    def section(self, name: str) -> Section | None:
        return self._by_name.get(name)

    def has(self, name: str) -> bool:
        """Whether the section is there with its bytes, as those of a debug file may not be."""
        section = self.section(name)
        return section is not None and section.type != SHT_NOBITS and section.size > 0

    def compression(self, section: Section) -> Compression | None:
        if section.flags & _SHF_COMPRESSED:
            header = self.read(section.offset, 2 * self.word)
            kind, size = (int.from_bytes(f, self.order) for f in (header[:4], header[self.word :]))
            return Compression(kind, 3 * self.word, size)
        if section.name.startswith(".zdebug_"):
            size = int.from_bytes(self.read(section.offset + 4, 8))
            return Compression(_ELFCOMPRESS_ZLIB, 12, size)
        return None

    def contents(self, section: Section | None) -> bytes:
        """The section's bytes, decompressed."""
        if section is None or section.type in _WITHOUT_BYTES:
            return b""
        data = self.read(section.offset, section.size)
        if not (packing := self.compression(section)):
            return data
        if not packing.size or not self.within(limits.UNPACKED_SECTION, packing.size, section.name):
            return b""
        return _decompress(data[packing.header_size :], packing.kind, packing.size)

    def part_of(self, section: Section, start: int, size: int) -> bytes:
        """Of one that is not compressed."""
        stored = 0 if section.type in _WITHOUT_BYTES else section.size
        return self.read(section.offset + start, min(size, stored - start))

    def entries(self, section: Section, size: int) -> bytes:
        """The bytes of a table of symbols or relocations, each of this size."""
        fits = self._has_few_enough(section, size)
        return self.contents(section)[: size * limits.SYMBOLS.most] if fits else b""

    def entries_in_runs(self, section: Section, size: int) -> Iterator[bytes]:
        """Likewise for a table that is loaded, and so not compressed, with little in memory."""
        if self._has_few_enough(section, size):
            for start in range(0, min(section.size, self.size), size * _ENTRIES_IN_RUN):
                yield self.part_of(section, start, size * _ENTRIES_IN_RUN)

    def _has_few_enough(self, section: Section, size: int) -> bool:
        return self.within(limits.SYMBOLS, min(section.size, self.size) // size, section.name)

    def linked(self, section: Section) -> Section | None:
        return self.sections[section.link] if section.link < len(self.sections) else None

    @cached_property
    def build_id(self) -> str | None:
        places = [(s.offset, s.size) for s in self.listed_sections if s.type == SHT_NOTE]
        places += [(s.offset, s.file_size) for s in self.segments if s.type == PT_NOTE]
        found = (
            build_id_in(self.read(offset, min(size, _NOTE_BYTES_SEARCHED)), self.prefix)
            for offset, size in places[:_NOTES_SEARCHED]
        )
        return next(filter(None, found), None)

    @cached_property
    def identity(self) -> str:
        """Tells the files of one run apart. Stripping a file keeps its build-id."""
        import hashlib

        digest = hashlib.sha256()
        if self.build_id and self.modified_ns:
            digest.update(f"{self.build_id} {self.size} {self.modified_ns}".encode())
        else:
            for at in range(0, self.size, _CHUNK):
                digest.update(self.read(at, _CHUNK))
        return digest.hexdigest()[:32]


def text_digest(elf: ElfFile) -> str:
    """What Breakpad knows a file by if it has no build-id: the first page of its code, folded."""
    section, digest = elf.section(".text"), 0
    code = elf.read(section.offset, min(section.size + 15 & -16, 4096)) if section else b""
    for at in range(0, len(code), 16):
        digest ^= int.from_bytes(code[at : at + 16], "little")
    return digest.to_bytes(16, "little").hex()


def _decompress(data: bytes, kind: int, size: int) -> bytes:
    import zstandard

    try:
        if kind == ELFCOMPRESS_ZSTD:
            reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
            return reader.read(size)
        return zlib.decompressobj().decompress(data, size)
    except (zlib.error, zstandard.ZstdError):
        return b""


def open_all(paths: Iterable[Path], unusable: list[str] | None = None) -> Iterator[ElfFile]:
    """Those of the paths that are ELF files. `unusable` is told of others that are there."""
    for path in paths:
        try:
            yield ElfFile.open(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if unusable is not None and error.errno != errno.ENAMETOOLONG:
                unusable.append(f"{path} cannot be read ({error.strerror})")
        except FormatError as error:
            if unusable is not None and not path.is_dir():
                unusable.append(f"{path} cannot be used ({error})")
        except ValueError:  # a name that no file can have
            continue
