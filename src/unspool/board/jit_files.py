"""The perf maps and jitdumps of a board's processes, copied here as they grow."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from unspool import limits
from unspool.board.files import BoardFiles
from unspool.board.link import Link
from unspool.board.reading import copy_file

_LOOK_AGAIN_SECONDS = 0.5


@dataclass
class _Mirror:
    places: list[str]  # on the board
    copy: Path
    size: int = 0


class JitFiles:
    def __init__(self, link: Link, files: BoardFiles) -> None:
        self._link, self._files = link, files
        self._mirrors: dict[tuple[int, str], _Mirror] = {}
        self._next_look = 0.0

    def copies(self, pid: int, path: str) -> list[Path]:
        """For Origin. `path` is the file's for the process itself, which may have ended."""
        if not (mirror := self._mirrors.get((pid, path))):
            copy = Path(self._files.scratch.name, f"jit-{len(self._mirrors)}")
            mirror = self._mirrors[pid, path] = _Mirror([f"/proc/{pid}/root{path}", path], copy)
            self._extend(mirror)
        return [mirror.copy] if mirror.size else []

    def catch_up(self, at_once: bool) -> None:
        if at_once or time.monotonic() > self._next_look:
            for mirror in self._mirrors.values():
                self._extend(mirror)
            self._next_look = time.monotonic() + _LOOK_AGAIN_SECONDS

    def _extend(self, mirror: _Mirror) -> None:
        for place in mirror.places:
            with contextlib.suppress(OSError), mirror.copy.open("ab") as copy:
                try:
                    # Anybody can leave a link in /tmp.
                    room = limits.FETCHED_FILE.most - mirror.size
                    copy_file(self._link, place, copy.write, room, mirror.size, follow_link=False)
                finally:
                    mirror.size = copy.tell()
                return
