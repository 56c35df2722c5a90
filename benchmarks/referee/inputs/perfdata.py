"""Writes a perf.data file as `perf record` would on the target."""

import io
import struct
from collections.abc import Mapping as Dictionary
from collections.abc import Sequence
from typing import BinaryIO

import zstandard

from ..arches import Arch
from ..corpus import Mapping
from ..elf import PF_R, PF_W, PF_X

CPU_CLOCK, INSTRUCTIONS = (1, 0), (0, 1)  # an event's type and config

_RECORD_COMM, _RECORD_SAMPLE, _RECORD_MMAP2 = 3, 9, 10
_RECORD_FINISHED_ROUND, _RECORD_COMPRESSED = 68, 81
_MISC_USER, _MISC_COMM_EXEC, _MISC_BUILD_ID_SIZE = 2, 1 << 13, 1 << 15
_SAMPLE_BASICS = 1 | 2 | 4 | 1 << 5 | 1 << 8  # IP, TID, TIME, CALLCHAIN, PERIOD
_SAMPLE_STACK_COPY = 1 << 12 | 1 << 13  # REGS_USER, STACK_USER
# disabled, inherit, exclude_kernel, exclude_hv, mmap, comm, enable_on_exec, task,
# sample_id_all, mmap2, comm_exec
_ATTR_FLAGS = (0, 1, 5, 6, 8, 9, 12, 13, 18, 23, 24)
_EXCLUDE_CALLCHAIN_USER = 22
_CONTEXT_USER = 2**64 - 512
_HEADER_BUILD_ID, _HEADER_HOSTNAME, _HEADER_OSRELEASE, _HEADER_ARCH = 2, 3, 4, 6
_HEADER_COMPRESSED = 27
_HEADER_SIZE, _ATTR_SIZE = 104, 128
_DATA_OFFSET = _HEADER_SIZE + _ATTR_SIZE + 16
_MAX_RECORD = 65528
_RING_SIZE, _ZSTD_LEVEL = 129 * 4096, 9


def _padded(text: str, multiple: int) -> bytes:
    data = text.encode()
    return data + bytes(multiple - len(data) % multiple)


