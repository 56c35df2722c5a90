"""A session on a board, as a recording whose files are fetched as its samples need them."""

import logging
from collections.abc import Iterator
from pathlib import Path

from unspool.board.files import BoardFiles
from unspool.board.jit_files import JitFiles
from unspool.board.session import BoardSession
from unspool.modules.build_id_cache import BY_DIGEST, NO_FILES_ID, copy_to_cache
from unspool.profile.model import Sample
from unspool.sources.jit.finding import Origin
from unspool.sources.live.recording import LiveRecording
from unspool.sources.perf.machine import KALLSYMS
from unspool.sources.unwinding import Unwinding

log = logging.getLogger(__name__)

_KEPT_UNDER = "[board]"  # in ~/.debug, in place of the board's own paths


class BoardRecording(LiveRecording):
    def __init__(self, session: BoardSession, unwinding: Unwinding) -> None:
        self._link, self._files = session.link, BoardFiles(session.link)
        self._jit_files = JitFiles(session.link, self._files)
        self._fetches_names = session.has_kernel_frames and not unwinding.kallsyms
        unwinding.locator.use_board(self._files)
        super().__init__(session, unwinding)
        self.tasks.origin = Origin(is_here=lambda: False, live=True, fetch=self._jit_files.copies)
        self.machine.find_kallsyms = self._kallsyms
        session.feed.on_arrival = lambda records: self._jit_files.catch_up(at_once=not records)

    def _kallsyms(self) -> Path | None:
        return self._files.kallsyms if self._fetches_names else None

    def _batches(self) -> Iterator[list[Sample]]:
        for batch in super()._batches():
            yield batch
            self._kallsyms()  # after the first binaries, and before the link can be lost

    def _warn_of_early_end(self) -> None:
        cause = f"the connection to {self._link.name} was lost ({self._link.loss})"
        log.warning("the recording ended early, as %s; what had arrived is kept", cause)

    def keep_files(self) -> dict[str, str]:
        names = {KALLSYMS: kallsyms} if (kallsyms := self._kallsyms()) else {}
        # With no build-id, this machine's file at the same path would pass for one never fetched.
        lacking = (m for m in self.tasks.modules.values() if m.problem and not m.recorded_build_id)
        unknown = {module.path + BY_DIGEST: NO_FILES_ID for module in lacking}
        locator, jit_files = self.tasks.locator, self.tasks.sampled_jit_files()
        return unknown | copy_to_cache(locator, jit_files, lambda elf: False, names, _KEPT_UNDER)

    def _lacks_kernel(self) -> bool:
        """The agent's notice has said so, if it samples by ptrace."""
        return super()._lacks_kernel() and not self._link.notices

    def _advice_on_kernel_names(self) -> str:
        if self._files.hides_kernel_addresses:
            return "the board hides them, so log in as root, with kernel.kptr_restrict at 0 or 1"
        return super()._advice_on_kernel_names()

    def remarks(self) -> Iterator[str]:
        yield from (f"{self._link.name}: {notice}" for notice in self._link.notices)
        yield from super().remarks()
