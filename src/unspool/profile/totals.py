"""Samples summed by call path and by function."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from unspool.frames import End, Kind, printable
from unspool.profile.model import Memo, Profile

_NOT_CUT = (End.OUTERMOST, End.CALLCHAIN, End.NO_STACK)


class Function(NamedTuple):
    label: str
    module: str
    in_kernel: bool = False


class Path(NamedTuple):
    comm: str
    end: End
    functions: tuple[int, ...]  # innermost first, as positions in Totals.functions


class Cost(NamedTuple):
    function: Function
    own: int
    total: int  # counts a sample once, however often the function recurs in it


@dataclass
class Totals:
    """The weight of each call path of one event."""

    event: str
    unit: str
    functions: list[Function]
    paths: Counter[Path]

    def rooted(self) -> Iterator[tuple[list[Function], int]]:
        """Each path from its command inward. One that was cut hangs under its reason."""
        for (comm, end, path), weight in self.paths.items():
            roots = [comm] if end in _NOT_CUT else [comm, f"[{end}]"]
            called = map(self.functions.__getitem__, reversed(path))
            yield [*(Function(root, "") for root in roots), *called], weight

    def costs(self) -> list[Cost]:
        """The dearest function first."""
        own, total = Counter[int](), Counter[int]()
        for (_, _, path), weight in self.paths.items():
            if path:
                own[path[0]] += weight
            for function in set(path):
                total[function] += weight
        costs = [Cost(self.functions[n], own[n], weight) for n, weight in total.items()]
        return sorted(costs, key=lambda cost: (-cost.own, -cost.total, cost.function))


def totals_by_event(profile: Profile, by_period: bool = False) -> list[Totals]:
    """Events measure different things, so they are never added up."""
    weights = Counter[tuple[str, str | None, int]]()
    key = attrgetter("event", "comm", "stack")
    for batch in profile.batches():
        if by_period:
            for sample in batch:
                weights[key(sample)] += sample.period
        else:
            weights.update(map(key, batch))

    numbers: dict[Function, int] = {}

    def functions_of(step: int) -> list[int]:
        frames = profile.frames_of(step)
        found = (Function(f.label, f.module_name, f.kind is Kind.KERNEL) for f in frames)
        return [numbers.setdefault(function, len(numbers)) for function in found]

    by_step = Memo(functions_of).__getitem__
    events = defaultdict[str, Counter[Path]](Counter)
    for (event, comm, stack), weight in weights.items():
        steps, end = profile.stacks.steps(stack)
        path = tuple(chain.from_iterable(map(by_step, steps)))
        events[event][Path(printable(comm or "[unknown]"), end, path)] += weight
    unit, functions = "events" if by_period else "samples", list(numbers)
    return [Totals(printable(event), unit, functions, paths) for event, paths in events.items()]
