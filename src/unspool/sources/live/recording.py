"""A live session, as a recording to unwind or as a perf.data with its stack copies."""

import abc
import logging
from collections.abc import Iterator
from typing import BinaryIO, Protocol

from unspool.profile.model import Sample
from unspool.sources.live.plan import Sampling
from unspool.sources.perf.container import Container, list_build_ids
from unspool.sources.perf.header import Header
from unspool.sources.perf.recording import PerfRecording
from unspool.sources.perf.stream import RecordStream
from unspool.sources.recording import Input
from unspool.sources.unwinding import Unwinding
from unspool.walk.space import AddressSpace

log = logging.getLogger(__name__)


class LiveSession(Protocol):
    """On this machine or on a board."""

    name: str
    sampling: Sampling
    header: Header
    records: BinaryIO
    cpus: int
    has_kernel_frames: bool

    def start(self) -> None: ...

    def ended_well(self) -> bool: ...


class LiveRecording(PerfRecording):
    """The session starts when the first sample is asked for. A subclass finds the files."""

    def __init__(self, session: LiveSession, unwinding: Unwinding) -> None:
        self._session = session
        super().__init__(Input(session.name, session.records), unwinding)
        self.tasks.origin = self.tasks.origin._replace(live=True)
        self.cpus, self.is_raw = session.cpus, session.sampling.raw

    def _open(self, source: Input, files: object) -> tuple[Header, RecordStream]:
        return self._session.header, RecordStream(self._session.header, source.file, [])

    def _batches(self) -> Iterator[list[Sample]]:
        self._session.start()
        yield from super()._batches()

    @abc.abstractmethod
    def _warn_of_early_end(self) -> None: ...

    def _check(self, count: int, skipped: int) -> None:
        if not self._session.ended_well():
            self._warn_of_early_end()
        elif not count:
            log.warning("no samples were taken; record for longer, or at a higher --frequency")

    def _lacks_kernel(self) -> bool:
        asked_for_all = any(not counter.modes for counter in self._session.sampling.counters)
        return asked_for_all and not self._session.has_kernel_frames

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self._lacks_kernel():
            yield (
                "time in the kernel was not sampled; for that, run as root or "
                "`sudo sysctl kernel.perf_event_paranoid=1`"
            )

    def copy(self, out: Container) -> int:
        """In place of reading the profile: passes the records on, and counts the samples."""
        spaces: list[AddressSpace] = []
        self._stream.on_chunk, self._reader.spaces = out.write, spaces
        out.cpus = self.cpus
        out.begin()
        self._session.start()
        count = 0
        for until, keep in self._stream.releases():
            self._reader.drain(self._stream.queue, until, keep)
            count += len(spaces)
            if count:
                out.save()
            for space in set(spaces):  # any of these files may be in a stack
                self.tasks.prepare(space)
            spaces.clear()
        self._advise_as_recorded()
        self._check(count, 0)
        list_build_ids(self.header, self.tasks.modules.values())
        self.header.build_ids |= self.keep_files()
        return count
