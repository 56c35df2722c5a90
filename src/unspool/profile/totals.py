"""Samples summed by call path and by function."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unspool.frames import End, Frame, Kind, printable
from unspool.profile.model import CALLS, INSTRUCTIONS, OFF_CPU, Profile
from unspool.profile.stacks import Pieces
from unspool.profile.tally import ByFunction

_NOT_CUT = (End.OUTERMOST, End.CALLCHAIN, End.NO_STACK)


def packed(number: int) -> bytes:
    """As one item of a path."""
    return bytes(array("I", [number]))


def roots_of(end: End, comm: str = "") -> list[str]:
    """What a stack's functions hang under: the command, and the reason if it was cut."""
    roots = [comm] if comm else []
    return roots if end in _NOT_CUT else [*roots, f"[{end}]"]


class Function(NamedTuple):
    label: str
    module: str
    in_kernel: bool = False

    @classmethod
    def of(cls, frame: Frame) -> "Function":
        return cls(frame.label, frame.module_name, frame.kind is Kind.KERNEL)


class Path(NamedTuple):
    comm: str  # empty if the source has no commands
    end: End
    packed: bytes  # `functions`, in a form that is quick to join and to hash

    @property
    def functions(self) -> Sequence[int]:
        """Outermost first, as positions in Totals.functions."""
        return memoryview(self.packed).cast("I")

    @property
    def roots(self) -> list[str]:
        return roots_of(self.end, self.comm)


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
    calls: "Totals | None" = None  # beside the instructions of an exact profile

    def costs(self) -> list[Cost]:
        """The dearest function first."""
        own, total = Counter[int](), Counter[int]()
        for path, weight in self.paths.items():
            if functions := path.functions:
                own[functions[-1]] += weight
            for function in set(functions):
                total[function] += weight
        costs = [Cost(self.functions[n], own[n], weight) for n, weight in total.items()]
        return sorted(costs, key=lambda cost: (-cost.own, -cost.total, cost.function))

    def call_counts(self) -> Counter[Function]:
        costs = self.calls.costs() if self.calls else []
        return Counter({cost.function: cost.own for cost in costs})


class Paths:
    """Numbers the functions of a profile that has been read, and spells its stacks with them."""

    def __init__(self, profile: Profile) -> None:
        numbers: dict[Function, int] = {}
        self.builds: dict[str | None, str | None] = {}  # of modules with code that has no name

        def number_of(frame: Frame) -> bytes:
            function = Function.of(frame)
            if not frame.function:
                self.builds[function.module] = frame.build_id
            return packed(numbers.setdefault(function, len(numbers)))

        self._profile = profile
        steps = map(profile.frames_of, range(profile.stacks.step_count()))
        self._by_step = Pieces(map(ByFunction(number_of).joined, steps))
        self.functions = list(numbers)

    def of(self, stack: int, event: str, comm: str = "") -> Path:
        path, end = self._profile.stacks.joined(stack, self._by_step)
        return Path(comm, end, self._as_called(event, stack, path))

    def _as_called(self, event: str, stack: int, path: bytes) -> bytes:
        """What a call enters is the real frame."""
        if event == CALLS and self._profile.exact:
            for step in self._profile.stacks.steps(stack)[:1]:
                inlined = sum(frame.kind is Kind.INLINE for frame in self._profile.frames_of(step))
                path = path[: len(path) - 4 * inlined]
        return path

    def weights(self, by_period: bool) -> dict[str, Counter[Path]]:
        """By event."""
        profile, sums = self._profile, defaultdict[str, Counter[Path]](Counter)
        leaves = self._as_called if profile.exact else None
        groups = profile.tally.joined(self._by_step, by_period, leaves)
        for (event, comm, end), paths in groups.items():
            comm = printable(comm or ("" if profile.summed else "[unknown]"))
            sums[event].update({Path(comm, end, path): n for path, n in paths.items()})
        return sums


def totals_by_event(profile: Profile, by_period: bool = False) -> list[Totals]:
    """Events measure different things, so they are never added up."""
    profile.read()
    paths = Paths(profile)
    sums = paths.weights(profile.weighs_periods(by_period))
    events = {
        event: Totals(printable(event), profile.unit(event, by_period), paths.functions, counted)
        for event, counted in sums.items()
    }
    if profile.exact and INSTRUCTIONS in events:
        events[INSTRUCTIONS].calls = events.get(CALLS)
    return list(events.values())


def wall_time(running: Totals, waiting: Totals) -> Totals:
    """The only events that add up. A wait ends in a frame that says so."""
    mark, paths = packed(len(running.functions)), running.paths.copy()
    for path, weight in waiting.paths.items():
        paths[path._replace(packed=path.packed + mark)] = weight
    functions = [*running.functions, Function(f"[{OFF_CPU}]", "", in_kernel=True)]
    return Totals(f"{running.event} and {waiting.event}", running.unit, functions, paths)
