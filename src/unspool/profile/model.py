"""What every source gives and every output takes."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator

from unspool.frames import Frame
from unspool.profile.counts import Counts
from unspool.profile.samples import Sample as Sample
from unspool.profile.samples import Timeline
from unspool.profile.stacks import StackTree
from unspool.profile.tally import Tally

INSTRUCTIONS, CALLS = "instructions", "calls"  # the events of an exact profile
OFF_CPU = "off-cpu"  # the event whose samples are waits, each with its length as its period
FOLDED = "folded"  # the event of folded stacks, which do not say what was sampled


def is_time(event: str) -> bool:
    """Whether its periods are nanoseconds."""
    return re.split("[:/]", event)[0] in ("cpu-clock", "task-clock", OFF_CPU)


def short_names(event: str) -> set[str]:
    """What else the user may call it: `cycles` for `cycles:u`, `cpu-clock` for `cpu-clock/…/`.

    Only a clock does without its terms, since those of `cpu/cycles/` say what is counted.
    """
    return {event.rpartition(":")[0], re.split("[:/]", event)[0] if is_time(event) else ""} - {""}


def start_of(sample: Sample) -> int | None:
    """A wait has the time of its end, so it began a period earlier. Other samples are instants."""
    if sample.time_ns is None or sample.event != OFF_CPU:
        return sample.time_ns
    return sample.time_ns - sample.period


class Profile:
    """A stream of samples, to be read once.

    A stack is a list of *steps*, each a real frame with the inline and tail-call frames that
    it brings. Outputs format a step once, however many samples pass through it.

    In a *summed* profile a Sample has no time, and stands for `period` samples, or for as many of
    its event's `units`. An *exact* one is summed and has no sampling noise: its periods count
    INSTRUCTIONS that ran with the stack, and the CALLS by which the stack's innermost real frame
    was entered from the one before it.

    A profile that *has waits* is always weighted by period. That is known by its first batch.
    """

    summed = False
    exact = False
    has_waits = False

    def __init__(
        self,
        source: str,
        batches: Iterable[list[Sample]],
        stacks: StackTree,
        frames_of: Callable[[int], tuple[Frame, ...]],
    ) -> None:
        self.source, self._batches, self.stacks = source, batches, stacks
        self.frames_of = frames_of  # a step's, innermost first
        self.tally = Tally(stacks)  # of the samples read so far
        self.watchers: list[Callable[[list[Sample]], None]] = []  # shown each batch as it is read
        self.units: dict[str, str] = {}  # of a summed profile's events that do not count samples
        self.sample_ns: dict[str, float] = {}  # of those that do: a sample's mean time, if known
        # Once it has been read. Only a trace has any, and only until a filter changes its stacks.
        self.instruction_counts: Callable[[], Counts] = dict

    def prefer_periods(self) -> None:
        """Before it is read. Sums that come both as counts and as periods then give periods."""

    def unit(self, event: str, by_period: bool) -> str:
        """What the weights of an event's samples count."""
        if stated := self.whole.units.get(event):
            return stated
        if self.has_waits:
            return "ns" if is_time(event) else "events"
        return event if self.exact else "events" if by_period and not self.summed else "samples"

    def frames_in(self, stacks: Iterable[int]) -> list[tuple[Frame, ...]]:
        """By step. One that is in none of the stacks, as after a filter, has none."""
        frames: list[tuple[Frame, ...]] = [()] * self.stacks.step_count()
        for step in self.stacks.steps_in(array("I", stacks)):
            frames[step] = self.frames_of(step)
        return frames

    def weighs_periods(self, by_period: bool) -> bool:
        """Or else each sample counts once."""
        return by_period or self.summed or self.has_waits

    def weighs_nanoseconds(self, event: str, by_period: bool) -> bool:
        if stated := self.whole.units.get(event):
            return stated == "ns"
        return is_time(event) and (self.has_waits or (by_period and not self.summed))

    @property
    def whole(self) -> "Profile":
        """Before any filter. Reading that, through `passed` and then `finish`, is reading this."""
        return self

    def passed(self, samples: list[Sample]) -> list[Sample]:
        """What the filters leave of some samples of the whole."""
        return samples

    def finish(self) -> None:
        """Tells of filters that have matched nothing."""

    def remarks(self) -> Iterator[str]:
        """For the summary."""
        return iter(())

    def read(self) -> Tally:
        """For an output that needs only sums."""
        for _ in self.batches():
            pass
        return self.tally

    def timeline(self) -> Timeline:
        """For an output that needs every sample."""
        timeline = Timeline()
        for batch in self.batches():
            timeline.add(batch)
        return timeline

    def batches(self) -> Iterator[list[Sample]]:
        for batch in self._batches:
            self.tally.add(batch)
            for watcher in self.watchers:
                watcher(batch)
            yield batch
