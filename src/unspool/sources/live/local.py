"""A session on this machine, as a recording whose files are those that the drainer has pinned."""

import logging

from unspool.modules.build_id_cache import NO_FILES_ID, copy_to_cache
from unspool.modules.locate import NotFound
from unspool.modules.module import Module
from unspool.sources.live.recording import LiveRecording
from unspool.sources.live.session import Session
from unspool.sources.unwinding import Unwinding

log = logging.getLogger(__name__)

_OVERWRITTEN = (
    "%s was overwritten during the recording, so its frames %s; "
    "record again, and replace it by renaming"
)


class LocalRecording(LiveRecording):
    def __init__(self, session: Session, unwinding: Unwinding) -> None:
        self._pinned = unwinding.locator.pinned_files = session.pinned_files
        super().__init__(session, unwinding)
        self.tasks.differs = self._pinned.differs

    def _warn_of_early_end(self) -> None:
        log.warning("the recording ended early: the process that reads the kernel was killed")

    def _check(self, count: int, skipped: int) -> None:
        super()._check(count, skipped)
        for (path, *_), binary in self.tasks.locator.found.items():
            if self._pinned.is_overwritten(binary.elf):
                log.warning(_OVERWRITTEN, path, "may be wrong")
        for module in self._overwritten_unread():
            log.warning(_OVERWRITTEN, module.path, "have no names")
            module.problem = NotFound(f"{module.path} is not the file that ran", mismatch=True)

    def _overwritten_unread(self) -> list[Module]:
        """Those whose files were written over before the unwinder first looked at them."""
        is_overwritten = self._pinned.is_overwritten_unread
        lacking = (module for module in self.tasks.modules.values() if module.problem)
        return [m for m in lacking if is_overwritten(m.path, m.recorded_build_id)]

    def keep_files(self) -> dict[str, str]:
        lost = {m.path: NO_FILES_ID for m in self._overwritten_unread() if not m.recorded_build_id}
        locator, jit_files = self.tasks.locator, self.tasks.sampled_jit_files()
        return copy_to_cache(locator, jit_files, self._pinned.is_overwritten) | lost
