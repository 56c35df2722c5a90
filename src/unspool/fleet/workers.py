"""Who is to read the files."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Workers(NamedTuple):
    """With neither `jobs` nor an `executor`, this process does the work itself."""

    jobs: int | None = None  # processes to start, or how many of the executor's to keep busy
    executor: "Executor | None" = None
    start_method: str | None = None  # of multiprocessing; by default the host program's
    name: str = "the workers"  # for messages
    while_waiting: Callable[[], None] = lambda: None  # each second; it may give up, by raising

    def path_to(self, file: Path | None) -> Path | None:
        """Our own processes stand in our folder, and an executor's need not."""
        return file.absolute() if file and self.executor else file
