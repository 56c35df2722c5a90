"""The framing of a Sysprof capture: a header, then frames that each state their length."""

import io
from collections.abc import Container, Iterator
from enum import IntEnum
from struct import Struct
from typing import BinaryIO, cast

from unspool.errors import FormatError

MAGIC = (0xFDCA975E).to_bytes(4, "little")  # in either byte order
HEADER_SIZE, FRAME_HEADER_SIZE = 256, 24
TYPE_AT = 16  # in a frame
_INDEX = slice(88, 96)  # in the header: the file offset of the last index frame
_CHUNK = 1 << 20


class Type(IntEnum):
    SAMPLE = 2
    MAP = 3
    PROCESS = 4
    FORK = 5
    EXIT = 6
    FILE_CHUNK = 13
    STACK_USER = 18


class FrameStream:
    """Reads a file or a pipe. Raises FormatError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = cast(io.BufferedIOBase, file)
        self.header = file.read(HEADER_SIZE)
        if not self.header.startswith(MAGIC):
            raise FormatError("it is not a Sysprof capture" if self.header else "it is empty")
        if len(self.header) < HEADER_SIZE:
            raise FormatError("it is cut off in its header")
        self.prefix = "<" if self.header[5] & 1 else ">"
        self._length_at = Struct(self.prefix + "H").unpack_from
        self.bytes_read = HEADER_SIZE  # as far as the frames are whole
        self.damage: str | None = None

    def header_without_index(self) -> bytes:
        """For a copy in which frames have moved."""
        return self.header[: _INDEX.start] + bytes(8) + self.header[_INDEX.stop :]

    def batches(self) -> Iterator[list[bytes]]:
        """The frames as they come: none is held back while a pipe is waited on."""
        data = b""
        while not self.damage and (chunk := self._file.read1(_CHUNK)):
            data, at, frames = data + chunk, 0, []
            while at + FRAME_HEADER_SIZE <= len(data):
                (length,) = self._length_at(data, at)
                if not _is_possible(length):
                    self.damage = f"the frame at byte {self.bytes_read + at} has a bad length"
                if self.damage or at + length > len(data):
                    break
                frames.append(data[at : at + length])
                at += length
            data = data[at:]
            self.bytes_read += at
            yield frames
        if data and not self.damage:
            self.damage = f"it ends in the middle of the frame at byte {self.bytes_read}"

    def ahead(self, types: Container[int]) -> list[bytes]:
        """The frames of these types, before `batches` is begun. A pipe has none."""
        file, frames = self._file, list[bytes]()
        if not file.seekable():
            return frames
        first = at = file.tell()
        while len(head := file.read(FRAME_HEADER_SIZE)) == FRAME_HEADER_SIZE:
            (length,) = self._length_at(head)
            if not _is_possible(length):
                break
            if head[TYPE_AT] in types:
                frames.append(head + file.read(length - FRAME_HEADER_SIZE))
            at = file.seek(at + length)
        file.seek(first)
        return frames


def _is_possible(length: int) -> bool:
    return length >= FRAME_HEADER_SIZE and not length % 8
