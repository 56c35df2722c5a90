"""Writes a recorded snapshot as a minidump, by the structures of Breakpad's minidump_format.h."""

import struct
from collections.abc import Sequence
from pathlib import Path

from benchmarks.referee.corpus import Case, Mapping, Snapshot
from benchmarks.referee.elf import PF_X, Elf

PID, CRASHED, OTHER = 40, 42, 41


def _run(stem: str, first: int, last: int) -> str:
    return " ".join(f"{stem}{n}" for n in range(first, last + 1))


_POWER = f"pc msr {_run('r', 0, 31)} cr xer lr ctr"
# The processor's number; the context's size, flags and layout; the registers in that.
_CONTEXTS = {
    "x86_64": (9, 1232, 0x100003, "48xI68x17Q", f"ax cx dx bx sp bp si di {_run('r', 8, 15)} pc"),
    "i386": (0, 716, 0x10003, "I24x112x16x12I", "di si bx dx cx ax bp pc cs flags sp ss"),
    "arm": (5, 368, 0x40000002, "18I", f"{_run('r', 0, 12)} sp lr pc cpsr"),
    "aarch64": (12, 912, 0x400003, "II33Q", f"cpsr {_run('x', 0, 30)} sp pc"),
    "aarch64-old": (0x8003, 796, 0x80000002, "34QI", f"{_run('x', 0, 30)} sp pc cpsr"),
    "ppc32": (3, 1004, 0x20000001, "39I", _POWER),
    "ppc64": (0x8002, 1160, 0x1000001, "39Q", _POWER),
    "riscv64": (0x8006, 524, 0x8000001, "I4x32Q", f"pc {_run('x', 1, 31)}"),
    "riscv32": (0x8005, 396, 0x800001, "I4x32I", f"pc {_run('x', 1, 31)}"),
    "mips": (1, 600, 0x40002, "I4x32Q48xQ", f"{_run('r', 0, 31)} pc"),
    "mips64el": (0x8004, 600, 0x80002, "I4x32Q48xQ", f"{_run('r', 0, 31)} pc"),
}
_CONTEXTS |= {"thumb": _CONTEXTS["arm"], "ppc64le": _CONTEXTS["ppc64"]}
_CONTEXTS |= dict.fromkeys(("mipsel", "mips16"), _CONTEXTS["mips"])


def bus_error(row: str) -> int:
    """SIGBUS."""
    return 10 if row.startswith("mips") else 7


class _File:
    def __init__(self, prefix: str) -> None:
        self.prefix, self.data, self.directory = prefix, bytearray(32 + 12 * 8), b""

    def pack(self, layout: str, *values: object) -> bytes:
        return struct.pack(self.prefix + layout, *values)

    def add(self, data: bytes) -> tuple[int, int]:
        """Its size and place."""
        self.data += bytes(-len(self.data) % 8) + data
        return len(data), len(self.data) - len(data)

    def string(self, text: str) -> int:
        data = text.encode("utf-16-le" if self.prefix == "<" else "utf-16-be")
        return self.add(self.pack("I", len(data)) + data + bytes(2))[1]

    def stream(self, kind: int, data: bytes) -> None:
        self.directory += self.pack("3I", kind, *self.add(data))

    def listing(self, kind: int, entries: list[bytes], padded: bool = False) -> None:
        self.stream(kind, self.pack("I4x" if padded else "I", len(entries)) + b"".join(entries))

    def finish(self) -> bytes:
        header = self.pack("4I16x", 0x504D444D, 0xA793, len(self.directory) // 12, 32)
        self.data[: 32 + len(self.directory)] = header + self.directory
        return bytes(self.data)


def minidump(
    case: Case,
    snapshot: Snapshot,
    sysroot: Path,
    *,
    crashpad: bool = False,
    old: bool = False,
    maps: Sequence[Mapping] = (),
) -> bytes:
    """The snapshot's thread has crashed. Like the other, it has no registers in the thread list.

    Breakpad adds /proc/PID/maps; Crashpad names threads, and libraries by their sonames. An `old`
    Breakpad pads its lists, keeps 16 bytes of a build-id, and has its own AArch64 context.
    `maps` stand in for the case's mappings in /proc/PID/maps.
    """
    arch, file = case.arch, _File(case.arch.prefix)
    kind = f"{arch.name}-old" if old and f"{arch.name}-old" in _CONTEXTS else arch.name
    processor, size, flags, layout, names = _CONTEXTS[kind]

    def context(registers: dict[str, int]) -> tuple[int, int]:
        values = (arch.perf_value(registers.get(name, 0)) for name in names.split())
        return file.add(file.pack(layout, flags, *values).ljust(size, b"\0"))

    file.stream(7, file.pack("H18xII28x", processor, 0x8201, file.string("Linux")))
    file.stream(15, file.pack("3I12x", 24, 1, PID))
    crash, blank = context(snapshot.registers), context({})
    file.stream(6, file.pack("I4xII8xQ128x2I", CRASHED, bus_error(arch.name), 2, 0x1234, *crash))
    start = max(snapshot.registers[arch.sp] - 4096 & -4096, case.stack)
    stack = file.pack("Q2I", start, *file.add(snapshot.memory[case.stack][start - case.stack :]))
    threads = [file.pack("I20x", tid) + stack + file.pack("2I", *blank) for tid in (OTHER, CRASHED)]
    file.listing(3, threads, old)
    file.listing(5, [stack], old)

    modules = []
    for module in case.modules:
        own = [mapping for mapping in case.mappings if mapping.path == module.path]
        build_id = Elf((sysroot / module.path[1:]).read_bytes()).build_id or b""
        record = file.pack("I", 0x4270454C) + build_id
        if old:
            record = file.pack("I16s5x", 0x53445352, build_id)
        name = Path(module.path).name if crashpad and modules else module.path
        place = own[0].start, own[-1].end - own[0].start
        modules.append(file.pack("QI8xI52x2I24x", *place, file.string(name), *file.add(record)))
    file.listing(4, modules, old)
    if crashpad:
        file.listing(24, [file.pack("IQ", CRASHED, file.string("tourist"))])
    else:
        lines = (
            f"{start:x}-{end:x} r-{'-x'[access & PF_X]}p {offset:08x} 00:00 0 {path}\n"
            for start, end, access, path, offset in maps or case.mappings
        )
        file.stream(0x47670009, "".join(lines).encode())
    return file.finish()
