"""A perf.data made record by record, after Linux's perf.data-file-format.txt and perf_event.h."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import zstandard

from benchmarks.referee import ARCHES

from .command import Stack, script
from .programs import Program

PID, STACK = 100, 0x7FF0_0000  # the usual process, and its samples' stack pointer

IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID = (1 << n for n in range(10))
RAW, BRANCH_STACK, REGS_USER, STACK_USER, WEIGHT, DATA_SRC, IDENTIFIER = (
    1 << n for n in range(10, 17)
)
BASIC = IP | TID | TIME | PERIOD
DWARF = BASIC | CALLCHAIN | REGS_USER | STACK_USER
IN_KERNEL, IN_USER, DEFERRED = 2**64 - 128, 2**64 - 512, 2**64 - 640  # marks in a call chain
KERNEL_MODE, USER_MODE, EXACT_IP = 1, 2, 1 << 14  # in a record's `misc`

_MMAP, _COMM, _EXIT, _FORK, _SAMPLE, _MMAP2, _ROUND = 1, 3, 4, 7, 9, 10, 68
BUILD_IDS, HOSTNAME, RELEASE, MACHINE, EVENT_NAMES, DIRECTORY = 2, 3, 4, 6, 12, 24  # features


@dataclass(frozen=True)
class Event:
    name: str = "cpu-clock"
    fields: int = DWARF
    id: int = 1
    config: int = 0  # of a software event
    period: int = 1000
    stack_size: int = 8192
    read_format: int = 0
    branch_format: int = 0
    sample_id_all: bool = True


def padded(text: str | bytes, multiple: int = 8) -> bytes:
    data = text.encode() if isinstance(text, str) else text
    return data + bytes(multiple - len(data) % multiple)


class PerfData:
    """`row` is the kernel's. A record's time is the next tick, unless it is given."""

    def __init__(self, row: str = "x86_64", *events: Event) -> None:
        self.arch, self.events = ARCHES[row], events or (Event(),)
        self.registers = {n: name for n, name in enumerate(self.arch.perf_registers) if name != "-"}
        self.texts = {HOSTNAME: "target", RELEASE: "6.1.0", MACHINE: self.arch.uname}
        self.features: dict[int, bytes] = {}  # any others
        self.build_ids: dict[str, bytes] = {}
        self.records: list[bytes] = []
        self.attr_size = 128
        self._clock = count(1000, 1000)

    @classmethod
    def of(cls, program: Program, *events: Event) -> "PerfData":
        """A recording in which PID runs the program."""
        recording = cls(program.row, *events)
        recording.run(program)
        return recording

    def pack(self, layout: str, *values: int) -> bytes:
        return struct.pack(self.arch.prefix + layout, *values)

    def framed(self, kind: int, body: bytes = b"", misc: int = 0) -> bytes:
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def record(
        self, kind: int, body: bytes, misc: int = 0, pid: int = PID, time: int | None = None
    ) -> None:
        """One of the kernel's records other than a sample."""
        event = self.events[0]
        trailer = {
            TID: self.pack("ii", pid, pid),
            TIME: self.pack("Q", time or next(self._clock)),
            ID: self.pack("Q", event.id),
            STREAM_ID: bytes(8),
            CPU: bytes(8),
            IDENTIFIER: self.pack("Q", event.id),
        }
        body += _chosen(trailer, event.fields * event.sample_id_all)
        self.records.append(self.framed(kind, body, misc))

    def comm(self, name: str, pid: int = PID, tid: int = 0, *, execs: bool = False) -> None:
        self.record(_COMM, self.pack("ii", pid, tid or pid) + padded(name), execs << 13, pid)

    def fork(self, pid: int, tid: int = 0, parent: int = PID, *, made_up: bool = False) -> None:
        body = self.pack("4iQ", pid, parent, tid or pid, parent, 0)
        self.record(_FORK, body, made_up << 13, pid)

    def exit(self, pid: int = PID) -> None:
        self.record(_EXIT, self.pack("4iQ", pid, 1, pid, 1, 0), 0, pid)

    def mmap(
        self,
        path: str | bytes,
        start: int,
        size: int,
        offset: int = 0,
        executable: bool = True,
        *,
        pid: int = PID,
        time: int | None = None,
        build_id: bytes = b"",
        old: bool = False,
    ) -> None:
        """pid -1 is the kernel. `old` writes MMAP, not MMAP2."""
        misc = (KERNEL_MODE if pid == -1 else USER_MODE) | (not executable) << 13
        body = self.pack("iiQQQ", pid, pid, start, size, offset)
        if not old:
            body += self.pack("B3x", len(build_id)) + build_id.ljust(20, b"\0")
            body += self.pack("II", 5 if executable else 3, 2)
        kind = _MMAP if old else _MMAP2
        self.record(kind, body + padded(path), misc | bool(build_id) << 14, pid, time)

    def run(self, program: Program, pid: int = PID) -> None:
        """An exec, its mappings, and the program's entry in the table of build-ids."""
        self.comm(program.file.name, pid, execs=True)
        for mapping in program.mappings():
            self.mmap(program.path, *mapping, pid=pid)
        if program.build_id:
            self.build_ids[program.path] = program.build_id

    def round(self) -> None:
        self.records.append(self.framed(_ROUND))

    def sample(
        self,
        pc: int,
        stack: bytes | Iterable[int] = b"",
        registers: Mapping[str, int] | None = None,
        *,
        chain: Sequence[int] = (),
        cut: bool = False,
        abi: int | None = None,
        mode: int = USER_MODE,
        event: int = 0,
        pid: int = PID,
        tid: int = 0,
        time: int | None = None,
        period: int | None = None,
        parts: Mapping[int, bytes] | None = None,
    ) -> None:
        """`stack`: bytes or words from sp up, which reach the stack's top unless it is `cut`.

        `registers` have the referee's names, or "sp" and "link"; sp is STACK and the rest are 0.
        `parts` replace the bytes of fields.
        """
        arch, described = self.arch, self.events[event]
        aliases = {"sp": arch.sp, "link": arch.link}
        given = {"sp": STACK, "pc": pc, **(registers or {})}
        values = {aliases.get(name, name): value for name, value in given.items()}
        abi = arch.word // 4 if abi is None else abi
        words = [abi, *(values.get(name, 0) for name in self.registers.values() if abi)]
        stack = stack if isinstance(stack, bytes) else arch.words(*stack)
        copy = stack if cut else stack + b"\xa5" * (16 - len(stack) % 8)
        fields = {
            IDENTIFIER: self.pack("Q", described.id),
            IP: self.pack("Q", pc),
            TID: self.pack("ii", pid, tid or pid),
            TIME: self.pack("Q", time or next(self._clock)),
            ADDR: bytes(8),
            ID: self.pack("Q", described.id),
            STREAM_ID: bytes(8),
            CPU: self.pack("I4x", 3),
            PERIOD: self.pack("Q", period or described.period),
            READ: bytes(8),
            CALLCHAIN: self.pack(f"Q{len(chain)}Q", len(chain), *chain),
            RAW: self.pack("I4x", 4),
            BRANCH_STACK: bytes(8),
            REGS_USER: self.pack(f"{len(words)}Q", *words),
            STACK_USER: self.pack("Q", len(copy)) + copy + self.pack("Q", len(stack)),
            WEIGHT: bytes(8),
            DATA_SRC: bytes(8),
        }
        if not abi or not copy:
            fields[STACK_USER] = bytes(8)
        body = _chosen(fields | dict(parts or {}), described.fields)
        self.records.append(self.framed(_SAMPLE, body, mode))

    def call_stack(self, *calls: tuple[int, int]) -> dict[int, bytes]:
        """The `parts` of a sample with these branch records: from and to, innermost first."""
        entries = b"".join(self.pack("QQ8x", *call) for call in calls)
        return {BRANCH_STACK: self.pack("Q", len(calls)) + entries}

    def raw_wait(self, ids: tuple[int, int], length: int, chain: Sequence[int]) -> dict[int, bytes]:
        """The `parts` of a sample of `perf record --off-cpu`, from perf 6.16 on."""
        words = length, len(chain) + 1, IN_USER, *chain, 0  # the last is the cgroup
        body = self.pack(f"ii{len(words)}Q4x", *ids, *words)
        return {RAW: self.pack("I", len(body)) + body}

    def compress(self, kind: int = 81, piece: int = 1000) -> None:
        """Cuts the records so far into pieces of one zstd frame, which is never ended."""
        packer, whole = zstandard.ZstdCompressor().compressobj(), b"".join(self.records)
        self.records = []
        for at in range(0, len(whole), piece):
            data = packer.compress(whole[at : at + piece])
            data += packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
            body = data if kind == 81 else padded(self.pack("Q", len(data)) + data)
            self.records.append(self.framed(kind, body))

    def _attr(self, event: Event) -> bytes:
        flags = event.sample_id_all << (18 if self.arch.order == "little" else 63 - 18)
        numbers = event.config, event.period, event.fields, event.read_format, flags
        mask = sum(1 << n for n in self.registers)
        attr = self.pack("II5Q24x", 1, self.attr_size, *numbers)
        attr += self.pack("QQI", event.branch_format, mask, event.stack_size)
        return attr.ljust(self.attr_size, b"\0")[: self.attr_size]

    def _string(self, text: str) -> bytes:
        data = padded(text, 64)
        return self.pack("I", len(data)) + data

    def _build_id_records(self, kind: int) -> bytes:
        entries = (
            self.pack("i", -1)
            + found.ljust(20, b"\0")
            + self.pack("B3x", len(found))
            + padded(path)
            for path, found in self.build_ids.items()
        )
        return b"".join(self.framed(kind, entry, USER_MODE | 1 << 15) for entry in entries)

    def _features(self) -> dict[int, bytes]:
        names = self.pack("II", len(self.events), self.attr_size) + b"".join(
            self._attr(e) + self.pack("I", 1) + self._string(e.name) + self.pack("Q", e.id)
            for e in self.events
        )
        texts = {feature: self._string(text) for feature, text in self.texts.items()}
        return texts | {EVENT_NAMES: names} | self.features

    def as_pipe(self) -> bytes:
        """As from `perf record -o -`."""
        attrs = [self.framed(64, self._attr(e) + self.pack("Q", e.id)) for e in self.events]
        features = [self.framed(80, self.pack("Q", n) + f) for n, f in self._features().items()]
        start = [self._magic(), self.pack("Q", 16), *attrs, *features, self._build_id_records(67)]
        return b"".join(start + self.records)

    def _magic(self) -> bytes:
        return self.pack("Q", int.from_bytes(b"PERFILE2", "little"))

    def as_file(self, *, killed: bool = False) -> bytes:
        """A perf that is `killed` writes neither the size of the data nor the features."""
        ids = b"".join(self.pack("Q", event.id) for event in self.events)
        attrs = b"".join(
            self._attr(event) + self.pack("QQ", 104 + 8 * n, 8)
            for n, event in enumerate(self.events)
        )
        data, data_at = b"".join(self.records), 104 + len(ids) + len(attrs)
        features = dict(sorted({BUILD_IDS: self._build_id_records(0), **self._features()}.items()))
        table, at = b"", data_at + len(data) + 16 * len(features)
        for body in features.values():
            table, at = table + self.pack("QQ", at, len(body)), at + len(body)
        places = 104 + len(ids), len(attrs), data_at, 0 if killed else len(data)
        head = self._magic() + self.pack("6Q16x", 104, self.attr_size + 16, *places)
        head += self.arch.words(sum(1 << n for n in features)).ljust(32, b"\0")
        return head + ids + attrs + data + (b"" if killed else table + b"".join(features.values()))

    def write(self, folder: Path) -> Path:
        (folder / "perf.data").write_bytes(self.as_file())
        return folder / "perf.data"

    def unwind(self, *arguments: object) -> list[Stack]:
        """What `script --json` makes of it."""
        return script("-", *arguments, stdin=self.as_file())


def _chosen(parts: Mapping[int, bytes], fields: int) -> bytes:
    return b"".join(data for field, data in parts.items() if fields & field)
