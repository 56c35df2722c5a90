"""The table in which Go 1.18 and later keep the name, frame size and lines of each function.

The runtime needs it, so stripping leaves it. The layouts are those of runtime/symtab.go.
"""

import contextlib
import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice
from typing import NamedTuple

from unspool.binary.elf import PT_NOTE, ElfFile, notes, text
from unspool.binary.image import Binary

_TABLE_HOMES = ".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"
_MODULE_HOMES = ".go.module", ".noptrdata"
_BUILD_INFO, _START, _SEGMENTS = b"\xff Go buildinf:", 1 << 16, 32  # it lies at a segment's start
_FUNCTIONS_WORD, _TEXT_WORD = 17, 22  # of the module's data: how many, and where they start
_LAST_WORD, _WITNESSES = 96, 16  # see `_function_data`
_SWITCHES, _INLINE_INDEX, _INLINE_TREE, _NONE = 2, 2, 3, 0xFFFFFFFF
_DEEPEST_INLINING, _MOST_SIZES = 256, 1 << 16
_DAMAGED = struct.error, IndexError


class _Record(NamedTuple):
    """What we use of the runtime's `_func`."""

    name: int
    sizes: int  # this and the next two are tables by pc
    files: int
    lines: int
    table_count: int  # of the further tables by pc, whose places follow the record
    unit: int
    flags: int
    data_count: int  # of the offsets of its data, which follow those


class _Layout(NamedTuple):
    function: str  # a _Record
    inlined: str  # name, and the pc that has the caller's line


_LAYOUTS = {
    0xFFFFFFF0: _Layout("4xI8xIIIIIxBxB", "12xII"),
    0xFFFFFFF1: _Layout("4xI8xIIIII5xBxB", "4xII4x"),  # from Go 1.20
}


class GoFunction(NamedTuple):
    start: int
    end: int
    name: str
    switches: bool  # it sets the stack pointer in a way that `frame_size` does not follow
    record: int  # where it lies in the table


class _Inlining(NamedTuple):
    indexes: int  # the table that gives each pc's entry in the tree
    tree: int  # from the module's `gofunc`


def is_go(elf: ElfFile) -> bool:
    if elf.listed_sections:
        return bool(elf.section(".go.buildinfo") or elf.section(".gopclntab"))
    starts = {s: elf.read(s.offset, min(s.file_size, _START)) for s in elf.segments[:_SEGMENTS]}
    return any(
        any(owner == "Go" for owner, _, _ in notes(data, elf.prefix))
        if segment.type == PT_NOTE
        else segment.writable and _BUILD_INFO in data
        for segment, data in starts.items()
    )


def _homes(elf: ElfFile, names: tuple[str, ...]) -> Iterator[tuple[int, bytes]]:
    """The address and bytes of these sections; or of each segment, if no section is listed."""
    if elf.listed_sections:
        return ((s.address, elf.contents(s)) for s in filter(None, map(elf.section, names)))
    return ((s.address, elf.read(s.offset, s.file_size)) for s in elf.loads[:_SEGMENTS])


