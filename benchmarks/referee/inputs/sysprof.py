"""Writes a Sysprof capture with stack copies, and reads back one with call chains."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from ..arches import Arch

SAMPLE, MAP, PROCESS, FORK, EXIT, FILE_CHUNK, STACK_USER = 2, 3, 4, 5, 6, 13, 18
_HEADER_SIZE = 256
# eu-stacktrace's, by kernel. For the others it has none, and perf's are written.
_MASKS = {"x86_64": 0xFF01FF, "i686": 0x1FF, "armv7l": 0xFFFF, "aarch64": 0x1FFF81FFF}
_ARM_UNDER_AARCH64 = {"x30": "lr"} | {f"x{n}": f"r{n}" for n in range(13)}


class CaptureWriter:
    """`kernel` is for a 32-bit process under a 64-bit one."""

    def __init__(self, file: BinaryIO, arch: Arch, kernel: Arch | None = None) -> None:
        self._file, self._arch, kernel = file, arch, kernel or arch
        mask = _MASKS.get(kernel.uname, -1)
        names = [name for n, name in enumerate(kernel.perf_registers) if mask >> n & 1]
        self._registers = [_ARM_UNDER_AARCH64.get(n, n) for n in names] if kernel != arch else names
        start = struct.pack("<IB?2x64s", 0xFDCA975E, 1, arch.order == "little", b"2026-01-01")
        file.write((start + self._pack("qq", 0, 1 << 62)).ljust(_HEADER_SIZE, b"\0"))

    def _pack(self, layout: str, *values: int | bytes) -> bytes:
        return struct.pack(self._arch.prefix + layout, *values)

    def add_frame(
        self, kind: int, pid: int, body: bytes = b"", time: int = 0, cpu: int = -1
    ) -> None:
        body += bytes(-len(body) % 8)
        self._file.write(self._pack("HhiqB7x", 24 + len(body), cpu, pid, time, kind) + body)

    def add_process(self, pid: int, command_line: str) -> None:
        self.add_frame(PROCESS, pid, command_line.encode() + b"\0")

    def add_fork(self, pid: int, child: int) -> None:
        self.add_frame(FORK, pid, self._pack("i", child))

    def add_map(
        self, pid: int, start: int, end: int, offset: int, path: str, build_id: str = ""
    ) -> None:
        names = f"{path}\0@{build_id}\0" if build_id else f"{path}\0"
        self.add_frame(MAP, pid, self._pack("4Q", start, end, offset, 0) + names.encode())

    def add_file(self, path: str, data: bytes, is_last: bool = True) -> None:
        head = self._pack("?xH256s", is_last, len(data), path.encode())
        self.add_frame(FILE_CHUNK, -1, head + data)

    def add_sample(
        self, pid: int, time: int, registers: Mapping[str, int], stack: bytes, tid: int = 0
    ) -> None:
        """stack runs from the stack pointer up. A register that is not given is zero."""
        values = [self._arch.perf_value(registers.get(name, 0)) for name in self._registers]
        body = self._pack("Qi4x", len(stack), tid or pid) + stack
        body += self._pack(f"II{len(values)}Q", len(values), self._arch.word // 4, *values)
        self.add_frame(STACK_USER, pid, body, time, cpu=1)

    def add_chain(self, pid: int, time: int, chain: Sequence[int]) -> None:
        body = self._pack(f"H2xi{len(chain)}Q", len(chain), pid, *chain)
        self.add_frame(SAMPLE, pid, body, time, cpu=1)


class Chain(NamedTuple):
    cpu: int
    pid: int
    time: int
    tid: int
    addresses: list[int]


def _prefix(capture: bytes) -> str:
    return "<" if capture[5] & 1 else ">"


def frames_in(capture: bytes) -> Iterator[bytes]:
    at = _HEADER_SIZE
    while at < len(capture):
        (length,) = struct.unpack_from(_prefix(capture) + "H", capture, at)
        if length < 24 or length % 8 or at + length > len(capture):
            raise ValueError(f"the frame at byte {at} has the length {length}")
        yield capture[at : at + length]
        at += length


def chains_in(capture: bytes) -> Iterator[Chain]:
    for frame in frames_in(capture):
        if frame[16] == SAMPLE:
            cpu, pid, time, count, tid = struct.unpack_from(_prefix(capture) + "2xhiq8xH2xi", frame)
            addresses = struct.unpack(f"{_prefix(capture)}{count}Q", frame[32:])
            yield Chain(cpu, pid, time, tid, list(addresses))
