"""The open events of a recording, and their rings."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from pathlib import Path

from unspool.arch import Arch
from unspool.binary.elf import ElfFile
from unspool.sources import libc
from unspool.sources.live.plan import PREFIX, Abilities, Sampling, attributes, kernel_arch, name_of
from unspool.sources.live.refusals import no_locked_memory, refusal
from unspool.sources.live.ring import Ring
from unspool.sources.perf.encoding import Flag
from unspool.sources.perf.events import Event, parse_event

EVERY_PROCESS = -1
_ENABLE, _DISABLE, _SET_OUTPUT = 0x2400, 0x2401, 0x2405
_CLOSE_ON_EXEC = 8
_SMALLEST_RING, _LARGEST_RING, _ALL_RINGS = 128 << 10, 32 << 20, 256 << 20
_RING_SECONDS = 0.5  # of samples, that a ring should hold
_SPARE_SECONDS = 0.25  # how long the drainer may be kept off a CPU once it has been woken
_SWITCHES_A_SECOND = 8000
_EARLY_WAKE, _LATE_WAKE = 512 << 10, 4 << 20  # bytes in a ring


@cache
def _own_arch() -> Arch:
    return ElfFile.open(Path("/proc/self/exe")).arch or kernel_arch(os.uname().machine)


def _open_event(attr: bytes, tid: int, cpu: int) -> int:
    number, buffer = _own_arch().platform.perf_event_open, ctypes.create_string_buffer(attr)
    return libc.call("syscall", number, buffer, tid, cpu, -1, _CLOSE_ON_EXEC)


def _control(descriptor: int, request: int, argument: int = 0) -> None:
    fcntl.ioctl(descriptor, _own_arch().platform.plain_ioctl | request, argument)


def _online_cpus() -> list[int]:
    try:
        text = Path("/sys/devices/system/cpu/online").read_text()
    except OSError:
        return list(range(os.cpu_count() or 1))
    spans = [list(map(int, span.split("-"))) for span in text.split(",")]
    return [cpu for span in spans for cpu in range(span[0], span[-1] + 1)]


def threads_of(pid: int) -> list[int]:
    try:
        return sorted(int(task.name) for task in Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return []


class _NoLockedMemory(Exception):
    pass


class Sampler:
    """An event is opened for each thread and CPU. Raises UnspoolError if the kernel refuses.

    `pids` are of distinct processes, or else EVERY_PROCESS alone.
    """

    def __init__(
        self, subject: str, sampling: Sampling, pids: Sequence[int], on_exec: bool
    ) -> None:
        self._subject, self._sampling, self._cpus = subject, sampling, _online_cpus()
        self.pids, self.is_system_wide = pids, EVERY_PROCESS in pids
        self._flags = set() if self.is_system_wide else {Flag.INHERIT}
        self._flags |= {Flag.ENABLE_ON_EXEC} if on_exec else set()
        self.events: list[Event] = []
        self.sample_rings: list[Ring] = []
        self.tracking_rings: list[Ring] = []
        self.samplers: list[int] = []  # descriptors
        self.trackers: list[int] = []
        try:
            self.granted = self._negotiate()
            if not any(map(self._open, self._ring_sizes())):
                raise no_locked_memory(subject)
        except OSError as error:
            raise refusal(error, subject, sampling, pids[0]) from error

    def _negotiate(self) -> Abilities:
        """Asks for less until it is granted. An older kernel takes what it lacks for invalid."""
        masks, errors = kernel_arch(os.uname().machine).platform.perf_masks, list[OSError]()
        whom = min(*self.pids, 0)  # ourselves: whether a process may be sampled shows later
        for kernel in (True, False):
            errors.clear()
            for mask, news in product(masks, ((True, True), (False, True), (False, False))):
                granted = Abilities(mask, kernel, *news)
                for name, attr in attributes(self._sampling, granted, self._flags).items():
                    try:
                        os.close(_open_event(attr, whom, self._cpus[0]))
                    except OSError as error:
                        errors.append(OSError(error.errno, error.strerror, name))
                        break
                else:
                    return granted
        raise min(errors, key=lambda error: error.errno == errno.EINVAL)

    def _bytes_in(self, seconds: float) -> int:
        """Of one CPU's samples, at most."""
        sampling = self._sampling
        rate = sampling.frequency * len(sampling.counters) + _SWITCHES_A_SECOND * sampling.off_cpu
        return int(rate * (sampling.stack_size + 512) * seconds)

    def _watermark(self, ring_size: int) -> int:
        """The drainer is woken as seldom as the ring has room for."""
        late = min(ring_size - self._bytes_in(_SPARE_SECONDS), ring_size // 2, _LATE_WAKE)
        return max(late, min(ring_size // 4, _EARLY_WAKE))

    def _ring_sizes(self) -> Iterator[int]:
        wanted = max(self._bytes_in(_RING_SECONDS), 1 << 20)
        size = 1 << min(2 * wanted, _LARGEST_RING, _ALL_RINGS // len(self._cpus)).bit_length() - 1
        while size >= _SMALLEST_RING:
            yield size
            size //= 2

    def _open(self, ring_size: int) -> bool:
        """False if rings of this size may not be locked in memory."""
        attrs = attributes(self._sampling, self.granted, self._flags, self._watermark(ring_size))
        self.events = [parse_event(attr, b"", PREFIX) for attr in attrs.values()]
        self._owners: dict[tuple[int, bool], int] = {}
        for name, event in zip(attrs, self.events, strict=True):
            event.name = name
        # Listed first: a thread that began meanwhile would inherit events and get its own too.
        threads = {pid: [pid] if self.is_system_wide else threads_of(pid) for pid in self.pids}
        try:
            for pid, tids in threads.items():
                self._add_process(pid, tids, ring_size)
        except _NoLockedMemory:
            for rings in (self.sample_rings, self.tracking_rings):
                rings.clear()
            for descriptors in (self.samplers, self.trackers):
                while descriptors:
                    os.close(descriptors.pop())
            return False
        return True

    def _add_process(self, pid: int, tids: list[int], ring_size: int) -> None:
        before = len(self.samplers)
        try:
            for tid, cpu, event in product(tids, self._cpus, self.events):
                with contextlib.suppress(ProcessLookupError):
                    self._add(event, _open_event(event.attr, tid, cpu), cpu, ring_size)
            if len(self.samplers) == before:
                raise ProcessLookupError(errno.ESRCH, "")
        except OSError as error:
            subject = name_of(pid) if len(self.pids) > 1 else self._subject
            raise refusal(error, subject, self._sampling, pid) from error

    def _add(self, event: Event, descriptor: int, cpu: int, ring_size: int) -> None:
        tracks = event is self.events[-1]
        (self.trackers if tracks else self.samplers).append(descriptor)
        event.ids.append(struct.unpack_from("8xQ", os.read(descriptor, 24))[0])
        if (owner := self._owners.setdefault((cpu, tracks), descriptor)) != descriptor:
            _control(descriptor, _SET_OUTPUT, owner)
            return
        size = max(min(ring_size // 4, 512 << 10) if tracks else ring_size, mmap.PAGESIZE)
        try:
            memory = mmap.mmap(descriptor, mmap.PAGESIZE + size)
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOMEM):
                raise _NoLockedMemory from None
            raise
        (self.tracking_rings if tracks else self.sample_rings).append(Ring(memory, mmap.PAGESIZE))

    def switch(self, descriptors: list[int], on: bool) -> None:
        for descriptor in descriptors:
            _control(descriptor, _ENABLE if on else _DISABLE)

    def lost(self) -> int:
        """A ring tells of its losses only with the next record that fits. This has them all."""
        if not self.granted.counts_losses:
            return 0
        counts = (os.read(descriptor, 24) for descriptor in (*self.samplers, *self.trackers))
        return sum(struct.unpack("16xQ", data)[0] for data in counts)
