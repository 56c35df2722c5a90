"""What a JIT compiler says of its code: a perf map file, or a jitdump. Both may still grow."""

import os
import re
import stat
import struct
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from unspool.binary.elf import text
from unspool.errors import FormatError
from unspool.frames import Frame

_ENTRY = re.compile(
    rb"^[ \t]*(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(.*\S)", re.I | re.M
)
_MAGIC = {b"DTiJ": "<", b"JiTD": ">"}
_LOAD, _MOVE, _LINES, _TABLE = 0, 1, 2, 4
_COUNTS_CYCLES = 1  # a flag: its times are not a clock's
_V8 = 0xDEADBEEF  # what V8 puts in the header's padding
_V8_LINE_SHIFT = 0x40  # it adds the size of the header of the ELF file that `perf inject` makes
_V8_SCRIPT = re.compile(r" (.+):\d+:\d+$")  # at the end of a function's name
_CHUNK, _LONGEST_NAME, _ENDS = 1 << 22, 1 << 12, 1 << 12


class Extent(NamedTuple):
    """Bytes of the file."""

    offset: int
    size: int


_NOTHING = Extent(0, 0)


class JitFunction(NamedTuple):
    name: str
    start: int
    size: int
    file: "JitFile"
    time: int = 0  # from when it lay there, by CLOCK_MONOTONIC; 0 if that is not known
    code: Extent = _NOTHING
    lines: Extent = _NOTHING
    table: Extent = _NOTHING

    def named(self, frame: Frame, lookup: int, lines: bool) -> Frame:
        file, line = self.file.source(self, lookup) if lines else (None, None)
        offset, module = frame.address - self.start, self.file.name
        return frame._replace(
            function=self.name, function_offset=offset, file=file, line=line, module=module
        )


class JitFile:
    """A perf map. `name` is its path in a recording's terms. It stays open, so may be deleted."""

    def __init__(self, name: str, path: Path) -> None:
        """Raises OSError or FormatError."""
        # Anybody can leave a link or a FIFO in /tmp.
        if not stat.S_ISREG(path.lstat().st_mode):
            raise FormatError("it is not a regular file")
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        self.name, self._descriptor = name, os.open(path, flags)
        weakref.finalize(self, os.close, self._descriptor)
        self._at = 0

    @property
    def status(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset)

    def continues(self, copy: "JitFile") -> bool:
        """Whether it is the file of which `copy` was made, and has grown since."""
        size = copy.status.st_size
        same = all(
            self.read(at, min(size, _ENDS)) == copy.read(at, _ENDS)
            for at in (0, max(size - _ENDS, 0))
        )
        return same and self.status.st_size > size

    def more(self, growing: bool) -> Iterator[JitFunction]:
        """The functions that were not yet given. A `growing` file may end in half of one."""
        while self._at < self.status.st_size and (data := self.read(self._at, _CHUNK)):
            whole = data.rfind(b"\n") + 1
            if not whole and growing and len(data) < _CHUNK:
                return
            self._at += whole or len(data)
            for start, size, name in _ENTRY.findall(data, 0, whole or len(data)):
                yield JitFunction(text(name), int(start, 16), int(size, 16), self)

    def source(self, function: JitFunction, address: int) -> tuple[str | None, int | None]:
        return None, None

    def eh_frame(self, function: JitFunction) -> bytes:
        return b""


def _is_file_name(data: bytes) -> bool:
    return len(data) > 3 and data.decode(errors="surrogateescape").isprintable()


class JitDump(JitFile):
    """It also has each function's time and bytes, and may have its lines and an unwind table."""

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, path)
        self._prefix, self._is_v8, self._has_times = "<", False, True
        self._pending: dict[int, Extent] = {}  # by type, for the next function
        self._by_index: dict[int, JitFunction] = {}

    def _unpack(self, fields: str, data: bytes, at: int = 0) -> tuple[int, ...]:
        return struct.unpack_from(self._prefix + fields, data, at)

    def _read_header(self) -> None:
        if len(head := self.read(0, 40)) == 40 and head[:4] in _MAGIC:
            self._prefix = _MAGIC[head[:4]]
            size, padding, flags = self._unpack("8xI4xI12xQ", head)
            self._at, self._is_v8 = max(size, 40), padding == _V8
            self._has_times = not flags & _COUNTS_CYCLES

    def more(self, growing: bool) -> Iterator[JitFunction]:
        if not self._at:
            self._read_header()
        end = self.status.st_size
        while self._at and len(data := self.read(self._at, 256)) >= 16:
            kind, size, time = self._unpack("IIQ", data)
            if not 16 <= size <= end - self._at:
                return
            at, self._at = self._at, self._at + size
            time *= self._has_times
            if kind in (_LINES, _TABLE):
                self._pending[kind] = Extent(at + 16, size - 16)
            elif kind == _LOAD and min(size, len(data)) > 56:
                yield self._loaded(data[:size], at, size, time)
            elif kind == _MOVE and min(size, len(data)) >= 64:
                start, index = self._unpack("40xQ8xQ", data)
                if function := self._by_index.get(index):
                    yield function._replace(start=start, time=time)

    def _loaded(self, data: bytes, at: int, size: int, time: int) -> JitFunction:
        start, length, index = self._unpack("32xQQQ", data)
        if 0 not in data[56:]:
            data = self.read(at, min(size, _LONGEST_NAME))
        code_at = data.find(0, 56) + 1
        code = Extent(at + code_at, length) if 0 < code_at <= size - length else _NOTHING
        lines, table = (self._pending.pop(kind, _NOTHING) for kind in (_LINES, _TABLE))
        function = JitFunction(text(data, 56), start, length, self, time, code, lines, table)
        self._by_index[index] = function
        return function

    def source(self, function: JitFunction, address: int) -> tuple[str | None, int | None]:
        if len(data := self.read(*function.lines)) < 16:
            return None, None
        (loaded_at, count), at = self._unpack("QQ", data), 16
        address += loaded_at - function.start + _V8_LINE_SHIFT * self._is_v8
        file = line = None
        script = _V8_SCRIPT.search(function.name) if self._is_v8 else None
        while count and (end := data.find(0, at + 16)) > 0:
            start, number = self._unpack("QI", data, at)
            if start > address:
                break
            if script and not _is_file_name(data[at + 16 : end]):
                # Node 20 writes other memory, of the same length, for a name that is in pieces.
                file, end = script[1], at + 16 + len(script[1].encode())
            elif data[at + 16 : end] != b"\xff":  # which stands for the same file
                file = text(data, at + 16)
            line, count, at = number, count - 1, end + 1
        return file or None, line or None

    def eh_frame(self, function: JitFunction) -> bytes:
        """V8's is left out: it says that all code after a function's first `ret` has no frame."""
        if self._is_v8 or len(data := self.read(*function.table)) < 24:
            return b""
        size, header_size = self._unpack("QQ", data)
        return data[24 : 24 + max(size - header_size, 0)]


class Jit(NamedTuple):
    """What is known of one process's generated code, by address."""

    function_at: Callable[[int], JitFunction | None]
    memory: Callable[[int, int], bytes]