class PerfWriter:
    """Call add_process, then add_sample or add_chain with rising times, then finish.

    By default the file is that of `--call-graph dwarf` and takes add_sample. With chains it is
    that of `-g` and takes add_chain. compress is `-z`.
    """

    def __init__(
        self,
        file: BinaryIO,
        arch: Arch,
        *,
        chains: bool = False,
        compress: bool = False,
        event: tuple[int, int] = CPU_CLOCK,
        period: int = 1000,
    ) -> None:
        self._file, self._arch = file, arch
        self._chains, self._event, self._period = chains, event, period
        self._registers = [name for name in arch.perf_registers if name != "-"]
        self._build_ids: dict[str, bytes] = {}
        self._inodes: dict[str, int] = {"": 0}
        self._ring = io.BytesIO()
        self._zstd = zstandard.ZstdCompressor(_ZSTD_LEVEL).compressobj() if compress else None
        self._uncompressed_size = 0
        file.seek(_DATA_OFFSET)

    def _pack(self, layout: str, *values: int) -> bytes:
        return struct.pack(self._arch.prefix + layout, *values)

    def _framed(self, kind: int, misc: int, body: bytes) -> bytes:
        return self._pack("IHH", kind, misc, 8 + len(body)) + body

    def _record(self, kind: int, misc: int, body: bytes) -> None:
        if self._ring.tell() + 8 + len(body) > _RING_SIZE - 4096:
            self._drain()
        self._ring.write(self._framed(kind, misc, body))

    def _drain(self) -> None:
        """Empties the ring buffer. Compressed records are pieces of one unending zstd frame."""
        data, self._ring = self._ring.getvalue(), io.BytesIO()
        self._uncompressed_size += len(data)
        if self._zstd is None:
            self._file.write(data)
        else:
            data = self._zstd.compress(data) + self._zstd.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
            room = _MAX_RECORD - 8
            for at in range(0, len(data), room):
                self._file.write(self._framed(_RECORD_COMPRESSED, 0, data[at : at + room]))
        self._file.write(self._framed(_RECORD_FINISHED_ROUND, 0, b""))

    def add_build_id(self, path: str, build_id: bytes) -> None:
        self._build_ids[path] = build_id

    def add_process(
        self, pid: int, time: int, name: str, mappings: Sequence[Mapping], stack: int | None = None
    ) -> None:
        """stack is the start of the mapping to call [stack]."""
        ids, sample_id = self._pack("II", pid, pid), self._pack("IIQ", pid, pid, time)
        self._record(_RECORD_COMM, _MISC_COMM_EXEC, ids + _padded(name[:15], 8) + sample_id)
        for mapping in mappings:
            self._record(_RECORD_MMAP2, _MISC_USER, ids + self._mmap2(mapping, stack) + sample_id)

    def _mmap2(self, mapping: Mapping, stack: int | None) -> bytes:
        start, end, flags, path, offset = mapping
        inode = self._inodes.setdefault(path, len(self._inodes))
        prot = sum(bit for flag, bit in ((PF_R, 1), (PF_W, 2), (PF_X, 4)) if flags & flag)
        name = path or ("[stack]" if start == stack else "//anon")
        place = self._pack("QQQ", start, end - start, offset if path else start)
        identity = self._pack("IIQQ", 8 if path else 0, 0, inode, 0)
        return place + identity + self._pack("II", prot, 2) + _padded(name, 8)

    def _sample_head(self, pid: int, time: int, pc: int, chain: Sequence[int]) -> bytes:
        head = self._pack("QIIQQ", pc, pid, pid, time, self._period)
        return head + self._pack(f"Q{len(chain)}Q", len(chain), *chain)

    def add_sample(
        self, pid: int, time: int, registers: Dictionary[str, int], stack: bytes | bytearray
    ) -> None:
        """stack runs from the stack pointer up. A register that is not given is zero."""
        values = [self._arch.perf_value(registers.get(name, 0)) for name in self._registers]
        body = self._sample_head(pid, time, registers["pc"], ())
        body += self._pack(f"Q{len(values)}Q", 1 if self._arch.word == 4 else 2, *values)
        # The kernel pads every copy to the requested size. Less padding keeps the file small.
        size = min(len(stack) // 256 * 256 + 256, _MAX_RECORD - 8 - len(body) - 16)
        if size < len(stack):
            raise ValueError(f"a stack of {len(stack)} bytes does not fit a sample")
        body += self._pack("Q", size) + stack.ljust(size, b"\xa5") + self._pack("Q", len(stack))
        self._record(_RECORD_SAMPLE, _MISC_USER, body)

    def add_chain(self, pid: int, time: int, chain: Sequence[int]) -> None:
        """chain is the user call chain, beginning with the pc."""
        body = self._sample_head(pid, time, chain[0], (_CONTEXT_USER, *chain))
        self._record(_RECORD_SAMPLE, _MISC_USER, body)

    def _attr(self) -> bytes:
        if self._chains:
            sample_type, bits, mask, stack_size = _SAMPLE_BASICS, [*_ATTR_FLAGS], 0, 0
        else:
            sample_type = _SAMPLE_BASICS | _SAMPLE_STACK_COPY
            bits, stack_size = [*_ATTR_FLAGS, _EXCLUDE_CALLCHAIN_USER], _MAX_RECORD
            mask = sum(1 << n for n, name in enumerate(self._arch.perf_registers) if name != "-")
        # C bit-fields fill a word from the top on big-endian machines.
        flags = sum(1 << (n if self._arch.order == "little" else 63 - n) for n in bits)
        kind, config = self._event
        attr = self._pack("IIQQQQQ", kind, _ATTR_SIZE, config, self._period, sample_type, 0, flags)
        attr += bytes(32) + self._pack("QI", mask, stack_size)
        return attr.ljust(_ATTR_SIZE, b"\0")

    def _build_id_entry(self, path: str, build_id: bytes) -> bytes:
        body = self._pack("i", -1) + build_id.ljust(20, b"\0") + self._pack("B3x", len(build_id))
        return self._framed(0, _MISC_USER | _MISC_BUILD_ID_SIZE, body + _padded(path, 64))

    def _features(self, data_size: int) -> dict[int, bytes]:
        texts = {
            _HEADER_HOSTNAME: "target",
            _HEADER_OSRELEASE: "6.1.0",
            _HEADER_ARCH: self._arch.uname,
        }
        features = {n: self._pack("I", 64) + _padded(text, 64) for n, text in texts.items()}
        if self._build_ids:
            entries = (self._build_id_entry(*entry) for entry in self._build_ids.items())
            features[_HEADER_BUILD_ID] = b"".join(entries)
        if self._zstd is not None:
            ratio = round(self._uncompressed_size / data_size)
            features[_HEADER_COMPRESSED] = self._pack("5I", 0, 1, _ZSTD_LEVEL, ratio, _RING_SIZE)
        return dict(sorted(features.items()))

    def finish(self) -> None:
        file = self._file
        self._drain()
        data_size = file.tell() - _DATA_OFFSET
        features = self._features(data_size)
        at = file.tell() + 16 * len(features)
        for body in features.values():
            file.write(self._pack("QQ", at, len(body)))
            at += len(body)
        file.write(b"".join(features.values()))

        file.seek(0)
        magic = int.from_bytes(b"PERFILE2", "little")
        file.write(self._pack("QQQ", magic, _HEADER_SIZE, _ATTR_SIZE + 16))
        file.write(self._pack("6Q", _HEADER_SIZE, _ATTR_SIZE + 16, _DATA_OFFSET, data_size, 0, 0))
        present = self._arch.words(sum(1 << n for n in features))  # the first of an array of longs
        file.write(present.ljust(32, b"\0"))
        file.write(self._attr() + self._pack("QQ", 0, 0))
