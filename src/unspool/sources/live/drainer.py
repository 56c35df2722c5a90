"""Empties the rings into a pipe. It is a process of its own, which no unwinding can hold up."""

import contextlib
import os
import select
import struct
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from unspool.sources.live import running
from unspool.sources.live.holder import Holder
from unspool.sources.live.plan import PREFIX, Sampling
from unspool.sources.live.ring import Ring
from unspool.sources.live.running import ENCODER
from unspool.sources.live.sampler import EVERY_PROCESS, Sampler
from unspool.sources.perf.encoding import (
    FINISHED_ROUND,
    FORK,
    LOST_SAMPLES,
    MMAP2,
    MMAP_DATA,
    SAMPLE,
    framed,
)

MOST_BACKLOG = 256 << 20  # bytes that the unwinder has yet to take. Samples beyond it are lost.
_TICK_SECONDS = 0.1
_ROUND = framed(PREFIX, FINISHED_ROUND)


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack_from("I2xH", data, at)
        yield kind, data[at : at + size]
        at += size


def _maps_code(record: bytes) -> bool:
    kind, misc = struct.unpack_from("IH", record)
    return bool(kind == MMAP2 and not misc & MMAP_DATA)


def _taken(ring: Ring) -> bytes:
    data = b"".join(ring.unread())
    ring.release(len(data))
    return data


def _has_ended(pid: int) -> bool:
    """A first thread that has ended is a zombie while the others run."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return True
    return fields[0] in (b"Z", b"X") and int(fields[17]) <= 1


class Outlet:
    """A pipe that is never waited for: what it does not take is kept in memory."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor, self.backlog = descriptor, 0
        self._pieces = deque[memoryview]()

    def _write(self, data: memoryview) -> int:
        try:
            return os.write(self.descriptor, data)
        except BlockingIOError:
            return 0

    def send(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        if rest and not self._pieces:
            rest = rest[self._write(rest) :]
        if rest:
            self._pieces.append(memoryview(bytes(rest)))
            self.backlog += len(rest)

    def catch_up(self) -> None:
        while self._pieces and (count := self._write(self._pieces[0])):
            self.backlog -= count
            if rest := self._pieces.popleft()[count:]:
                self._pieces.appendleft(rest)


class Drainer:
    def __init__(self, sampler: Sampler, holder: Holder, outlet: Outlet) -> None:
        self._sampler, self._holder, self._outlet = sampler, holder, outlet
        self._dropped = 0
        self._had_records = False  # in the last round

    def _track(self, records: list[tuple[int, bytes]]) -> None:
        for kind, record in records:
            if kind == FORK:
                pid, parent = struct.unpack_from("8xii", record)
                if pid != parent:
                    self._holder.parents[pid] = parent
        identified = self._holder.identified
        self._outlet.send(b"".join(identified(r) if _maps_code(r) else r for _, r in records))

    def _drain_tracking(self) -> bool:
        data = b"".join(map(_taken, self._sampler.tracking_rings))
        if data:
            self._track(list(_records(data)))
        return bool(data)

    def _drop_samples(self, data: bytes) -> None:
        records = list(_records(data))
        others = [record for kind, record in records if kind != SAMPLE]
        if count := len(records) - len(others):
            self._dropped += count
            others.append(ENCODER.lost(count, time.monotonic_ns()))
        self._outlet.send(b"".join(others))

    def _drain(self) -> None:
        outlet, any_records = self._outlet, self._drain_tracking()
        for ring in self._sampler.sample_rings:
            if not (pieces := ring.unread()):
                continue
            any_records = True
            if outlet.backlog > MOST_BACKLOG:
                self._drop_samples(b"".join(pieces))
            else:
                for piece in pieces:
                    outlet.send(piece)
            ring.release(sum(map(len, pieces)))
        if any_records or self._had_records:  # a round's records are taken when the next one ends
            outlet.send(_ROUND)
        self._had_records = any_records

    def describe(self, records: Iterable[bytes]) -> None:
        self._track(list(_records(b"".join(records))))

    def attach(self, pid: int, sampling: Sampling) -> None:
        """Follows changes first, so that none falls between the look at /proc and the samples."""
        sampler = self._sampler
        sampler.switch(sampler.trackers, on=True)
        for process in running.processes(pid):
            self.describe(running.process_records(process, with_all_data=sampling.raw))
            self._drain_tracking()
        began = time.monotonic_ns()
        sampler.switch(sampler.samplers, on=True)
        if sampling.off_cpu and pid != EVERY_PROCESS:
            self.describe(
                running.blocked_samples(pid, sampler.events[len(sampling.counters)], began)
            )

    def run(self, pid: int, seconds: float | None, stop: int) -> bool:
        """Until the process ends, `stop` can be read, or the time is up; True for the last."""
        sampler, outlet, poll = self._sampler, self._outlet, select.epoll()
        for descriptor in (stop, *sampler.samplers, *sampler.trackers):
            poll.register(descriptor, select.EPOLLIN)
        poll.register(outlet.descriptor, 0)
        deadline, tick, asked = time.monotonic() + (seconds or float("inf")), 0.0, False
        while (now := time.monotonic()) < deadline:
            if asked != bool(outlet.backlog):
                asked = not asked
                poll.modify(outlet.descriptor, select.EPOLLOUT * asked)
            ready = dict(poll.poll(min(deadline - now, _TICK_SECONDS)))
            gone = [descriptor for descriptor, mask in ready.items() if mask & select.EPOLLHUP]
            if stop in ready:
                return False
            outlet.catch_up()
            if outlet.backlog < 2 * MOST_BACKLOG:  # else the kernel drops the rest, and counts it
                self._drain()
            for descriptor in gone:
                poll.unregister(descriptor)
            if pid != EVERY_PROCESS and (gone or now >= tick):
                tick = now + _TICK_SECONDS
                if _has_ended(pid):
                    return False
        return True

    def finish(self) -> None:
        sampler, end = self._sampler, time.monotonic_ns()
        sampler.switch([*sampler.samplers, *sampler.trackers], on=False)
        self._drain()
        total = struct.pack("Q", sampler.lost() + self._dropped * sampler.granted.counts_losses)
        self._outlet.send(ENCODER.record(LOST_SAMPLES, total, time=end))  # and the end of waits

    def flush(self) -> None:
        os.set_blocking(self._outlet.descriptor, True)
        with contextlib.suppress(BrokenPipeError):
            self._outlet.catch_up()
        os.close(self._outlet.descriptor)
