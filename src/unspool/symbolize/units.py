"""The units of a file's DWARF, and the values of their entries. Damage raises one of DAMAGED."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from unspool import limits
from unspool.binary.elf import ElfFile, text
from unspool.memo import Memo
from unspool.symbolize import dwarf
from unspool.symbolize.dwarf import At, Form, Tag
from unspool.symbolize.entries import Entries, Fields

DAMAGED = LookupError, OverflowError, RecursionError, struct.error

_UNITS_KEPT = 256
_LONGEST_HEADER, _LONGEST_ROOT, _USUAL_STRING = 40, 1 << 14, 512
_LONG_FORMAT = 0xFFFFFFFF  # a first word that announces offsets of 64 bits
_SKELETON, _SPLIT_COMPILE, _TYPE, _SPLIT_TYPE = 4, 5, 2, 6  # kinds of unit
_END, _BASE_X, _START_END_X, _START_LENGTH_X, _OFFSETS, _BASE, _START_END, _START_LENGTH = range(8)


class Range(NamedTuple):
    start: int
    end: int


class Dwarf:
    """That of one file. `shared` is the file's to which dwz has moved part of it.

    A .dwo or .dwp file has a `suffix` on each section's name.
    """

    def __init__(self, elf: ElfFile, shared: "Dwarf | None" = None, suffix: str = "") -> None:
        self.elf, self.shared, self._suffix = elf, shared, suffix
        self.whole = Memo[str, bytes](lambda name: elf.contents(elf.section(name + suffix)))
        self.unit = lru_cache(_UNITS_KEPT)(lambda offset: Unit(self, offset))

    def read(self, name: str, offset: int, size: int) -> bytes:
        section = self.elf.section(name + self._suffix)
        if not section or section.is_compressed:
            return self.whole[name][offset : offset + size]
        return self.elf.read(section.offset + offset, min(size, section.size - offset))

    def number(self, name: str, offset: int, size: int) -> int:
        if len(data := self.read(name, offset, size)) < size:
            raise IndexError(name)
        return int.from_bytes(data, self.elf.order)

    def string(self, name: str, offset: int) -> str:
        data = self.read(name, offset, _USUAL_STRING)
        return text(data if 0 in data else self.read(name, offset, limits.DEMANGLED_NAME.most))

    def extent(self, name: str, offset: int) -> tuple[int, int]:
        """Of a unit or a table: where its contents start, after its length, and where they end."""
        if (length := self.number(name, offset, 4)) != _LONG_FORMAT:
            return offset + 4, offset + 4 + length
        return offset + 12, offset + 12 + self.number(name, offset + 4, 8)

    def _tables(self, name: str) -> Iterator[int]:
        offset = 0
        while self.read(name, offset, 4).strip(b"\0"):
            yield offset
            offset = self.extent(name, offset)[1]

    @cached_property
    def unit_offsets(self) -> list[int]:
        return list(self._tables(".debug_info"))

    def entry_at(self, offset: int) -> "Entry":
        start = self.unit_offsets[bisect_right(self.unit_offsets, offset) - 1]
        unit = self.unit(start)
        return Entry(unit, unit.entries.at(offset - start))

    def unit_around(self, address: int) -> "Unit | None":
        offset = self._listed_code.at(address)
        if offset is None:  # clang writes no .debug_aranges
            offset = self._stated_code.at(address)
        return None if offset is None else self.unit(offset)

    @cached_property
    def _listed_code(self) -> "RangeMap":
        found, name, pair = [], ".debug_aranges", 2 * self.elf.word
        for offset in self._tables(name):
            start, end = self.extent(name, offset)
            offset_size = 4 if start == offset + 4 else 8
            unit = self.number(name, start + 2, offset_size)
            first = start + 4 + offset_size
            first += (offset - first) % pair
            rows = self.elf.rows("LL", self.read(name, first, end - first))
            found += [(low, low + size, unit) for low, size in rows]
        return RangeMap(found)

    @cached_property
    def _stated_code(self) -> "RangeMap":
        units = (Unit(self, offset, most=_LONGEST_ROOT) for offset in self.unit_offsets)
        return RangeMap([(*each, unit.offset) for unit in units for each in unit.root.ranges()])


class RangeMap:
    """From an address to a number, given the start, end and number of each range."""

    def __init__(self, ranges: list[tuple[int, int, int]]) -> None:
        # A linker leaves 0 or 1 as the start of a function that it has dropped. Of several units
        # that claim one copy of an inline function, the first has the copy that was kept.
        kept = {row[0]: row for row in reversed(ranges) if 1 < row[0] < row[1]}
        self._starts = sorted(kept)
        self._rows = [kept[start] for start in self._starts]

    def at(self, address: int) -> int | None:
        if index := bisect_right(self._starts, address):
            _, end, number = self._rows[index - 1]
            return number if address < end else None
        return None


class Unit:
    """A split unit takes its addresses from its `skeleton`, which is in the linked file.

    In a .dwp, `starts` says where its part of each section begins. `most` bytes of it are read.
    """

    def __init__(
        self,
        file: Dwarf,
        offset: int,
        skeleton: "Unit | None" = None,
        starts: Mapping[str, int] | None = None,
        most: int = limits.UNPACKED_SECTION.most,
    ) -> None:
        self.file, self.offset, self.linked = file, offset, skeleton or self
        self._starts = starts or {}
        start, end = file.extent(".debug_info", offset)
        self.data = file.read(".debug_info", offset, min(end - offset, most))
        self.offset_size, self.address_size = 4 if start == offset + 4 else 8, file.elf.word
        first = start - offset
        header = self.fields(self.data[first:_LONGEST_HEADER])
        self.version, self._id = header.read(Form.DATA2), None
        first += 3 + self.offset_size
        if self.version < 5:
            table, self.address_size = header.read(Form.SEC_OFFSET), header.read(Form.DATA1)
        else:
            kind, self.address_size = header.read(Form.DATA1), header.read(Form.DATA1)
            table, first = header.read(Form.SEC_OFFSET), first + 1
            if kind in (_SKELETON, _SPLIT_COMPILE):
                self._id, first = header.read(Form.DATA8), first + 8
            elif kind in (_TYPE, _SPLIT_TYPE):
                first += 8 + self.offset_size
        self.entries = Entries(
            self.data,
            first,
            file.whole[".debug_abbrev"],
            self._starts.get(".debug_abbrev", 0) + table,
            file.elf.order == "big",
            self.address_size,
            self.offset_size,
            self.version,
        )
        self.root = Entry(self, 0)

    @property
    def split_id(self) -> int | None:
        """What a skeleton and its split unit have in common."""
        return self.root.number_of(At.GNU_DWO_ID) if self._id is None else self._id

    def fields(self, data: bytes) -> Fields:
        return Fields(data, self.file.elf.order == "big", self.address_size, self.offset_size)

    @cached_property
    def _bases(self) -> dict[int, int]:
        """The root's attributes, which say where the unit's part of each table begins."""
        bases = {name: value for name, (_, value) in self.entries.attributes(0).items()}
        if self.linked is not self:  # its parts begin just after their headers
            length = 4 if self.offset_size == 4 else 12
            strings = self._starts.get(".debug_str_offsets", 0)
            bases[At.STR_OFFSETS_BASE] = strings + (length + 4 if self.version >= 5 else 0)
            bases[At.RNGLISTS_BASE] = self._starts.get(".debug_rnglists", 0) + length + 8
        return bases

    def string(self, form: int, value: int) -> str | None:
        if form == Form.STRING:
            return text(self.data, value)
        if form in dwarf.SHARED_STRINGS:
            return self.file.shared.string(".debug_str", value) if self.file.shared else None
        if form in dwarf.INDEXED_STRINGS:
            at = self._bases[At.STR_OFFSETS_BASE] + value * self.offset_size
            value = self.file.number(".debug_str_offsets", at, self.offset_size)
        return self.file.string(
            ".debug_line_str" if form == Form.LINE_STRP else ".debug_str", value
        )

    def indexed_address(self, index: int) -> int:
        bases, size = self.linked._bases, self.address_size
        base = bases.get(At.ADDR_BASE, bases.get(At.GNU_ADDR_BASE, 0))
        return self.linked.file.number(".debug_addr", base + index * size, size)

    @cached_property
    def _base_address(self) -> int:
        return self.linked.root.low_pc() or 0

    def range_list(self, form: int, value: int) -> list[Range]:
        if self.version < 5:
            skip = self.linked._bases.get(At.GNU_RANGES_BASE, 0) if self.linked is not self else 0
            file, name, offset, read = self.linked.file, ".debug_ranges", skip + value, self._pairs
        else:
            file, name, read = self.file, ".debug_rnglists", self._tagged_ranges
            offset = self._starts.get(name, 0) + value
            if form == Form.RNGLISTX:
                base, size = self._bases[At.RNGLISTS_BASE], self.offset_size
                offset = base + file.number(name, base + value * size, size)
        try:  # a list does not state its length, and nearly all are short
            return list(read(self.fields(file.read(name, offset, 1 << 10))))
        except IndexError:
            return list(read(self.fields(file.read(name, offset, 1 << 20))))

    def _pairs(self, fields: Fields) -> Iterator[Range]:
        base, sets_base = self._base_address, (1 << 8 * self.address_size) - 1
        while any(pair := Range(fields.read(Form.ADDR), fields.read(Form.ADDR))):
            if pair.start == sets_base:
                base = pair.end
            else:
                yield Range(base + pair.start, base + pair.end)

    def _tagged_ranges(self, fields: Fields) -> Iterator[Range]:
        def address(kind: int) -> int:
            if kind >= _BASE:
                return fields.read(Form.ADDR)
            return self.indexed_address(fields.read(Form.UDATA))

        base = self._base_address
        while (kind := fields.read(Form.DATA1)) != _END:
            if kind == _OFFSETS:
                yield Range(base + fields.read(Form.UDATA), base + fields.read(Form.UDATA))
            elif kind in (_BASE, _BASE_X):
                base = address(kind)
            elif kind in (_START_END, _START_END_X):
                yield Range(address(kind), address(kind))
            elif kind in (_START_LENGTH, _START_LENGTH_X):
                yield Range(start := address(kind), start + fields.read(Form.UDATA))
            else:
                raise IndexError(kind)


class Entry(NamedTuple):
    unit: Unit
    number: int

    @property
    def tag(self) -> int:
        return self.unit.entries.tag(self.number)

    @property
    def parent(self) -> "Entry | None":
        """None for one that lies directly in its unit."""
        parent = self.unit.entries.parent(self.number)
        return Entry(self.unit, parent) if parent else None

    def children(self, *tags: Tag) -> Iterator["Entry"]:
        """With those that lie in its blocks."""
        for number in self.unit.entries.children(self.number, {Tag.BLOCK, *tags}):
            child = Entry(self.unit, number)
            yield from child.children(*tags) if child.tag == Tag.BLOCK else [child]

    def _attribute(self, *names: At) -> tuple[int, int] | None:
        attributes = self.unit.entries.attributes(self.number)
        return next((attributes[name] for name in names if name in attributes), None)

    def number_of(self, name: At) -> int | None:
        found = self._attribute(name)
        return found[1] if found else None

    def string(self, *names: At) -> str | None:
        """Of the first of these attributes that it has."""
        found = self._attribute(*names)
        return self.unit.string(*found) if found else None

    def referred_to(self, *names: At) -> "Entry | None":
        form, value = self._attribute(*names) or (None, 0)
        if form is None:
            return None
        if form in dwarf.UNIT_REFERENCES:
            return Entry(self.unit, self.unit.entries.at(value))
        if form == Form.REF_ADDR:
            return self.unit.file.entry_at(value)
        if form in dwarf.SHARED_REFERENCES and self.unit.file.shared:
            return self.unit.file.shared.entry_at(value)
        raise LookupError("it is in a type unit, or in a file that is missing")

    def _address(self, form: int, value: int) -> int:
        return self.unit.indexed_address(value) if form in dwarf.INDEXED_ADDRESSES else value

    def low_pc(self) -> int | None:
        found = self._attribute(At.LOW_PC)
        return self._address(*found) if found else None

    def ranges(self) -> list[Range]:
        """Of its code."""
        attributes = self.unit.entries.attributes(self.number)
        if At.RANGES in attributes:
            return self.unit.range_list(*attributes[At.RANGES])
        if At.LOW_PC not in attributes or At.HIGH_PC not in attributes:
            return []
        start, (form, end) = self._address(*attributes[At.LOW_PC]), attributes[At.HIGH_PC]
        is_address = form == Form.ADDR or form in dwarf.INDEXED_ADDRESSES
        return [Range(start, self._address(form, end) if is_address else start + end)]
