"""What every source gives and every output takes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from unspool.frames import Frame
from unspool.profile.stacks import StackTree


class Sample(NamedTuple):
    pid: int | None
    tid: int | None
    comm: str | None
    time_ns: int | None
    cpu: int | None
    event: str
    period: int
    stack: int  # in the profile's StackTree


class Profile:
    """A stream of samples, to be read once.

    A stack is a list of *steps*, each a real frame with the inline and tail-call frames that
    it brings. Outputs format a step once, however many samples pass through it.
    """

    def __init__(
        self,
        source: str,
        batches: Iterable[list[Sample]],
        stacks: StackTree,
        frames_of: Callable[[int], tuple[Frame, ...]],
    ) -> None:
        self.source, self._batches, self.stacks = source, batches, stacks
        self.frames_of = frames_of  # a step's, innermost first
        self.stack_counts: Counter[int] = Counter()  # of the samples read so far
        self.watchers: list[Callable[[list[Sample]], None]] = []  # shown each batch as it is read

    def batches(self) -> Iterator[list[Sample]]:
        for batch in self._batches:
            self.stack_counts.update(map(attrgetter("stack"), batch))
            for watcher in self.watchers:
                watcher(batch)
            yield batch
