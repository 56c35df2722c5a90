"""Samples summed by thread and stack, for outputs that keep lines and addresses but no times."""

from collections import defaultdict

from unspool.profile.model import Profile

Thread = tuple[int | None, int | None, str | None]  # pid, tid, comm
Weights = dict[Thread, dict[int, int]]  # then by stack


def weights_by_event(profile: Profile, by_period: bool) -> dict[str, Weights]:
    events = defaultdict[str, Weights](dict)
    tasks = profile.read().by_task(profile.weighs_periods(by_period))
    for task, stacks in tasks.items():
        events[task.event][task.pid, task.tid, task.comm] = stacks
    return dict(events)


def stacks_of(events: dict[str, Weights]) -> list[int]:
    return [stack for weights in events.values() for sums in weights.values() for stack in sums]
