"""Builds a summed profile from stacks whose frames are known already."""

from collections import Counter
from collections.abc import Iterable

from unspool.frames import End, Frame
from unspool.memo import Memo
from unspool.profile.model import Profile, Sample
from unspool.profile.stacks import StackTree


class Sums:
    """Every step that is numbered must be used in a stack."""

    def __init__(self) -> None:
        self.stacks = StackTree()
        self._frames: list[tuple[Frame, ...]] = []
        self.step = Memo(self._new_step)  # a step's number, by its frames, innermost first
        self.weights = Counter[tuple[int | None, int | None, str | None, str, int]]()

    def _new_step(self, frames: tuple[Frame, ...]) -> int:
        self._frames.append(frames)
        return len(self._frames) - 1

    def add(
        self,
        steps: Iterable[int],
        event: str,
        weight: int,
        end: End = End.OUTERMOST,
        *,
        pid: int | None = None,
        tid: int | None = None,
        comm: str | None = None,
    ) -> None:
        """`steps` are innermost first."""
        self.weights[pid, tid, comm, event, self.stacks.add(list(steps), end)] += weight

    def profile(self, source: str, exact: bool = False) -> Profile:
        samples = [
            Sample(pid, tid, comm, None, None, event, weight, stack)
            for (pid, tid, comm, event, stack), weight in self.weights.items()
            if weight
        ]
        profile = Profile(source, [samples], self.stacks, self._frames.__getitem__)
        profile.summed, profile.exact = True, exact
        return profile
