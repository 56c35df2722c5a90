"""Names for kernel frames. Sysprof puts a copy of /proc/kallsyms in its captures."""

import contextlib
import struct
import tempfile
import zlib
from functools import cached_property
from pathlib import Path

from unspool.binary.elf import text
from unspool.frames import Frame, Kind, Method
from unspool.symbolize.demangle import function_name, function_suffix
from unspool.symbolize.kernel import Kallsyms

_PATH_AT, _DATA_AT = 28, 284  # in a FILE_CHUNK frame
_PLAIN, _PACKED = "/proc/kallsyms", "/proc/kallsyms.gz"
_LARGEST = 1 << 28


class Kernel:
    def __init__(self, prefix: str, kallsyms: Path | None) -> None:
        self._prefix, self._given = prefix, kallsyms
        self._copies = {_PLAIN: bytearray(), _PACKED: bytearray()}
        self.lacks_names = False

    def take_chunk(self, frame: bytes) -> None:
        if len(frame) > _DATA_AT and (path := text(frame, _PATH_AT)) in self._copies:
            (length,) = struct.unpack_from(self._prefix + "26xH", frame)
            self._copies[path] += frame[_DATA_AT : _DATA_AT + length]

    @cached_property
    def _kallsyms(self) -> Kallsyms | None:
        if self._given:
            return Kallsyms(self._given, None)
        data = bytes(self._copies[_PLAIN])
        with contextlib.suppress(zlib.error):
            data = data or zlib.decompressobj(31).decompress(self._copies[_PACKED], _LARGEST)
        if not data:
            self.lacks_names = True
            return None
        with tempfile.NamedTemporaryFile(prefix="kallsyms-") as file:
            file.write(data)
            file.flush()
            kallsyms = Kallsyms(Path(file.name), None)
            kallsyms.at(0, moves=False)  # which reads it
        return kallsyms

    def frame(self, address: int, method: Method, interrupted: bool) -> Frame:
        frame = Frame(address, Kind.KERNEL, method, module="[kernel.kallsyms]")
        if found := self._kallsyms and self._kallsyms.at(address - (not interrupted), moves=False):
            name, start = found
            return frame._replace(
                function=function_name(name),
                function_offset=address - start,
                function_suffix=function_suffix(name),
            )
        return frame
