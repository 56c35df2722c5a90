"""What the plugin's feed and the log's have in common."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator

from unspool.sources.live.command import Command
from unspool.trace.tracker import Thread, Tracker
from unspool.trace.translation import Translation


class Feed(contextlib.ExitStack):
    """Gives a tracker the blocks that a command runs, until its first process ends."""

    options: list[str]  # for QEMU

    @abstractmethod
    def translation(self, number: int) -> Translation: ...

    @abstractmethod
    def run(self, command: Command, tracker: Tracker, first: Thread) -> dict[int, Thread]:
        """Returns the threads that the first process had in the end, by their numbers."""

    def remarks(self) -> Iterator[str]:
        return iter(())
