"""The lines that unspool.h prints. docs/in-process.md gives their format."""

import binascii
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from unspool.arch import ARCHES, Arch
from unspool.errors import FormatError
from unspool.walk.mappings import Mapping

_MARK = re.compile(rb"@unspool\s+\d")
_LINE = re.compile(rb"(@unspool\s+\d{1,10}\s(?:(?!@unspool\s).)*?)\s+\*([0-9a-f]{4})")
_NUMBER = "(0x[0-9a-f]{1,16})"
_PLACE = rf"{_NUMBER} (-|[0-9a-f]+) (\S+)"
_BEGIN = re.compile(rf"begin (\w+)(?: signal (\d{{1,3}})(?: {_NUMBER})?)?")
_FRAME = re.compile(rf"#(\d{{1,10}}) (pc|ra) {_NUMBER} {_PLACE}")
_MAP = re.compile(rf"map {_NUMBER} {_NUMBER} {_PLACE}")
_MEMORY = re.compile(rf"mem {_NUMBER} ((?:[0-9a-f]{{2}})+)")
_REGISTERS = re.compile(r"reg(?: \w+=[0-9a-f]{1,16})+")


class Begin(NamedTuple):
    arch: Arch
    signal: int | None
    fault_address: int | None


class Address(NamedTuple):
    number: int
    interrupted: bool
    address: int
    offset: int  # in the file
    path: str
    build_id: str | None


class Memory(NamedTuple):
    address: int
    data: bytes


Record = Begin | Address | Mapping | Memory | dict[str, int] | None  # None is the end


class Line(NamedTuple):
    before: bytes  # what the log has put around it
    after: bytes
    tid: int
    record: Record


def _place(offset: str, build_id: str, path: str) -> tuple[int, str, str | None]:
    name = "" if path == "-" else unquote(path, errors="surrogateescape")
    return int(offset, 16), name.removesuffix(" (deleted)"), None if build_id == "-" else build_id


def _record(text: str) -> Record:
    if found := _FRAME.fullmatch(text):
        place = _place(*found.groups()[3:])
        return Address(int(found[1]), found[2] == "pc", int(found[3], 16), *place)
    if found := _MEMORY.fullmatch(text):
        return Memory(int(found[1], 16), bytes.fromhex(found[2]))
    if found := _MAP.fullmatch(text):
        return Mapping(int(found[1], 16), int(found[2], 16), *_place(*found.groups()[2:]))
    if _REGISTERS.fullmatch(text):
        return {name: int(value, 16) for name, value in re.findall(r"(\w+)=(\w+)", text)}
    if (found := _BEGIN.fullmatch(text)) and found[1] in ARCHES:
        signal, address = found.group(2, 3)
        return Begin(
            ARCHES[found[1]], int(signal) if signal else None, int(address, 16) if address else None
        )
    if text != "end":
        raise FormatError("it is of a kind that this version does not know")
    return None


def parse(line: bytes) -> Line | None:
    """None for any other line. Raises FormatError for one of these that is damaged."""
    if not _MARK.search(line):
        return None
    if not (found := _LINE.search(line)):
        raise FormatError("it is cut short")
    words = found[1].split()
    if binascii.crc_hqx(b" ".join(words), 0) != int(found[2], 16):
        raise FormatError("its checksum is wrong")
    record = _record(b" ".join(words[2:]).decode(errors="replace"))
    return Line(line[: found.start()], line[found.end() :], int(words[1]), record)


@dataclass
class State:
    """The registers, code mappings and stack of one backtrace, as far as its lines have come."""

    arch: Arch
    registers: dict[str, int] = field(default_factory=dict)
    mappings: list[Mapping] = field(default_factory=list)
    pieces: list[Memory] = field(default_factory=list)

    @property
    def can_be_unwound(self) -> bool:
        return {"pc", self.arch.abi.stack_pointer} <= self.registers.keys()

    def read(self, address: int, size: int) -> bytes:
        """As many of these bytes as were printed, up to the first gap."""
        found = b""
        for start, data in self.pieces:
            if 0 <= (skip := address + len(found) - start) < len(data):
                found += data[skip:]
        return found[:size]
