"""Empties the kernel's rings. It is a process of its own, which no unwinding can hold up."""

import math
import select
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from unspool.sources.live import running
from unspool.sources.live.channel import Outlet
from unspool.sources.live.pinning import Pinner
from unspool.sources.live.plan import PREFIX, Sampling
from unspool.sources.live.ring import Ring
from unspool.sources.live.running import ENCODER
from unspool.sources.live.sampler import Sampler
from unspool.sources.perf.encoding import (
    EXIT,
    FINISHED_ROUND,
    FORK,
    LOST_SAMPLES,
    MMAP2,
    MMAP_DATA,
    SAMPLE,
    framed,
)

MOST_BACKLOG = 256 << 20  # bytes that the unwinder has yet to take. Samples beyond it are lost.
# The unwinder is woken once for each batch of records. Both processes then find the processor's
# caches cold, which costs as much as fifty samples do.
_BATCH_SECONDS, _BATCH_BYTES = 0.5, 4_000_000  # a batch ends at whichever comes first
# A process is a zombie only a little after the news of its end. We look this soon, then ever later.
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
    def __init__(self, sampler: Sampler, pinner: Pinner, outlet: Outlet) -> None:
        self._sampler, self._pinner, self._outlet = sampler, pinner, outlet
        self._dropped = 0
        self._exits = set[int]()  # the processes of which a thread has just ended
        self._batch_ends, self._batch_bytes = 0.0, 0
        self._has_records = self._had_records = False  # in this round, and in the last

    def _track(self, records: list[tuple[int, bytes]]) -> None:
        for kind, record in records:
            if kind == FORK:
                pid, parent = struct.unpack_from("8xii", record)
                if pid != parent:
                    self._pinner.parents[pid] = parent
            elif kind == EXIT:
                self._exits.add(struct.unpack_from("8xi", record)[0])
        identified, self._has_records = self._pinner.identified, True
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

    def _empty_rings(self) -> None:
        outlet = self._outlet
        self._drain_tracking()
        for ring in self._sampler.sample_rings:
            if not (pieces := ring.unread()):
                continue
            if outlet.backlog > MOST_BACKLOG:
                self._drop_samples(b"".join(pieces))
            else:
                for piece in pieces:
                    outlet.send(piece)
            ring.release(size := sum(map(len, pieces)))
            self._has_records, self._batch_bytes = True, self._batch_bytes + size

    def _end_round(self) -> None:
        if self._has_records or self._had_records:  # a round's records are taken when the next ends
            self._outlet.send(_ROUND)
        self._has_records, self._had_records = False, self._has_records

    def _end_batch(self) -> None:
        """The second round finds next to nothing, but lets the unwinder take the first at once.

        Whatever led up to one of its records, as a mapping does to a sample, is in a ring by then.
        """
        self._end_round()
        self._empty_rings()
        self._end_round()
        self._outlet.post()

    def _drain(self) -> bool:
        """True if a batch was due."""
        self._outlet.catch_up()
        has_room = self._outlet.backlog < 2 * MOST_BACKLOG  # else the kernel drops, and counts
        if has_room:
            self._empty_rings()
        if (now := time.monotonic()) < self._batch_ends and self._batch_bytes < _BATCH_BYTES:
            return False
        if has_room:
            self._end_batch()
        self._batch_ends, self._batch_bytes = now + _BATCH_SECONDS, 0
        return True

    def describe(self, records: Iterable[bytes]) -> None:
        self._track(list(_records(b"".join(records))))

    def attach(self, sampling: Sampling) -> None:
        """Follows changes first, so that none falls between the look at /proc and the samples."""
        sampler = self._sampler
        sampler.switch(sampler.trackers, on=True)
        for pid in running.all_processes() if sampler.is_system_wide else sampler.pids:
            self.describe(running.process_records(pid, with_all_data=sampling.raw))
            self._drain_tracking()
        began = time.monotonic_ns()
        sampler.switch(sampler.samplers, on=True)
        if sampling.off_cpu and not sampler.is_system_wide:
            waits = sampler.events[len(sampling.counters)]
            for pid in sampler.pids:
                self.describe(running.blocked_samples(pid, waits, began))

    def run(self, seconds: float | None, stop: int) -> bool:
        """Until the processes all end, `stop` can be read, or the time is up; True for the last."""
        sampler, outlet, poll = self._sampler, self._outlet, select.epoll()
        for descriptor in (stop, *sampler.samplers, *sampler.trackers):
            poll.register(descriptor, select.EPOLLIN)
        poll.register(outlet, 0)
        alive = set(sampler.pids)
        deadline, next_look, awaits_room = time.monotonic() + (seconds or math.inf), math.inf, False
        while (now := time.monotonic()) < deadline:
            if awaits_room != bool(outlet.backlog):
                awaits_room = not awaits_room
                poll.modify(outlet, select.EPOLLIN * awaits_room)
            timeout = min(deadline - now, self._batch_ends - now, next_look)
            ready = dict(poll.poll(max(timeout, 0)))
            if stop in ready:
                return False
            was_due = self._drain()
            gone = [descriptor for descriptor, mask in ready.items() if mask & select.EPOLLHUP]
            for descriptor in gone:
                poll.unregister(descriptor)
            next_look = _FIRST_LOOK_SECONDS if gone or alive & self._exits else 2 * next_look
            self._exits.clear()
            should_look = was_due or next_look < _BATCH_SECONDS
            if should_look and not sampler.is_system_wide:
                alive = {pid for pid in alive if not _has_ended(pid)}  # a pid may be used again
                if not alive:
                    return False
        return True

    def finish(self) -> None:
        sampler, end = self._sampler, time.monotonic_ns()
        sampler.switch([*sampler.samplers, *sampler.trackers], on=False)
        self._empty_rings()
        self._end_round()
        total = struct.pack("Q", sampler.lost() + self._dropped * sampler.granted.counts_losses)
        self._outlet.send(ENCODER.record(LOST_SAMPLES, total, time=end))  # and the end of waits
