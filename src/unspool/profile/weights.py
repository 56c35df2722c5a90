"""Samples summed by thread and stack, for outputs that keep lines and addresses but no times."""

from collections import defaultdict

from unspool.profile.model import Profile

Thread = tuple[int | None, int | None, str | None]  # pid, tid, comm
Weights = dict[Thread, dict[int, int]]  # then by stack


def weights_by_event(profile: Profile, by_period: bool) -> dict[str, Weights]:
    events = defaultdict[str, Weights](dict)
    threads = profile.read().by_thread(profile.weighs_periods(by_period))
    for (event, pid, tid, comm), stacks in threads.items():
        events[event][pid, tid, comm] = stacks
    return dict(events)


def stacks_of(events: dict[str, Weights]) -> list[int]:
    return [stack for weights in events.values() for sums in weights.values() for stack in sums]
