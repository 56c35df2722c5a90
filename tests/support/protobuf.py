"""pprof messages made by hand, with the field numbers of profile.proto."""

from collections.abc import Iterable, Sequence


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([128 | number & 127]) + varint(number >> 7)


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def numbers(*values: int) -> bytes:
    """As fields 1, 2 and so on."""
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


def packed(values: Iterable[int]) -> bytes:
    return b"".join(map(varint, values))


class Pprof:
    """Its `fields` and `string_fields` can be changed or reordered before they are joined."""

    def __init__(self, *sample_types: str) -> None:
        """Each is TYPE/UNIT."""
        self._strings, self._last_id = {"": 0}, 200  # so that an id takes two bytes
        self.fields = [field(1, self.value_type(each)) for each in sample_types]

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def value_type(self, text: str) -> bytes:
        return numbers(*map(self.string, text.split("/")))

    def _entry(self, table: int, *values: int, rest: bytes = b"") -> int:
        self._last_id += 1
        self.fields.append(field(table, numbers(self._last_id, *values) + rest))
        return self._last_id

    def mapping(self, start: int, limit: int, offset: int, path: str, build_id: str = "") -> int:
        return self._entry(3, start, limit, offset, self.string(path), self.string(build_id))

    def location(self, *names: str, mapping: int = 0, address: int = 0) -> int:
        """Inlined functions come first."""
        functions = [self._entry(5, self.string(name), self.string(name)) for name in names]
        lines = b"".join(field(4, numbers(function, 1)) for function in functions)
        return self._entry(4, mapping, address, rest=lines)

    def sample(self, locations: Sequence[int], *values: int) -> None:
        self.fields.append(field(2, field(1, packed(locations)) + field(2, packed(values))))

    @property
    def string_fields(self) -> list[bytes]:
        return [field(6, text.encode()) for text in self._strings]

    def __bytes__(self) -> bytes:
        return b"".join(self.fields + self.string_fields)
