"""The framing of a Sysprof capture: a header, then frames that each state their length."""

import io
import re
from collections.abc import Container, Iterator
from enum import IntEnum
from struct import Struct
from typing import BinaryIO, cast

from unspool.errors import FormatError
from unspool.sources.holes import Framing, Hole, after_hole

MAGIC = (0xFDCA975E).to_bytes(4, "little")  # in either byte order
HEADER_SIZE, FRAME_HEADER_SIZE = 256, 24
TYPE_AT = 16  # in a frame
_INDEX = slice(88, 96)  # in the header: the file offset of the last index frame
_CHUNK = 1 << 20
_FRAME_START = re.compile(rb"(?=.{%d}[\x01-\x1f]\0\0\0)" % TYPE_AT, re.S)  # a type, and its padding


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
        self.damage: str | None = None  # why it ends early
        self.holes: list[Hole] = []
        self._framing = Framing(_FRAME_START, FRAME_HEADER_SIZE, self._likely_length)

    def _likely_length(self, data: bytes, at: int) -> int:
        length: int = self._length_at(data, at)[0]
        return length if _is_possible(length) and _FRAME_START.match(data, at) else 0

    def _read(self) -> bytes:
        return self._file.read1(_CHUNK)

    def header_without_index(self) -> bytes:
        """For a copy in which frames have moved."""
        return self.header[: _INDEX.start] + bytes(8) + self.header[_INDEX.stop :]

    def batches(self) -> Iterator[list[bytes]]:
        """The frames as they come: none is held back while a pipe is waited on."""
        data = b""
        while chunk := self._read():
            data, at, frames = data + chunk, 0, []
            while at + FRAME_HEADER_SIZE <= len(data):
                (length,) = self._length_at(data, at)
                if not _is_possible(length):
                    hole_at = self.bytes_read + at
                    skipped, data = after_hole(data[at:], self._read, self._framing)
                    self.holes.append(Hole(hole_at, skipped))
                    self.bytes_read, at = hole_at + skipped, 0
                    continue
                if at + length > len(data):
                    break
                frames.append(data[at : at + length])
                at += length
            data = data[at:]
            self.bytes_read += at
            yield frames
        if data:
            self.damage = f"it ends in the middle of the frame at byte {self.bytes_read}"

    def early_frames(self, types: Container[int]) -> list[bytes]:
        """The frames of these types, before `batches` is begun. A pipe has none."""
        file, frames = self._file, list[bytes]()
        if not file.seekable():
            return frames
        first = at = file.tell()
        while len(head := file.read(FRAME_HEADER_SIZE)) == FRAME_HEADER_SIZE:
            (length,) = self._length_at(head)
            if not _is_possible(length):
                length = after_hole(head, self._read, self._framing).skipped
            elif head[TYPE_AT] in types:
                frames.append(head + file.read(length - FRAME_HEADER_SIZE))
            at = file.seek(at + length)
        file.seek(first)
        return frames


def _is_possible(length: int) -> bool:
    return length >= FRAME_HEADER_SIZE and not length % 8
