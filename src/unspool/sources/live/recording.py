"""A live session, as a recording to unwind or as a perf.data with its stack copies."""

import logging
from collections.abc import Iterator

from unspool.modules.locate import NotFound
from unspool.modules.module import Module
from unspool.profile.model import Sample
from unspool.sources.build_id_cache import NO_FILES_ID, copy_to_cache
from unspool.sources.live.session import Session
from unspool.sources.perf.container import Container, list_build_ids
from unspool.sources.perf.header import Header
from unspool.sources.perf.recording import PerfRecording
from unspool.sources.perf.stream import RecordStream
from unspool.sources.recording import Input
from unspool.sources.unwinding import Unwinding
from unspool.walk.space import AddressSpace

log = logging.getLogger(__name__)

_OVERWRITTEN = (
    "%s was overwritten during the recording, so its frames %s; "
    "record again, and replace it by renaming"
)


class LiveRecording(PerfRecording):
    """The session starts when the first sample is asked for."""

    def __init__(self, session: Session, unwinding: Unwinding) -> None:
        self._session = session
        unwinding.locator.pinned_files = session.pinned_files
        super().__init__(Input(session.name, session.records), unwinding)
        self.tasks.origin = self.tasks.origin._replace(live=True)
        self.tasks.differs = session.pinned_files.differs

    def _open(self, source: Input, files: object) -> tuple[Header, RecordStream]:
        return self._session.header, RecordStream(self._session.header, source.file, [])

    def _batches(self) -> Iterator[list[Sample]]:
        self._session.start()
        yield from super()._batches()

    def _check(self, count: int, skipped: int) -> None:
        if not self._session.ended_well():
            log.warning("the recording ended early: the process that reads the kernel was killed")
        elif not count:
            log.warning("no samples were taken; record for longer, or at a higher --frequency")
        for (path, *_), binary in self.tasks.locator.found.items():
            if self._session.pinned_files.is_overwritten(binary.elf):
                log.warning(_OVERWRITTEN, path, "may be wrong")
        for module in self._overwritten_unread():
            log.warning(_OVERWRITTEN, module.path, "have no names")
            module.problem = NotFound(f"{module.path} is not the file that ran", mismatch=True)

    def _overwritten_unread(self) -> list[Module]:
        """Those whose files were written over before the unwinder first looked at them."""
        is_overwritten = self._session.pinned_files.is_overwritten_unread
        lacking = (module for module in self.tasks.modules.values() if module.problem)
        return [m for m in lacking if is_overwritten(m.path, m.recorded_build_id)]

    def keep_files(self) -> dict[str, str]:
        lost = {m.path: NO_FILES_ID for m in self._overwritten_unread() if not m.recorded_build_id}
        return copy_to_cache(self.tasks, self._session.pinned_files.is_overwritten) | lost

    def remarks(self) -> Iterator[str]:
        yield from self._remarks_on_copies()
        asked_for_all = any(not counter.modes for counter in self._session.sampling.counters)
        if asked_for_all and not self._session.has_kernel_frames:
            yield (
                "time in the kernel was not sampled; for that, run as root or "
                "`sudo sysctl kernel.perf_event_paranoid=1`"
            )

    def copy(self, out: Container) -> int:
        """In place of reading the profile: passes the records on, and counts the samples."""
        spaces: list[AddressSpace] = []
        self._stream.on_chunk, self._reader.spaces = out.write, spaces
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
