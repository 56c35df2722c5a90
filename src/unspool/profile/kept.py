"""A profile that has been read, as plain values, which pickle and can be read again and again."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from unspool.frames import End, Frame
from unspool.profile.counts import Counts
from unspool.profile.model import Profile, Sample, start_of
from unspool.profile.samples import Timeline
from unspool.profile.stacks import StackTree

_BATCH = 1 << 14  # samples
_ENDS = tuple(End)


class KeptTask(NamedTuple):
    """As a Task, which does not pickle."""

    event: str
    pid: int | None
    tid: int | None
    comm: str | None


class KeptStacks(NamedTuple):
    """A tree of steps, with callers first. It keeps the order of both, on which outputs depend."""

    back: "array[int]"  # by node: how far back its parent is, or 0 for a root
    values: "array[int]"  # by node: its step, or a root's place in End
    frames: list[tuple[Frame, ...]]  # by step

    def added_to(self, tree: StackTree, steps: Sequence[int]) -> list[int]:
        """The stack that each node is there, where our steps have the numbers `steps`."""
        stacks: list[int] = []
        for back, value in zip(self.back, self.values, strict=True):
            stacks.append(
                tree.extend(stacks[-back], steps[value]) if back else tree.add([], _ENDS[value])
            )
        return stacks


def _kept_stacks(profile: Profile, stacks: "array[int]") -> tuple[KeptStacks, "array[int]"]:
    """Only what `stacks` use, and their numbers in that."""
    tree = profile.stacks.excerpt(stacks)
    steps = sorted(tree.steps)
    places = {step: n for n, step in enumerate(steps)}
    nodes = zip(tree.back, tree.values, strict=True)
    values = array("I", [places[tree.steps[value]] if back else value for back, value in nodes])
    return KeptStacks(tree.back, values, list(map(profile.frames_of, steps))), tree.stacks


def _compact(periods: list[int]) -> Sequence[int]:
    try:
        return array("Q", periods)
    except OverflowError:  # a sum may be of any size
        return periods


@dataclass(frozen=True)
class KeptProfile:
    """It takes 24 bytes a sample, and leaves out only the CPU that each ran on."""

    source: str
    stacks: KeptStacks
    tasks: list[KeptTask]
    # By sample:
    task_numbers: "array[int]"
    nodes: "array[int]"
    times: "array[int]"  # 0 for one that has none
    periods: Sequence[int]
    # As in a Profile:
    summed: bool
    exact: bool
    has_waits: bool
    units: dict[str, str]
    sample_ns: dict[str, float]
    began: int | None = None  # the time that `--time` counts from, which a filter does not move
    instruction_counts: Counts = field(default_factory=dict)

    @classmethod
    def read(cls, profile: Profile) -> Self:
        began: list[int] = []

        def watch(batch: list[Sample]) -> None:
            if not began and (starts := [t for t in map(start_of, batch) if t is not None]):
                began.append(min(starts))

        profile.whole.watchers.append(watch)
        timeline = profile.timeline()
        return cls.of(profile, timeline, next(iter(began), None))

    @classmethod
    def of(cls, profile: Profile, timeline: Timeline, began: int | None = None) -> Self:
        """`timeline` has the samples to keep of a profile that has been read."""
        stacks, nodes = _kept_stacks(profile, timeline.stacks)
        return cls(
            source=profile.source,
            stacks=stacks,
            tasks=[KeptTask(**task._asdict()) for task in timeline.tasks],
            task_numbers=timeline.task_numbers,
            nodes=nodes,
            times=timeline.times,
            periods=_compact(timeline.periods),
            summed=profile.summed,
            exact=profile.exact,
            has_waits=profile.has_waits,
            units=profile.whole.units,
            sample_ns=profile.whole.sample_ns,
            began=began,
            instruction_counts=profile.instruction_counts(),
        )

    def replayed(self, shown: Callable[[Frame], Frame] | None = None) -> Profile:
        """A new stream of the samples. `shown` may change each frame."""
        tree, frames = StackTree(), self.stacks.frames
        if shown:
            frames = [tuple(map(shown, step)) for step in frames]
        stacks = self.stacks.added_to(tree, range(len(frames)))
        profile = Profile(self.source, self._batches(stacks), tree, frames.__getitem__)
        profile.summed, profile.exact, profile.has_waits = self.summed, self.exact, self.has_waits
        profile.units, profile.instruction_counts = self.units, self.instruction_counts.copy
        profile.sample_ns = self.sample_ns
        return profile

    def _batches(self, stacks: list[int]) -> Iterator[list[Sample]]:
        for start in range(0, len(self.nodes), _BATCH):
            part = slice(start, start + _BATCH)
            tasks = map(self.tasks.__getitem__, self.task_numbers[part])
            rows = zip(tasks, self.times[part], self.periods[part], self.nodes[part], strict=True)
            yield [
                Sample(pid, tid, comm, time or None, None, event, period, stacks[node])
                for (event, pid, tid, comm), time, period, node in rows
            ]
