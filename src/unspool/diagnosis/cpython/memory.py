"""Reads of the interpreter's memory that either succeed or end the Python frames."""

from struct import Struct

from unspool.arch import Arch
from unspool.frames import End
from unspool.walk.snapshot import Read


class Broken(Exception):
    """No more frames can be believed."""

    def __init__(self, reason: End = End.BAD_FRAME) -> None:
        self.reason = reason


class Fields:
    """The first bytes of a struct."""

    __slots__ = ("_memory", "data")

    def __init__(self, memory: "Memory", data: bytes) -> None:
        self._memory, self.data = memory, data

    def word(self, offset: int) -> int:
        value: int = self._memory.word_format.unpack_from(self.data, offset)[0]
        return value

    def int32(self, offset: int) -> int:
        return int.from_bytes(self.data[offset : offset + 4], self._memory.arch.order, signed=True)


class Memory:
    def __init__(self, arch: Arch, read: Read) -> None:
        self.arch, self._read = arch, read
        self.word_format = Struct(arch.prefix + ("I" if arch.word == 4 else "Q"))

    def read(self, address: int, size: int) -> bytes:
        if address + size > self.arch.address_mask or len(data := self._read(address, size)) < size:
            raise Broken(End.UNREADABLE_MEMORY)
        return data

    def struct(self, address: int, last_field: int) -> Fields:
        """Up to the word at that offset."""
        if address % self.arch.word:
            raise Broken
        return Fields(self, self.read(address, last_field + self.arch.word))

    def word(self, address: int) -> int:
        return self.struct(address, 0).word(0)
