"""A Breakpad symbol file: a line of text for each function, source line and row of its tables.

Its addresses count from the first byte of the binary that is mapped. The file is indexed by
functions, whose records are read when an address asks for them. A record that makes no sense is
passed over, as Breakpad does.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from unspool.memo import Memo

_HEX, _NUMBER, _REST = rb"([0-9a-fA-F]{1,16})", rb"(\d{1,10})", rb"([^\r\n]*)"
_MODULE = re.compile(rb"(?:\xef\xbb\xbf)?MODULE \S+ (\S+) ([0-9a-fA-F]{32})")
_CODE_ID = re.compile(rb"\nINFO CODE_ID ([0-9a-fA-F]+)")
_FUNC = re.compile(rb"\nFUNC (?:m )?%b %b \w+ ?" % (_HEX, _HEX))
_PUBLIC = re.compile(rb"\nPUBLIC (?:m )?%b \w+ ?" % _HEX)
_STACK_INIT = re.compile(rb"\nSTACK CFI INIT %b %b " % (_HEX, _HEX))
_STACK_ROW = re.compile(rb"\r?\nSTACK CFI %b %b" % (_HEX, _REST))
_FILE = re.compile(rb"\nFILE %b %b" % (_NUMBER, _REST))
_ORIGIN = re.compile(rb"\nINLINE_ORIGIN %b %b" % (_NUMBER, _REST))
_LINE = re.compile(rb"\n%b %b %b %b" % (_HEX, _HEX, _NUMBER, _NUMBER))
_INLINE = re.compile(rb"\nINLINE %b %b %b %b((?: %b %b)+)" % (*[_NUMBER] * 4, _HEX, _HEX))
_END_OF_FUNCTION = re.compile(rb"\n(?:FUNC|PUBLIC|STACK) ")
_TEXT = re.compile(rb"[^\r\n]{0,65536}")
_NO_NAMES = "", "<name omitted>"  # dump_syms writes the latter where the DWARF has none
_PAGE = 4096
HEADER_SIZE = 4096  # bytes, that hold the MODULE and INFO records


class Header(NamedTuple):
    machine: str
    identifier: str  # as `module_id` gives it
    build_id: str | None


class Function(NamedTuple):
    start: int
    name: str
    is_sized: bool  # or else the address may be in a later function, which has no record


class SourceLine(NamedTuple):
    inlined: str | None  # the function that it is in, unless that is the real one
    file: str | None
    line: int | None


class StackRecords(NamedTuple):
    """Those of one STACK CFI INIT. Each of `changes` holds from the same place in `starts` on."""

    end: int
    starts: list[int]
    changes: list[str]


class _Record(NamedTuple):
    start: int
    end: int  # 0 for a PUBLIC
    rest: int  # where in the file its name or its rules are


class _Line(NamedTuple):
    start: int
    end: int
    line: int
    file: int


class _Call(NamedTuple):
    """One that was inlined."""

    start: int
    end: int
    line: int
    file: int
    callee: int


class _Body(NamedTuple):
    lines: list[_Line]
    calls: dict[int, list[_Call]]  # by depth


_Ranged = TypeVar("_Ranged", _Record, _Line, _Call)


def module_id(build_id: str) -> str:
    """The first 16 bytes as a GUID, whose first three fields are reversed; and an age of 0."""
    data = bytes.fromhex(build_id[: len(build_id) & -2]).ljust(16, b"\0")
    return (data[3::-1] + data[5:3:-1] + data[7:5:-1] + data[8:16]).hex().upper() + "0"


def header_of(opening: bytes) -> Header | None:
    """None if those are not the first bytes of a symbol file."""
    if not (module := _MODULE.match(opening)):
        return None
    code_id = _CODE_ID.search(opening)
    machine, identifier = _text(module[1]), _text(module[2]).upper() + "0"
    return Header(machine, identifier, _text(code_id[1]).lower() if code_id else None)


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _start_of(item: _Record | _Line | _Call) -> int:
    return item.start


def _last_up_to(items: Sequence[_Ranged], address: int) -> _Ranged | None:
    index = bisect_right(items, address, key=_start_of)
    return items[index - 1] if index else None


def _around(items: Sequence[_Ranged], address: int) -> _Ranged | None:
    item = _last_up_to(items, address)
    return item if item and address < item.end else None


def _next_edge(items: Sequence[_Ranged], address: int) -> int | None:
    index, item = bisect_right(items, address, key=_start_of), _around(items, address)
    edges = [each.start for each in items[index : index + 1]] + ([item.end] if item else [])
    return min(edges, default=None)


class SymbolFile:
    """`code_mask` takes off the Thumb bit, which dump_syms leaves in a PUBLIC."""

    def __init__(self, name: str, data: bytes, code_mask: int = -1) -> None:
        self.name, self.data, self._code_mask = name, data, code_mask
        self._bodies = Memo(self._body)

    def function_at(self, address: int) -> Function | None:
        record = _around(self._functions, address) or self._public_at(address)
        if not record or (name := _text(self._rest_of_line(record.rest))) in _NO_NAMES:
            return None
        return Function(record.start, name, record.end > 0)

    def lines_at(self, address: int) -> list[SourceLine]:
        """Of each inlined function, innermost first, and then the real one's."""
        record = _around(self._functions, address)
        lines, calls = self._bodies[record] if record else _Body([], {})
        found, callee = list[SourceLine](), None
        while call := _around(calls.get(len(found), []), address):
            found.append(SourceLine(callee, self._files.get(call.file), call.line or None))
            callee = self._origins.get(call.callee, "??")
        if line := _around(lines, address):
            found.append(SourceLine(callee, self._files.get(line.file), line.line or None))
        else:
            found.append(SourceLine(callee, None, None))
        return found[::-1]

    def holds_until(self, address: int) -> int | None:
        """A later address, before which `lines_at` gives the same. None if it always does."""
        record = _around(self._functions, address)
        lines, calls = self._bodies[record] if record else _Body([], {})
        edges = [_next_edge(self._functions, address), _next_edge(lines, address)]
        edges += [_next_edge(each, address) for each in calls.values()]
        return min(filter(None, edges), default=None)

    def stack_start(self, address: int) -> int | None:
        """Of the STACK CFI INIT around an address."""
        record = _around(self._stack_inits, address)
        return record.start if record else None

    def stack_records(self, start: int) -> StackRecords:
        _, end, at = self._stack_inits[bisect_right(self._stack_inits, start, key=_start_of) - 1]
        rules = self._rest_of_line(at)
        found, at = StackRecords(end, [start], [_text(rules)]), at + len(rules)
        while row := _STACK_ROW.match(self.data, at):
            if found.starts[-1] <= int(row[1], 16) < end:
                found.starts.append(int(row[1], 16))
                found.changes.append(_text(row[2]))
            at = row.end()
        return found

    def shift_for(self, offset: int, size: int) -> int:
        """What turns a file offset into an address, if only one mapping of its code is known.

        With GNU's linkers that is 0. lld and mold put the code some pages further on.
        """
        records = [*self._functions, *self._stack_inits]
        low = min((each.start for each in records), default=offset)
        high = max((each.end for each in records), default=offset)
        return 0 if high <= offset + size else max((low & -_PAGE) - offset, 0)

    def _public_at(self, address: int) -> _Record | None:
        """A PUBLIC has no size. It names what follows it, up to the next function or table."""
        public, *others = (
            _last_up_to(each, address)
            for each in (self._publics, self._functions, self._stack_inits)
        )
        return (
            public
            if public and all(each.start <= public.start for each in others if each)
            else None
        )

    def _rest_of_line(self, at: int) -> bytes:
        found = _TEXT.match(self.data, at)
        return found[0] if found else b""

    def _body(self, function: _Record) -> _Body:
        following = _END_OF_FUNCTION.search(self.data, function.rest)
        place = self.data, function.rest, following.start() if following else len(self.data)
        lines = [
            _Line(int(start, 16), int(start, 16) + int(size, 16), int(line), int(file))
            for start, size, line, file in _LINE.findall(*place)
        ]
        calls: dict[int, list[_Call]] = {}
        for depth, line, file, callee, ranges, _, _ in _INLINE.findall(*place):
            numbers = iter([int(each, 16) for each in ranges.split()])
            calls.setdefault(int(depth), []).extend(
                _Call(start, start + size, int(line), int(file), int(callee))
                for start, size in zip(numbers, numbers, strict=False)
            )
        return _Body(sorted(lines), {depth: sorted(each) for depth, each in calls.items()})

    def _sized(self, pattern: re.Pattern[bytes]) -> Iterator[_Record]:
        for match in pattern.finditer(self.data):
            start = int(match[1], 16)
            yield _Record(start, start + int(match[2], 16), match.end())

    @cached_property
    def _functions(self) -> list[_Record]:
        return sorted(self._sized(_FUNC))

    @cached_property
    def _stack_inits(self) -> list[_Record]:
        return sorted(self._sized(_STACK_INIT))

    @cached_property
    def _publics(self) -> list[_Record]:
        found = (
            _Record(int(each[1], 16) & self._code_mask, 0, each.end())
            for each in _PUBLIC.finditer(self.data)
        )
        return sorted(found, key=_start_of)

    @cached_property
    def _files(self) -> dict[int, str]:
        return {int(number): _text(path) for number, path in _FILE.findall(self.data)}

    @cached_property
    def _origins(self) -> dict[int, str]:
        return {int(number): _text(name) for number, name in _ORIGIN.findall(self.data)}
