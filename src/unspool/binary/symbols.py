"""Symbol tables, as functions by code address."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from unspool.arch import Arch
from unspool.binary.elf import SHT_DYNSYM, SHT_SYMTAB, ElfFile, Section, text

_NOTYPE, _FUNC, _IFUNC = 0, 2, 10
_SHN_LORESERVE = 0xFF00  # from here on, a section index names no section
_BINDING_RANK = {1: 0, 2: 1}  # global, weak, then local


class Symbol(NamedTuple):
    start: int
    end: int
    name: str
    pointer: int  # the start as a code pointer: with its Thumb bit
    is_function: bool  # not a mere label
    sized: bool  # the file states its end


def symbol_rows(elf: ElfFile, table: Section) -> Iterator[tuple[int, ...]]:
    """The name, value, size, info and section index of each entry."""
    data = elf.entries(table, 8 + 2 * elf.word)
    if elf.word == 4:
        return elf.rows("IIIBxH", data)
    return ((n, value, size, info, i) for n, info, i, value, size in elf.rows("IBxHQQ", data))


def _end_of_code(elf: ElfFile, address: int, is_label: bool) -> int:
    """Of the executable segment around an address, or 0. A label in a writable one marks data."""
    for segment in elf.loads:
        if segment.executable and 0 <= address - segment.address < segment.file_size:
            return 0 if is_label and segment.writable else segment.address + segment.file_size
    return 0


class _Entry(NamedTuple):
    pointer: int
    size: int
    info: int
    section_end: int
    strings: bytes
    name: int


class SymbolTable:
    """The code symbols of a binary and its debug files. Names are decoded when asked for."""

    def __init__(
        self, arch: Arch, files: Iterable[ElfFile], read_word: Callable[[int], int | None]
    ) -> None:
        self._entries: dict[int, list[tuple[int, int, int, int, bytes, int]]] = {}
        self._resolved: dict[int, Symbol] = {}
        self._marks: dict[int, str] = {}
        for elf in files:
            tables = {s.type: s for s in elf.sections if s.type in (SHT_SYMTAB, SHT_DYNSYM)}
            for table in tables.values():  # ELF allows one of each
                self._add(arch, elf, table, read_word)
        self.starts, self._marked = sorted(self._entries), sorted(self._marks)

    def _add(
        self, arch: Arch, elf: ElfFile, table: Section, read_word: Callable[[int], int | None]
    ) -> None:
        strings, mask = elf.contents(elf.linked(table)), arch.code_mask
        ends = {n: s.address + s.size for n, s in enumerate(elf.sections) if s.executable}
        descriptors = elf.section(".opd") if arch.abi.descriptors else None
        last = max(ends.values(), default=0)
        is_listed = bool(elf.listed_sections)
        for name, value, size, info, index in symbol_rows(elf, table):
            kind = info & 15
            if kind not in (_FUNC, _NOTYPE, _IFUNC) or not name:
                continue
            if index in ends:
                end = ends[index]
            elif kind and descriptors and descriptors.holds(value) and (code := read_word(value)):
                value, end = code, last
            elif not is_listed and 0 < index < _SHN_LORESERVE:
                value = read_word(value) or 0 if arch.abi.descriptors else value
                end = _end_of_code(elf, value, is_label=not kind)
            else:
                continue
            if not kind and strings.startswith((b"$", b".L"), name):
                if strings.startswith((b"$a", b"$t", b"$d", b"$x"), name):
                    self._marks[value] = chr(strings[name + 1])
            elif value & mask < end:
                entry = value, size, info, end, strings, name
                self._entries.setdefault(value & mask, []).append(entry)

    def mark_at(self, address: int) -> str | None:
        """What the mapping symbols say is here: "a" for ARM, "t" for Thumb, "x" or "d" for data."""
        index = bisect_right(self._marked, address)
        return self._marks[self._marked[index - 1]] if index else None

    def function_bounds(self) -> Iterator[int]:
        """Where the functions start, and where those with a size end."""
        for start, entries in self._entries.items():
            for _, size, info, *_ in entries:
                if info & 15 != _NOTYPE:
                    yield from (start, start + size)

    def start_of(self, name: str) -> int | None:
        named = (
            s
            for s, entries in self._entries.items()
            for *_, t, at in entries
            if text(t, at) == name
        )
        return next(named, None)

    def definitions(self, name: str) -> set[int | None]:
        """Where the exported functions of this name start; None for one that a resolver picks."""
        return self._exported.get(name, set())

    @cached_property
    def _exported(self) -> dict[str, set[int | None]]:
        found: dict[str, set[int | None]] = {}
        for start, entries in self._entries.items():
            for _, _, info, _, strings, name in entries:
                if info >> 4 in _BINDING_RANK:
                    named = found.setdefault(text(strings, name).partition("@")[0], set())
                    named.add(None if info & 15 == _IFUNC else start)
        return found

    def nth(self, index: int) -> Symbol:
        """The symbol at `starts[index]`, under the most familiar of its names."""
        if index not in self._resolved:
            start = self.starts[index]
            entries = [_Entry(*entry) for entry in self._entries[start]]
            best, size = min(entries, key=_rank), max(entry.size for entry in entries)
            following = self.starts[index + 1 : index + 2]
            end = start + size if size else min([best.section_end, *following])
            name, is_function = text(best.strings, best.name), best.info & 15 != _NOTYPE
            self._resolved[index] = Symbol(start, end, name, best.pointer, is_function, size > 0)
        return self._resolved[index]

    def at(self, address: int) -> Symbol | None:
        """The function around `address`. A label counts only outside every sized function."""
        label = None
        last = bisect_right(self.starts, address) - 1
        if (symbol := self._resolved.get(last)) and symbol.sized and address < symbol.end:
            return symbol
        for index in range(last, max(last - 64, -1), -1):
            symbol = self.nth(index)
            if address >= symbol.end:
                if symbol.sized:  # a label inside a function does not name the gap after it
                    return label if label and label.start >= symbol.end else None
            elif symbol.sized:
                return symbol
            else:
                label = symbol
        return label


def _rank(entry: _Entry) -> tuple[bool, bool, int, int, int, str]:
    name = text(entry.strings, entry.name).partition("@")[0]
    underscores = len(name) - len(name.lstrip("_."))
    binding = _BINDING_RANK.get(entry.info >> 4, 2)
    return entry.info & 15 == _NOTYPE, not entry.size, underscores, binding, len(name), name
