"""Samples summed by thread and stack, for outputs that keep lines and addresses but no times."""

from collections import Counter, defaultdict
from operator import attrgetter

from unspool.profile.model import Profile

Thread = tuple[int | None, int | None, str | None]  # pid, tid, comm
Weights = dict[Thread, dict[int, int]]  # then by stack


def weights_by_event(profile: Profile, by_period: bool) -> dict[str, Weights]:
    sums = Counter[tuple[str, int | None, int | None, str | None, int]]()
    key = attrgetter("event", "pid", "tid", "comm", "stack")
    for batch in profile.batches():
        if profile.weighs_periods(by_period):
            for sample in batch:
                sums[key(sample)] += sample.period
        else:
            sums.update(map(key, batch))
    events = defaultdict[str, Weights](lambda: defaultdict(dict))
    for (event, pid, tid, comm, stack), weight in sums.items():
        events[event][pid, tid, comm][stack] = weight
    return dict(events)


def stacks_of(events: dict[str, Weights]) -> list[int]:
    return [stack for weights in events.values() for sums in weights.values() for stack in sums]