class GoTable:
    """Empty for a file that has none. A damaged entry is as good as absent."""

    def __init__(self, binary: Binary) -> None:
        self._binary, self._arch = binary, binary.arch
        self._starts: tuple[int, ...] = ()
        self._functions: dict[int, GoFunction | None] = {}
        if is_go(binary.elf):
            for home in _homes(binary.elf, _TABLE_HOMES):
                with contextlib.suppress(*_DAMAGED):
                    if self._read(*home):
                        break

    def __bool__(self) -> bool:
        return bool(self._starts)

    def _read(self, address: int, data: bytes) -> bool:
        arch = self._arch
        magics = b"|".join(magic.to_bytes(4, arch.order) for magic in _LAYOUTS)
        if not (header := re.search(b"(%s)\0\0([\1\2\4])%c" % (magics, arch.word), data)):
            return False
        self._data = data = data[header.start() :]
        self._layout, self._quantum = _LAYOUTS[int.from_bytes(header[1], arch.order)], header[2][0]
        words = arch.words(data[8 : 8 + 8 * arch.word].ljust(8 * arch.word, b"\0"))
        count, _, _, self._names, self._units, self._files, self._values, self._records = words
        offsets = self._names, self._units, self._files, self._values, self._records
        if count > len(data) // 8 or max(offsets) > len(data):
            return False
        if (module := self._module(address + header.start(), count)) is None:
            return False
        self._module_at, self._address = module, address + header.start()
        self._text = self._module_word(_TEXT_WORD)
        self._starts = self._unpack(f"{2 * count + 1}I", self._records)[::2]
        return True

    def _module(self, header: int, count: int) -> int | None:
        """Found by a slice's length and capacity, which unlike pointers need no relocation."""
        elf, word = self._binary.elf, self._arch.word
        sizes = re.escape((count + 1).to_bytes(word, self._arch.order) * 2)
        for address, data in _homes(elf, _MODULE_HOMES):
            for found in re.finditer(sizes, data):
                module = address + found.start() - _FUNCTIONS_WORD * word
                if self._binary.read_pointer(module) == header:
                    return module
        return None

    def _module_word(self, number: int) -> int:
        return self._binary.read_pointer(self._module_at + self._arch.word * number) or 0

    @cached_property
    def _function_data(self) -> int | None:
        """The module's `gofunc`, which the trees of inlined calls are counted from.

        Releases move it without a new magic: it is word 38 in Go 1.18, 40 in 1.20 and 43 in 1.27.
        So each word is tried on a few functions, and the one that gives their trees is taken.
        """
        trees = ((function, self._inlining(function)) for function in self._all())
        witnesses = list(islice(((f, tree) for f, tree in trees if tree), _WITNESSES))

        def votes(base: int) -> int:
            return sum(self._has_tree_at(base, *witness) for witness in witnesses)

        best = max(map(self._module_word, range(_TEXT_WORD, _LAST_WORD)), key=votes)
        return best if 2 * votes(best) > len(witnesses) else None

    def _has_tree_at(self, base: int, function: GoFunction, inlining: _Inlining) -> bool:
        """A tree's first entry has a name, and is called from the function's own code."""
        with contextlib.suppress(*_DAMAGED):
            name, offset = self._inlined_call(base + inlining.tree, 0)
            is_name = name > 0 and self._data[self._names + name - 1] == 0
            is_inside = offset < function.end - function.start
            return is_name and is_inside and self._value(inlining.indexes, offset) < 0
        return False

    def _inlining(self, function: GoFunction) -> _Inlining | None:
        with contextlib.suppress(*_DAMAGED):
            record = self._record(function)
            after = function.record + struct.calcsize("=" + self._layout.function)
            if record.table_count > _INLINE_INDEX and record.data_count > _INLINE_TREE:
                (indexes,) = self._unpack("I", after + 4 * _INLINE_INDEX)
                (tree,) = self._unpack("I", after + 4 * (record.table_count + _INLINE_TREE))
                return None if tree == _NONE else _Inlining(indexes, tree)
        return None

    def _inlined_call(self, tree: int, index: int) -> tuple[int, ...]:
        """Where its name lies, and the offset of a pc that has its caller's line."""
        entry = struct.Struct(self._arch.prefix + self._layout.inlined)
        return entry.unpack(self._binary.read(tree + index * entry.size, entry.size))

    def _record(self, function: GoFunction) -> _Record:
        return _Record._make(self._unpack(self._layout.function, function.record))

    def _unpack(self, fields: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from(self._arch.prefix + fields, self._data, at)

    def at(self, address: int) -> GoFunction | None:
        if not self._starts:
            return None
        index = bisect_right(self._starts, address - self._text) - 1
        return self._nth(index) if 0 <= index < len(self._starts) - 1 else None

    def named(self, name: str) -> list[GoFunction]:
        """There may be two: a function in assembly, and its wrapper for Go's own convention."""
        return self._by_name.get(name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[GoFunction]]:
        functions = defaultdict[str, list[GoFunction]](list)
        for function in self._all():
            functions[function.name].append(function)
        return functions

    def _all(self) -> Iterator[GoFunction]:
        return filter(None, map(self._nth, range(len(self._starts) - 1)))

    def _nth(self, index: int) -> GoFunction | None:
        if index not in self._functions:
            self._functions[index] = None
            with contextlib.suppress(*_DAMAGED):
                start, at, end = self._unpack("III", self._records + 8 * index)
                at += self._records
                record = _Record._make(self._unpack(self._layout.function, at))
                if record.sizes:  # C that Go's own linker has placed has none
                    bounds = self._text + start, self._text + end
                    name, switches = self._name(record.name), bool(record.flags & _SWITCHES)
                    self._functions[index] = GoFunction(*bounds, name, switches, at)
        return self._functions[index]

    def _name(self, offset: int) -> str:
        return text(self._data, self._names + offset)

    def _runs(self, table: int) -> Iterator[tuple[int, int]]:
        """Each value of a table of (change of value, length of code), and its length in bytes."""
        numbers, value = self._numbers(self._values + table), -1
        for count, (change, length) in enumerate(zip(numbers, numbers, strict=False)):
            if not table or not length or (count and not change):
                return
            value += ~(change >> 1) if change & 1 else change >> 1
            yield value, length * self._quantum

    def _value(self, table: int, offset: int) -> int:
        """What such a table holds at an offset; else -1."""
        for value, length in self._runs(table):
            if (offset := offset - length) < 0:
                return value
        return -1

    def _numbers(self, start: int) -> Iterator[int]:
        number = shift = 0
        for byte in memoryview(self._data)[start:]:
            number, shift = number | (byte & 127) << shift, shift + 7
            if byte < 128:
                yield number
                number = shift = 0
            elif shift > 32:
                return

    def text_offset(self, function: GoFunction) -> int:
        """The number by which a type's list of methods names a function, as this table does."""
        return function.start - self._text

    @cached_property
    def addresses(self) -> range:
        """Of this table, up to and with the start of its last function's record."""
        last = max((function.record for function in self._all()), default=0)
        return range(self._address, self._address + last + 4)

    def first_return(self, function: GoFunction) -> int:
        """The made-up return address that lies just inside a function, as in `runtime.goexit`."""
        return function.start + self._quantum

    def frame_size(self, function: GoFunction, address: int) -> int | None:
        """How far the stack pointer has fallen since the function's entry."""
        size = self._value(self._record(function).sizes, address - function.start)
        return size if size >= 0 else None

    def frame_sizes(self, function: GoFunction) -> Iterator[tuple[int, int | None]]:
        """Each address from which on `frame_size` is another, and what it is."""
        address = function.start
        for size, length in islice(self._runs(self._record(function).sizes), _MOST_SIZES):
            yield address, size if size >= 0 else None
            if (address := address + length) >= function.end:
                return
        yield address, None

    def line_changes(self, function: GoFunction) -> list[int]:
        """The addresses at which `sources` may change, in order."""
        record, inlining = self._record(function), self._inlining(function)
        found = set[int]()
        for table in record.files, record.lines, inlining.indexes if inlining else 0:
            lengths = (length for _, length in islice(self._runs(table), _MOST_SIZES))
            found.update(accumulate(lengths, initial=function.start))
        return sorted(found)

    def sources(self, function: GoFunction, address: int) -> list[tuple[str, str, int]]:
        """The name, file and line of each inlined function, innermost first, and then its own."""
        with contextlib.suppress(*_DAMAGED):
            return list(self._sources(function, address - function.start))
        return []

    def _sources(self, function: GoFunction, offset: int) -> Iterator[tuple[str, str, int]]:
        record, inlining = self._record(function), self._inlining(function)
        for _ in range(_DEEPEST_INLINING):
            if (number := self._value(record.files, offset)) < 0:
                return
            (path,) = self._unpack("I", self._units + 4 * (record.unit + number))
            place = text(self._data, self._files + path), self._value(record.lines, offset)
            if not inlining or (index := self._value(inlining.indexes, offset)) < 0:
                yield function.name, *place
                return
            if self._function_data is None:
                break
            name, offset = self._inlined_call(self._function_data + inlining.tree, index)
            if offset >= function.end - function.start:
                break
            yield self._name(name), *place
        raise IndexError(offset)
