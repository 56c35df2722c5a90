"""From a frame's code object to its function, file and line. Each object's type is checked."""

from typing import NamedTuple

from unspool import limits
from unspool.diagnosis.cpython.layouts import Layout
from unspool.diagnosis.cpython.lines import line_at
from unspool.diagnosis.cpython.memory import Broken, Fields, Memory
from unspool.diagnosis.cpython.states import Position
from unspool.memo import Memo

# In a type object, in words from its own type: tp_basicsize, tp_itemsize and tp_flags.
_BASIC_SIZE, _ITEM_SIZE, _FLAGS = 3, 4, 20
_IS_BYTES, _IS_STR = 1 << 27, 1 << 28  # among those flags
_INSTRUCTION = 2  # bytes


class Source(NamedTuple):
    function: str
    file: str
    line: int | None


class _Type(NamedTuple):
    basic_size: int
    item_size: int
    flags: int


class _Code(NamedTuple):
    name: str
    file: str
    first_line: int
    lines: bytes
    size: int  # of its bytecode
    copies: int | None  # where the list of the threads' copies of that is


class Objects:
    """Reads each object once."""

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory, self._layout, self._word = memory, layout, memory.arch.word
        self._types, self._strings = Memo(self._read_type), Memo(self._read_string)
        self._codes, self._tables = Memo(self._read_code), Memo(self._read_table)
        self.source_of = Memo(self._find_source).__getitem__
        self._bytes_to_read = self._bytes_to_search = limits.PYTHON_LINE_TABLES.most

    def _find_source(self, position: Position) -> Source | None:
        """None for the frame that 3.13 puts around an `__init__` to check what that returns."""
        code = self._codes[position.code]
        if code.name == code.file == "__init__" and not code.first_line:
            return None
        bytecode = position.code + self._layout.code_bytecode
        if position.copy and code.copies:
            bytecode = self._memory.word(code.copies + (1 + position.copy) * self._word)
        offset = position.instruction - bytecode
        if not -_INSTRUCTION <= offset <= code.size:
            raise Broken
        self._bytes_to_search -= len(code.lines)
        line = line_at(code.lines, code.first_line, offset) if self._bytes_to_search > 0 else None
        return Source(code.name, code.file, line)

    def _read_type(self, address: int) -> _Type:
        start = self._layout.object_type
        fields = self._memory.struct(address, start + _FLAGS * self._word)
        return _Type(
            *(fields.word(start + n * self._word) for n in (_BASIC_SIZE, _ITEM_SIZE, _FLAGS))
        )

    def _type_of(self, instance: Fields) -> _Type:
        return self._types[instance.word(self._layout.object_type)]

    def _read_code(self, address: int) -> _Code:
        """Its type's sizes also show that the layout is that of this build."""
        at, count = self._layout, self._layout.object_type + self._word
        last = max(count, at.code_name, at.code_file, at.code_first_line, at.code_lines)
        code = self._memory.struct(address, max(last, at.code_copies or 0))
        kind = self._type_of(code)
        if kind.basic_size != at.code_bytecode or kind.item_size != _INSTRUCTION:
            raise Broken
        return _Code(
            name=self._strings[code.word(at.code_name)],
            file=self._strings[code.word(at.code_file)],
            first_line=code.int32(at.code_first_line),
            lines=self._tables[code.word(at.code_lines)],
            size=_INSTRUCTION * code.word(count),
            copies=None if at.code_copies is None else code.word(at.code_copies),
        )

    def _read_table(self, address: int) -> bytes:
        count = self._layout.object_type + self._word
        header = self._memory.struct(address, count)
        if not self._type_of(header).flags & _IS_BYTES:
            raise Broken
        if (size := header.word(count)) > self._bytes_to_read:
            return b""
        self._bytes_to_read -= size
        return self._memory.read(address + self._layout.bytes_data, size)

    def _read_string(self, address: int) -> str:
        at, order = self._layout, self._memory.arch.order
        header = self._memory.struct(address, max(at.object_type, at.str_length, at.str_state))
        state = header.int32(at.str_state)

        def bits(first: int, count: int) -> int:
            """A big-endian compiler fills a bit field from the top."""
            first += at.str_kind_bit
            return state >> (first if order == "little" else 32 - first - count) & (1 << count) - 1

        width, is_compact, is_ascii = bits(0, 3), bits(3, 1), bits(4, 1)
        if not self._type_of(header).flags & _IS_STR or width not in (1, 2, 4):
            raise Broken
        if not is_compact:  # an instance of a subclass
            start = self._memory.word(address + at.str_other_data)
        else:
            start = address + (at.str_ascii_data if is_ascii else at.str_other_data)
        length = min(header.word(at.str_length), limits.PYTHON_NAME.most)
        data = self._memory.read(start, length * width)
        encoding = "latin-1" if width == 1 else f"utf-{8 * width}-{order[0]}e"
        try:  # a path's bytes that are not UTF-8 are lone surrogates
            return data.decode(encoding, "surrogatepass")
        except UnicodeDecodeError:
            raise Broken from None
