"""The messages of pprof's profile.proto, with their references to each other resolved."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from unspool import limits
from unspool.errors import FormatError
from unspool.memo import Memo
from unspool.sources.pprof import wire
from unspool.sources.pprof.wire import as_bytes, as_number, as_packed

T = TypeVar("T")

# The numbers of fields: of Profile, of Sample, and of Location.
_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING = _TABLES = range(1, 7)
_PERIOD_TYPE, _PERIOD, _COMMENT, _DEFAULT_SAMPLE_TYPE = 11, 12, 13, 14
_LOCATION_IDS, _VALUES, _LABEL = 1, 2, 3
_ID, _MAPPING_ID, _ADDRESS, _LINE = 1, 2, 3, 4

_TELLING_FIELDS = 4  # damage after these is a pprof profile's, and is reported as that
_NOT_TEXT = re.compile(rb"[\0-\x08]")  # as the key of every id is, and the first string's length


class ValueType(NamedTuple):
    type: str
    unit: str


class Mapping(NamedTuple):
    start: int
    limit: int
    offset: int
    path: str
    build_id: str


class Function(NamedTuple):
    name: str
    system_name: str
    file: str


class Line(NamedTuple):
    function: Function
    line: int


class Location(NamedTuple):
    mapping: Mapping | None
    address: int
    lines: list[Line]  # inlined functions first; none if it has not been symbolized


class Label(NamedTuple):
    key: str
    value: str | int


class Sample(NamedTuple):
    location_ids: list[bytes]  # as varints, innermost first
    values: list[int]  # one for each sample type
    labels: tuple[bytes, ...]  # for Message.label


def is_pprof(start: bytes) -> bool:
    """Whether a file's first bytes are no text, and begin with fields such as a Profile has."""
    known = 0
    try:
        for number, value in wire.Decoder().fields(start):
            if number <= _DEFAULT_SAMPLE_TYPE:
                is_delimited = number in _TABLES or number == _PERIOD_TYPE
                if number != _COMMENT and not isinstance(value, bytes if is_delimited else int):
                    return False
                if (known := known + 1) == _TELLING_FIELDS:
                    break
    except wire.CutShort:  # by the end of `start`; the first field may be a long sample
        known += start.startswith(bytes([_SAMPLE << 3 | wire.DELIMITED]))
    except FormatError:
        return False
    return bool(known and _NOT_TEXT.search(start))


def _entry(table: dict[int, T], id: int, what: str) -> T:
    if id not in table:
        raise FormatError(f"it has no {what} {id}")
    return table[id]


def _add(table: dict[int, T], id: int, entry: T, what: str) -> None:
    if id in table:
        raise FormatError(f"two {what}s have the id {id}")
    table[id] = entry


class Message:
    """A Profile. It and its methods raise FormatError."""

    def __init__(self, data: bytes) -> None:
        self._decoder = wire.Decoder()
        tables, others = self._split(data)
        self._samples = tables[_SAMPLE]
        self._strings = [
            text[: limits.DEMANGLED_NAME.most].decode(errors="backslashreplace")
            for text in tables[_STRING]
        ]
        if self._strings[:1] != [""]:
            raise FormatError("its table of strings is missing")
        limits.EVENTS.check(len(tables[_SAMPLE_TYPE]))
        self.sample_types = list(map(self._value_type, tables[_SAMPLE_TYPE]))
        if not self.sample_types:
            raise FormatError("it has no sample type")
        self.default_sample_type = self._string(as_number(others.get(_DEFAULT_SAMPLE_TYPE, 0)))
        self.period_type = self._value_type(as_bytes(others.get(_PERIOD_TYPE, b"")))
        self.period = wire.signed(as_number(others.get(_PERIOD, 0)))

        self.mappings: dict[int, Mapping] = {}
        self._functions: dict[int, Function] = {}
        self._locations: dict[int, Location] = {}
        self._line_count = 0
        self._line = Memo(self._new_line)
        for entry in tables[_MAPPING]:
            self._add_mapping(entry)
        for entry in tables[_FUNCTION]:
            self._add_function(entry)
        for entry in tables[_LOCATION]:
            self._add_location(entry)

    def _split(self, data: bytes) -> tuple[dict[int, list[bytes]], dict[int, wire.Value]]:
        """The entries of each table and the other fields, by number. They come in any order."""
        tables: dict[int, list[bytes]] = {number: [] for number in _TABLES}
        others: dict[int, wire.Value] = {}
        for number, value in self._decoder.fields(data):
            if (table := tables.get(number)) is not None:
                table.append(as_bytes(value))
                limits.PPROF_ENTRIES.check(len(table))
            elif number <= _DEFAULT_SAMPLE_TYPE:
                others[number] = value
        return tables, others

    def _string(self, index: int) -> str:
        if index >= len(self._strings):
            raise FormatError(f"it has no string {index}")
        return self._strings[index]

    def _value_type(self, data: bytes) -> ValueType:
        return ValueType(*map(self._string, self._decoder.numbers(data, 2)))

    def _add_mapping(self, data: bytes) -> None:
        id, start, limit, offset, path, build_id = self._decoder.numbers(data, 6)
        mapping = Mapping(start, limit, offset, self._string(path), self._string(build_id))
        _add(self.mappings, id, mapping, "mapping")

    def _add_function(self, data: bytes) -> None:
        id, *texts = self._decoder.numbers(data, 4)
        _add(self._functions, id, Function(*map(self._string, texts)), "function")

    def _new_line(self, data: bytes) -> Line:
        id, line = self._decoder.numbers(data, 2)
        function = _entry(self._functions, id, "function") if id else Function("", "", "")
        return Line(function, wire.signed(line))

    def _add_location(self, data: bytes) -> None:
        id, mapping, address, lines = 0, None, 0, []
        for number, value in self._decoder.fields(data):
            if number == _LINE:
                lines.append(self._line[as_bytes(value)])
                self._line_count += 1
                limits.PPROF_ENTRIES.check(self._line_count)
            elif number == _ID:
                id = as_number(value)
            elif number == _MAPPING_ID:  # pprof itself lets one be missing
                mapping = self.mappings.get(as_number(value))
            elif number == _ADDRESS:
                address = as_number(value)
        _add(self._locations, id, Location(mapping, address, lines), "location")

    def location(self, id: bytes) -> Location:
        return _entry(self._locations, wire.decoded(id), "location")

    def label(self, data: bytes) -> Label:
        key, text, number = self._decoder.numbers(data, 3)
        return Label(self._string(key), self._string(text) if text else wire.signed(number))

    def samples(self) -> Iterator[Sample]:
        limits.PPROF_VALUES.check(len(self._samples) * len(self.sample_types))
        int64 = Memo[bytes, int](lambda varint: wire.signed(wire.decoded(varint)))
        for data in self._samples:
            ids, packed_values, labels = [], [], []
            for number, value in self._decoder.fields(data):
                if number == _LOCATION_IDS:
                    ids.append(as_packed(value))
                elif number == _VALUES:
                    packed_values.append(as_packed(value))
                elif number == _LABEL:
                    labels.append(as_bytes(value))
            values = wire.varints(b"".join(packed_values), limits.PPROF_VALUES)
            if len(values) != len(self.sample_types):
                raise FormatError("a sample does not have one value for each sample type")
            location_ids = wire.varints(b"".join(ids), limits.PPROF_DEPTH)
            yield Sample(location_ids, list(map(int64.__getitem__, values)), tuple(labels))
