"""The wire format of protocol buffers: a message is a run of numbered fields."""

import re
from collections.abc import Iterator

from unspool import limits
from unspool.errors import FormatError

VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5  # the wire types
_FIXED_SIZES = {FIXED_64: 8, FIXED_32: 4}
_ALL_BITS = (1 << 64) - 1
_LONGEST_VARINT = 10
_ONE_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")
_CONTINUING = bytes(range(128, 256))  # the bytes that are not a varint's last

Value = int | bytes | None  # a varint; a delimited field; one of fixed size, which pprof never uses


class CutShort(FormatError):
    def __init__(self) -> None:
        super().__init__("a field runs past the end")


def signed(number: int) -> int:
    """An int64 is sent as its two's complement."""
    return number - (number >> 63 << 64)


def _varint_at(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends. Raises IndexError if the data ends first."""
    number = shift = 0
    while (byte := data[at]) > 127:
        number |= (byte & 127) << shift
        at, shift = at + 1, shift + 7
        if shift >= 7 * _LONGEST_VARINT:
            raise FormatError("a number is too long")
    return (number | byte << shift) & _ALL_BITS, at + 1


def decoded(varint: bytes) -> int:
    number, _end = _varint_at(varint, 0)
    return number


def encoded(number: int) -> bytes:
    """As one varint."""
    groups = [number >> shift & 127 | 128 for shift in range(0, number.bit_length() or 1, 7)]
    groups[-1] &= 127
    return bytes(groups)


def varints(packed: bytes, limit: limits.Limit) -> list[bytes]:
    """Those of a packed field, not yet decoded: most recur, and can be looked up as they are."""
    if len(packed) > limit.most:
        limit.check(len(packed.translate(None, _CONTINUING)))
        limit.check(len(packed) // _LONGEST_VARINT)
    found: list[bytes] = _ONE_VARINT.findall(packed)
    if len(b"".join(found)) != len(packed):
        raise FormatError("a number is too long or has no end")
    return found


class Decoder:
    """Counts the fields of one input at every depth, as each costs time however small it is."""

    def __init__(self) -> None:
        self._count = 0

    def fields(self, data: bytes) -> Iterator[tuple[int, Value]]:
        """Each one's number and value. Raises FormatError."""
        at, end, most = 0, len(data), limits.PPROF_FIELDS.most
        try:
            while at < end:
                self._count += 1
                if self._count > most:
                    limits.PPROF_FIELDS.check(self._count)
                key, at = data[at], at + 1
                if key > 127:
                    key, at = _varint_at(data, at - 1)
                number, wire_type = key >> 3, key & 7
                if not number:
                    raise FormatError("a field has the number 0")
                value: Value = None
                if wire_type in (VARINT, DELIMITED):
                    varint, at = data[at], at + 1
                    if varint > 127:
                        varint, at = _varint_at(data, at - 1)
                    if wire_type == DELIMITED:
                        value, at = data[at : at + varint], at + varint
                    else:
                        value = varint
                elif wire_type in _FIXED_SIZES:
                    at += _FIXED_SIZES[wire_type]
                else:
                    raise FormatError("a field is of no known type")
                if at > end:
                    raise CutShort
                yield number, value
        except IndexError:
            raise CutShort from None

    def numbers(self, data: bytes, count: int) -> list[int]:
        """Fields 1 to `count`, which are varints. One that is absent is 0."""
        found = [0] * count
        for number, value in self.fields(data):
            if number <= count:
                found[number - 1] = as_number(value)
        return found


def as_number(value: Value) -> int:
    if not isinstance(value, int):
        raise FormatError("a field is of the wrong type")
    return value


def as_bytes(value: Value) -> bytes:
    if not isinstance(value, bytes):
        raise FormatError("a field is of the wrong type")
    return value


def as_packed(value: Value) -> bytes:
    """A repeated number comes in packed runs, or in a field for each, or both."""
    return encoded(value) if isinstance(value, int) else as_bytes(value)
