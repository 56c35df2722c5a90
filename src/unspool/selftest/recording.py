"""A thread's state as the perf.data of one sample, in the form that `perf record -o -` writes."""

import struct
from collections.abc import Iterable, Mapping

from unspool.arch import Arch
from unspool.walk import mappings

_MMAP2, _SAMPLE, _ATTR, _FEATURE = 10, 9, 64, 80  # records
_FIELDS = 1 | 1 << 1 | 1 << 12 | 1 << 13  # ip, tid, user registers and user stack
_MACHINE_FEATURE, _USER_MODE, _SOFTWARE, _ATTR_SIZE, _PID = 6, 2, 1, 96, 1
_HAS_BUILD_ID, _READ_AND_EXECUTE, _PRIVATE = 1 << 14, 5, 2
STACK_BYTES = 8192


def _padded(text: str) -> bytes:
    data = text.encode()
    return data + bytes(8 - len(data) % 8)


def one_sample(
    arch: Arch,
    machine: str,
    registers: Mapping[str, int],
    stack: bytes,
    code: Iterable[mappings.Mapping],
) -> bytes:
    """Every register takes a 64-bit slot, whatever the process's word size."""

    def pack(layout: str, *values: int) -> bytes:
        return struct.pack(arch.prefix + layout, *values)

    def record(kind: int, body: bytes, misc: int = 0) -> bytes:
        return pack("IHH", kind, _USER_MODE | misc, 8 + len(body)) + body

    def mapped(m: mappings.Mapping) -> bytes:
        build_id = bytes.fromhex(m.build_id or "")[:20]
        body = pack("iiQQQB3x", _PID, _PID, m.start, m.end - m.start, m.offset, len(build_id))
        body += build_id.ljust(20, b"\0") + pack("II", _READ_AND_EXECUTE, _PRIVATE)
        return record(_MMAP2, body + _padded(m.path), _HAS_BUILD_ID if build_id else 0)

    mask, name = arch.platform.perf_masks[0], _padded(machine)
    slots = [
        registers.get(arch.platform.perf_numbers.get(n, ""), 0) for n in range(64) if mask >> n & 1
    ]
    abi = 2 if arch.platform.perf_abi_is_fixed else arch.word // 4
    attr = pack("IIQQQ48xQI4x", _SOFTWARE, _ATTR_SIZE, 0, 1, _FIELDS, mask, STACK_BYTES)
    sample = pack(f"QiiQ{len(slots)}QQ", registers["pc"], _PID, _PID, abi, *slots, STACK_BYTES)
    sample += stack.ljust(STACK_BYTES, b"\0") + pack("Q", len(stack))
    return b"".join(
        (
            pack("QQ", int.from_bytes(b"PERFILE2", "little"), 16),
            record(_ATTR, attr + pack("Q", 1)),
            record(_FEATURE, pack("QI", _MACHINE_FEATURE, len(name)) + name + bytes(4)),
            *map(mapped, code),
            record(_SAMPLE, sample),
        )
    )
