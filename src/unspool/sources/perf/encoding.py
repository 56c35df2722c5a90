"""The bytes of perf's records and of an event's attributes."""

import os
from enum import IntEnum, IntFlag
from struct import Struct, pack

from unspool.walk.mappings import Mapping

MMAP, LOST, COMM, EXIT, FORK, SAMPLE, MMAP2, LOST_SAMPLES = 1, 2, 3, 4, 7, 9, 10, 13
SWITCH, SWITCH_CPU_WIDE, KSYMBOL, TEXT_POKE, FINISHED_ROUND = 14, 15, 17, 20, 68
KERNEL_MODE, USER_MODE, MMAP_DATA, MMAP_BUILD_ID = 1, 2, 1 << 13, 1 << 14  # in a record's `misc`
GUEST_MODES = 4, 5
HARDWARE, SOFTWARE, TRACEPOINT, RAW_EVENT = 0, 1, 2, 4
_ATTR = "IIQQQQ8sII16xQQIi16x"
_READ, _EXECUTE, _PRIVATE = 1, 4, 2


class Field(IntFlag):
    """perf_event_sample_format"""

    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    CPU = 1 << 7
    PERIOD = 1 << 8
    RAW = 1 << 10
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    IDENTIFIER = 1 << 16


class Flag(IntEnum):
    """The position of each bit-field of perf_event_attr."""

    DISABLED = 0
    INHERIT = 1
    EXCLUDE_USER = 4
    EXCLUDE_KERNEL = 5
    EXCLUDE_HV = 6
    EXCLUDE_IDLE = 7
    MMAP = 8
    COMM = 9
    FREQUENCY = 10
    ENABLE_ON_EXEC = 12
    TASK = 13
    WATERMARK = 14
    MMAP_DATA = 17
    SAMPLE_ID_ALL = 18
    EXCLUDE_CALLCHAIN_KERNEL = 21
    EXCLUDE_CALLCHAIN_USER = 22
    MMAP2 = 23
    COMM_EXEC = 24
    USE_CLOCKID = 25
    CONTEXT_SWITCH = 26
    BUILD_ID = 34


def flag_bit(flag: int, prefix: str) -> int:
    """In byte `flag // 8`: C bit-fields fill a byte from the top on big-endian machines."""
    return 1 << (flag % 8 if prefix == "<" else 7 - flag % 8)


def event_attr(
    prefix: str,
    counter: tuple[int, int],  # type and config
    rate: int,  # a period, or with Flag.FREQUENCY a frequency
    fields: int,
    flags: set[Flag],
    *,
    read_format: int = 0,
    watermark: int = 0,
    registers: int = 0,
    stack_size: int = 0,
    clock: int = 0,
) -> bytes:
    bits = bytearray(8)
    for flag in flags:
        bits[flag // 8] |= flag_bit(flag, prefix)
    layout = Struct(prefix + _ATTR)
    head = counter[0], layout.size, counter[1], rate, fields, read_format, bits
    return layout.pack(*head, watermark, 0, 0, registers, stack_size, clock)


def padded(text: str | bytes, multiple: int = 8) -> bytes:
    """With a NUL at least."""
    data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return data + bytes(multiple - len(data) % multiple)


def framed(prefix: str, kind: int, body: bytes = b"", misc: int = 0) -> bytes:
    return pack(prefix + "IHH", kind, misc, 8 + len(body)) + body


def build_id_field(build_id: str) -> bytes:
    """What stands in an MMAP2 record in place of the device and inode."""
    data = bytes.fromhex(build_id)[:20]
    return pack("B3x20s", len(data), data)


class Encoder:
    """Makes the records other than samples, which end in some of the fields of one event."""

    def __init__(self, prefix: str, fields: int, event_id: int = 0) -> None:
        self.prefix, self._fields, self._event_id = prefix, fields, event_id

    def record(
        self, kind: int, body: bytes, misc: int = 0, task: tuple[int, int] = (0, 0), time: int = 0
    ) -> bytes:
        trailer = (
            (Field.TID, pack(self.prefix + "ii", *task)),
            (Field.TIME, pack(self.prefix + "Q", time)),
            (Field.CPU, bytes(8)),
            (Field.IDENTIFIER, pack(self.prefix + "Q", self._event_id)),
        )
        body += b"".join(data for field, data in trailer if self._fields & field.value)
        return framed(self.prefix, kind, body, misc)

    def comm(self, pid: int, tid: int, name: str | bytes, time: int = 0) -> bytes:
        body = pack(self.prefix + "ii", pid, tid) + padded(name)
        return self.record(COMM, body, 0, (pid, tid), time)

    def mapping(
        self, pid: int, mapping: Mapping, time: int = 0, inode: int = 0, code: bool = True
    ) -> bytes:
        """The kernel's own has the pid -1."""
        start, end, offset, path, build_id = mapping
        name = os.fsencode(path[:4096])
        body = pack(self.prefix + "iiQQQ", pid, max(pid, 0), start, end - start, offset % 2**64)
        if pid < 0:
            return self.record(MMAP, body + padded(name), KERNEL_MODE, time=time)
        body += build_id_field(build_id) if build_id else pack(self.prefix + "8xQ8x", inode)
        body += pack(self.prefix + "II", _READ | _EXECUTE * code, _PRIVATE) + padded(name)
        misc = USER_MODE | (MMAP_BUILD_ID if build_id else 0) | (0 if code else MMAP_DATA)
        return self.record(MMAP2, body, misc, (pid, pid), time)

    def lost(self, count: int, time: int) -> bytes:
        return self.record(LOST, pack(self.prefix + "QQ", self._event_id, count), time=time)
