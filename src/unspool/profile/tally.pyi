from collections.abc import Callable
from typing import Generic, TypeVar

from unspool.frames import End, Frame
from unspool.profile.samples import Sample, Task
from unspool.profile.stacks import Pieces, StackTree

T = TypeVar("T")

class Tally:
    def __init__(self, stacks: StackTree, /) -> None: ...
    def add(self, samples: list[Sample]) -> None: ...
    def endings(self) -> dict[tuple[End, int | None], int]:
        """How many samples have each `StackTree.ending`."""
    def by_task(self, by_period: bool) -> dict[Task, dict[int, int]]:
        """The weight of each stack."""
    def joined(
        self,
        pieces: Pieces,
        by_period: bool,
        leaves: Callable[[str, int, bytes], bytes] | None = None,
    ) -> dict[tuple[str, str | None, End], dict[bytes, int]]:
        """By event, command and End: the weight of each path that `StackTree.joined` spells.

        `leaves` may change a path, given its event and its stack.
        """

class ByFunction(Generic[T]):
    """Remembers what `compute` says of the first frame of each function."""

    def __init__(self, compute: Callable[[Frame], T], /) -> None: ...
    def of(self, frame: Frame) -> T: ...
    def joined(self: ByFunction[bytes], frames: tuple[Frame, ...]) -> bytes:
        """The results for a step's frames, outermost first."""
