"""The `perf` output format: a perf.data with call chains in place of stack copies."""

import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from struct import pack, unpack_from
from typing import BinaryIO

from unspool.profile.model import Sample
from unspool.sources.perf import encoding
from unspool.sources.perf.container import (
    Container,
    container,
    empty_header,
    list_build_ids,
)
from unspool.sources.perf.encoding import Encoder, Field, Flag, event_attr, padded
from unspool.sources.perf.events import parse_event
from unspool.sources.perf.packing import Packer
from unspool.sources.perf.recording import PerfRecording
from unspool.sources.perf.sideband import Journal
from unspool.sources.recording import SampledRecording
from unspool.walk.mappings import Mappings

_ALWAYS = Field.IDENTIFIER | Field.IP | Field.PERIOD | Field.CALLCHAIN | Field.RAW
_KEPT_FLAGS = {
    *(Flag.EXCLUDE_USER, Flag.EXCLUDE_KERNEL, Flag.EXCLUDE_HV, Flag.FREQUENCY, Flag.USE_CLOCKID)
}
_ADDED_FLAGS = {Flag.SAMPLE_ID_ALL, Flag.MMAP, Flag.MMAP2, Flag.COMM, Flag.COMM_EXEC, Flag.TASK}
# The records that are passed on: the size of their fields, and whether a name follows.
_PASSED_ON = {
    encoding.MMAP: (32, True),
    encoding.MMAP2: (64, True),
    encoding.COMM: (8, True),
    encoding.KSYMBOL: (16, True),
    encoding.FORK: (24, False),
    encoding.EXIT: (24, False),
}
_STACK_SIZE_AT = 88  # in an event's attributes


def is_live(recording: SampledRecording) -> bool:
    """Whether it is `record`'s own, which is kept even if it is not finished."""
    return isinstance(recording, PerfRecording) and recording.tasks.origin.live


