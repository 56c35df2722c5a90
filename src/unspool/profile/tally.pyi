from collections.abc import Callable

from unspool.frames import End, Frame
from unspool.profile.model import Sample
from unspool.profile.stacks import StackTree

class Tally:
    def __init__(self, stacks: StackTree, /) -> None: ...
    def add(self, samples: list[Sample]) -> None: ...
    def endings(self) -> dict[tuple[End, int | None], int]:
        """How many samples have each `StackTree.ending`."""
    def by_thread(
        self, by_period: bool
    ) -> dict[tuple[str, int | None, int | None, str | None], dict[int, int]]:
        """By event, pid, tid and command: the weight of each stack."""
    def joined(
        self,
        pieces: list[bytes],
        by_period: bool,
        leaves: Callable[[str, int, bytes], bytes] | None = None,
    ) -> list[tuple[str, str | None, End, dict[bytes, int]]]:
        """By event, command and End: the weight of each path that `StackTree.joined` spells.

        `leaves` may change a path, given its event and its stack.
        """

def by_function(
    frames_of: Callable[[int], tuple[Frame, ...]], count: int, spell: Callable[[Frame], bytes]
) -> list[bytes]:
    """Each step's frames, outermost first. `spell` is asked once for each function."""
