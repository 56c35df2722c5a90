"""The symbols of a binary's data. A dump asks for only a few, so they are searched, not indexed."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from unspool.binary.elf import SHT_DYNSYM, SHT_SYMTAB, ElfFile, Section, text
from unspool.memo import Memo

_OBJECT = 1
_LONGEST_NAME = 4096
_MOST_SPELLINGS = 64  # places in a string table where one name is tried


class Variable(NamedTuple):
    name: str  # as the linker knows it, but with no version
    address: int
    size: int


class _Row(NamedTuple):
    address: int
    size: int
    name_at: int  # in the table of strings


class _Table:
    def __init__(self, elf: ElfFile, section: Section) -> None:
        self._elf, self._section = elf, section
        self._row = elf.layout("IIIBxH" if elf.word == 4 else "IBxHQQ")

    def _variables(self, rows: bytes) -> Iterator[_Row]:
        """Those that the file defines."""
        if self._elf.word == 4:
            for name, address, size, info, section in self._row.iter_unpack(rows):
                if info & 15 == _OBJECT and section:
                    yield _Row(address, size, name)
        else:
            for name, info, section, address, size in self._row.iter_unpack(rows):
                if info & 15 == _OBJECT and section:
                    yield _Row(address, size, name)

    def _rows(self) -> bytes:
        rows = self._elf.entries(self._section, self._row.size)
        return rows[: len(rows) - len(rows) % self._row.size]

    def named(self, name: str) -> Variable | None:
        """A linker may store a name as the end of a longer one, so nothing need come before it."""
        strings, size = self._elf.contents(self._elf.linked(self._section)), self._row.size
        spellings = re.finditer(re.escape(name.encode()) + b"[\0@]", strings)
        for spelling in islice(spellings, _MOST_SPELLINGS):
            rows, key, at = self._rows(), self._elf.layout("I").pack(spelling.start()), -1
            while (at := rows.find(key, at + 1)) >= 0:
                if not at % size and (row := next(self._variables(rows[at : at + size]), None)):
                    return Variable(name, row.address, row.size)
        return None

    @cached_property
    def _by_address(self) -> list[_Row]:
        return sorted(self._variables(self._rows()))

    def at(self, wanted: int) -> Variable | None:
        index = bisect_right(self._by_address, wanted, key=attrgetter("address"))
        row, strings = index and self._by_address[index - 1], self._elf.linked(self._section)
        if row and strings and wanted < row.address + row.size:
            spelled = text(self._elf.part_of(strings, row.name_at, _LONGEST_NAME))
            return Variable(spelled.partition("@")[0], row.address, row.size)
        return None


class Variables:
    """By the file's own addresses. `files` are a binary and its debug file."""

    def __init__(self, files: Iterable[ElfFile]) -> None:
        self._tables = [
            _Table(elf, section)
            for elf in dict.fromkeys(files)
            for kind in (SHT_DYNSYM, SHT_SYMTAB)
            for section in islice((each for each in elf.sections if each.type == kind), 1)
        ]
        self._named = Memo[str, Variable | None](self._find)

    def _find(self, name: str) -> Variable | None:
        return next(filter(None, (table.named(name) for table in self._tables)), None)

    def named(self, name: str) -> Variable | None:
        return self._named[name]

    def at(self, address: int) -> Variable | None:
        """The one around `address`."""
        return next(filter(None, (table.at(address) for table in self._tables)), None)