class _Writer:
    def __init__(self, recording: SampledRecording, out: Container) -> None:
        self._recording, self._out, self._header = recording, out, out.header
        self._source = recording.header if isinstance(recording, PerfRecording) else None
        self._layouts: dict[str, tuple[int, int]] = {}
        stacks, walker = recording.profile.stacks, recording.walker
        self._packer = Packer(stacks, walker, self._layout, out.compress)
        self._comms: dict[int, str | None] = {}
        self._mappings: dict[int, Mappings] = {}
        self._time = 0

    def _add_event(self, name: str, fields: int) -> None:
        prefix, events = self._header.prefix, self._header.events
        counter, rate, flags, clock = (encoding.SOFTWARE, 0), 1, set[Flag](), 0
        if old := next((e for e in (self._source or self._header).events if e.name == name), None):
            kind, config, rate, clock = unpack_from(prefix + "I4xQQ68xi", old.attr.ljust(96, b"\0"))
            # perf refuses a tracepoint that comes without the kernel's description of its data.
            counter = encoding.RAW_EVENT if kind == encoding.TRACEPOINT else kind, config
            flags = old.flags & _KEPT_FLAGS
        attr = self._sized(
            event_attr(prefix, counter, rate, fields, flags | _ADDED_FLAGS, clock=clock)
        )
        events.append(parse_event(attr, pack(prefix + "Q", len(events) + 1), prefix))
        events[-1].name = name
        self._layouts[name] = events[-1].sample_type, events[-1].ids[0]

    def _sized(self, attr: bytes) -> bytes:
        """With the size of the copies, which tells a reader why a stack was cut."""
        size = pack(self._header.prefix + "I", self._recording.stack_size)
        return attr[:_STACK_SIZE_AT] + size + attr[_STACK_SIZE_AT + 4 :]

    def _layout(self, sample: Sample) -> tuple[int, int]:
        """An event's first sample decides its fields."""
        if sample.event not in self._layouts:
            values = {Field.TID: sample.tid, Field.TIME: sample.time_ns, Field.CPU: sample.cpu}
            known = sum(int(field) for field, value in values.items() if value is not None)
            if self._header.events:  # records are put in order only if every event has times
                known |= self._header.events[0].sample_type & Field.TIME
            self._add_event(sample.event, _ALWAYS + known)
        return self._layouts[sample.event]

    @cached_property
    def _encoder(self) -> Encoder:
        event = self._header.events[0]
        return Encoder(self._header.prefix, event.sample_type, event.ids[0])

    def _samples(self, samples: list[Sample]) -> None:
        if samples := self._recording.profile.passed(samples):
            self._packer.add_samples(samples)
            self._time = samples[-1].time_ns or 0

    def _pass_on(self, time: int, kind: int, record: bytes) -> None:
        size, named = _PASSED_ON.get(kind, (len(record), False))
        if len(record) >= 8 + size:
            prefix, body = self._header.prefix, record[8 : 8 + size]
            if named:
                body += padded(record[8 + size :].partition(b"\0")[0][:4096])
            misc, pid, tid = unpack_from(prefix + "4xH2xii", record)
            ids = (pid, tid) if named and kind != encoding.KSYMBOL else (0, 0)
            self._packer.add_record(self._encoder.record(kind, body, misc, ids, time or self._time))

    def _changes(self, batch: list[Sample]) -> Iterator[bytes]:
        """For a source with no records of perf's: what is new about the tasks that were sampled."""
        time = min(sample.time_ns or 0 for sample in batch)
        for pid, tid, comm in dict.fromkeys((s.pid, s.tid, s.comm) for s in batch):
            if pid is None or tid is None:
                continue
            if comm and comm != self._comms.get(tid):
                self._comms[tid] = comm
                yield self._encoder.comm(pid, tid, comm[:255], time)
            before, now = self._mappings.get(pid, ()), self._recording.mappings_of(pid)
            if now is not before and pid >= 0:
                self._mappings[pid] = now
                for mapping in sorted({*now} - {*before}):
                    yield self._encoder.mapping(pid, mapping, time)

    def write(self) -> None:
        recording, journal = self._recording, Journal()
        if isinstance(recording, PerfRecording):
            recording.sideband.journal = journal
        for batch in chain(filter(None, recording.profile.whole.batches()), [[]]):
            if not self._header.events:
                self._begin(batch)
            for record in self._changes(batch) if batch and not self._source else ():
                self._packer.add_record(record)
            done = 0
            for position, time, kind, record in journal:
                self._samples(batch[done:position])
                self._pass_on(time, kind, record)
                done = position
            self._samples(batch[done:])
            journal.clear()
            if self._out.grows:
                self._packer.flush()
                self._out.save()
        recording.profile.finish()
        if recording.lost:
            self._packer.add_record(self._encoder.lost(min(recording.lost, 2**64 - 1), self._time))
        self._packer.flush()
        self._describe()

    def _begin(self, batch: list[Sample]) -> None:
        if self._source:
            self._header.prefix = self._source.prefix
        elif module := next(iter(self._recording.tasks.modules.values()), None):
            self._header.prefix = module.arch.prefix
        self._packer.big = self._header.prefix == ">"
        if is_live(self._recording):  # its events are known, and have every field
            for name in self._recording.events:
                self._add_event(name, _ALWAYS | Field.TID | Field.TIME | Field.CPU)
            self._describe_machine()
            self._out.begin()
        elif batch:
            self._layout(batch[0])
        else:
            self._add_event(self._recording.events[0], _ALWAYS | Field.TID | Field.TIME)

    def _describe_machine(self) -> None:
        header = self._header
        if source := self._source:
            header.hostname, header.release = source.hostname, source.release
            header.machine, header.build_ids = source.machine, dict(source.build_ids)
            header.command_line = source.command_line

    def _describe(self) -> None:
        header, modules = self._header, list(self._recording.tasks.modules.values())
        self._describe_machine()
        self._out.cpus = max(self._packer.cpus, self._recording.cpus)
        if modules and not header.machine:
            header.machine = max((m.arch for m in modules), key=lambda arch: arch.word).name
        list_build_ids(header, modules)
        header.build_ids |= self._recording.keep_files()
        for event in header.events:
            event.attr = self._sized(event.attr)
        order = {name: n for n, name in enumerate(self._recording.events)}
        header.events.sort(key=lambda event: order.get(event.name, 0))


def write_chains(recording: SampledRecording, output: BinaryIO) -> None:
    with container(output, empty_header("<" if sys.byteorder == "little" else ">")) as out:
        _Writer(recording, out).write()
