"""Empties the kernel's rings. It is a process of its own, which no unwinding can hold up."""

import math
import select
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from unspool.sources.live import running
from unspool.sources.live.channel import Outlet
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
# The unwinder is woken once a round. It finds the processor's caches cold each time, so that the
# same samples cost it less in fewer rounds. A round ends sooner if a ring is filling up.
_ROUND_SECONDS = 0.25
# An event hangs up a little before its process is a zombie. We look after this long, then twice it.
_FIRST_LOOK_SECONDS = 0.002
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


class Drainer:
    def __init__(self, sampler: Sampler, holder: Holder, outlet: Outlet) -> None:
        self._sampler, self._holder, self._outlet = sampler, holder, outlet
        self._samplers, self._dropped, self._end_of_round = set(sampler.samplers), 0, 0.0
        self._has_records = self._had_records = False  # in this round, and in the last

    def _track(self, records: list[tuple[int, bytes]]) -> None:
        for kind, record in records:
            if kind == FORK:
                pid, parent = struct.unpack_from("8xii", record)
                if pid != parent:
                    self._holder.parents[pid] = parent
        identified, self._has_records = self._holder.identified, True
        self._outlet.send(b"".join(identified(r) if _maps_code(r) else r for _, r in records))

    def _drain_tracking(self) -> None:
        if data := b"".join(map(_taken, self._sampler.tracking_rings)):
            self._track(list(_records(data)))

    def _drop_samples(self, data: bytes) -> None:
        records = list(_records(data))
        others = [record for kind, record in records if kind != SAMPLE]
        if count := len(records) - len(others):
            self._dropped += count
            others.append(ENCODER.lost(count, time.monotonic_ns()))
        self._outlet.send(b"".join(others))

    def _end_round(self) -> None:
        outlet = self._outlet
        self._drain_tracking()
        for ring in self._sampler.sample_rings:
            if not (pieces := ring.unread()):
                continue
            self._has_records = True
            if outlet.backlog > MOST_BACKLOG:
                self._drop_samples(b"".join(pieces))
            else:
                for piece in pieces:
                    outlet.send(piece)
            ring.release(sum(map(len, pieces)))
        if self._has_records or self._had_records:  # the next round releases a round's records
            outlet.send(_ROUND)
        outlet.post()
        self._has_records, self._had_records = False, self._has_records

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

    def _drain(self, ready: Iterable[int]) -> bool:
        """True if that ended a round. Between rounds only the files that were mapped are held."""
        self._outlet.catch_up()
        now = time.monotonic()
        is_due = now >= self._end_of_round or not self._samplers.isdisjoint(ready)
        if is_due:
            self._end_of_round = now + _ROUND_SECONDS
        if self._outlet.backlog < 2 * MOST_BACKLOG:  # else the kernel drops the rest, and counts it
            if is_due:
                self._end_round()
            else:
                self._drain_tracking()
        return is_due

    def run(self, pid: int, seconds: float | None, stop: int) -> bool:
        """Until the process ends, `stop` can be read, or the time is up; True for the last."""
        sampler, outlet, poll = self._sampler, self._outlet, select.epoll()
        for descriptor in (stop, *sampler.samplers, *sampler.trackers):
            poll.register(descriptor, select.EPOLLIN)
        poll.register(outlet, 0)
        deadline, next_look, awaits_room = time.monotonic() + (seconds or math.inf), math.inf, False
        while (now := time.monotonic()) < deadline:
            if awaits_room != bool(outlet.backlog):
                awaits_room = not awaits_room
                poll.modify(outlet, select.EPOLLIN * awaits_room)
            timeout = min(deadline - now, self._end_of_round - now, next_look)
            ready = dict(poll.poll(max(timeout, 0)))
            if stop in ready:
                return False
            has_round_ended = self._drain(ready)
            gone = [descriptor for descriptor, mask in ready.items() if mask & select.EPOLLHUP]
            for descriptor in gone:
                poll.unregister(descriptor)
            next_look = _FIRST_LOOK_SECONDS if gone else 2 * next_look
            should_look = has_round_ended or next_look < _ROUND_SECONDS
            if should_look and pid != EVERY_PROCESS and _has_ended(pid):
                return False
        return True

    def finish(self) -> None:
        sampler, end = self._sampler, time.monotonic_ns()
        sampler.switch([*sampler.samplers, *sampler.trackers], on=False)
        self._end_round()
        total = struct.pack("Q", sampler.lost() + self._dropped * sampler.granted.counts_losses)
        self._outlet.send(ENCODER.record(LOST_SAMPLES, total, time=end))  # and the end of waits
