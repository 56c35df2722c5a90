"""Two runs side by side, with their functions matched by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Literal, NamedTuple

from unspool.errors import UnspoolError
from unspool.profile import noise
from unspool.profile.amounts import SAMPLES, Amount, count_alike, in_one_unit
from unspool.profile.matching import any_code_in, unnamed_in
from unspool.profile.model import FOLDED
from unspool.profile.runs import Run
from unspool.profile.stacks import Pieces
from unspool.profile.totals import Function, Path, Totals, packed
from unspool.profile.tree import WIDTH, CallTree, Rooted

LEAST_REGRESSION = 0.01  # the share that a function must hold to count as one
TOTAL = "[total]"  # the whole run, among the regressions
_START_UP = re.compile(  # what calls `main`, or a thread's function
    r"_start(_c)?|_*(libc|uClibc|generic)_(start_)?(call_)?main\w*|(__GI_)?_*clone3?"
    r"|start_thread|_*thread_start|\[?(libc|libpthread|ld-musl)[-.].*"
)


class Change(NamedTuple):
    """In shares of each run, or in amounts if the comparison has a `unit`."""

    before: float
    after: float
    real: bool  # beyond noise

    @property
    def size(self) -> float:
        return abs(self.after - self.before)

    @property
    def growth(self) -> float:
        return self.after / self.before - 1 if self.before else inf if self.after else 0

    def exceeds(self, limit: float) -> bool:
        """Whether it grew by more than `limit`, be that noise or not."""
        return self.growth > limit + 1e-12


class Total(NamedTuple):
    """What the runs cost in all."""

    change: Change
    unit: str
    assumptions: tuple[str, ...]


class Regression(NamedTuple):
    name: str  # of a function, or TOTAL
    cost: Literal["self", "total"]
    change: Change


class Difference(NamedTuple):
    name: str
    own: Change
    total: Change
    calls: Change | None

    @property
    def deciding(self) -> Change | None:
        """The first that is beyond noise."""
        return next((c for c in (self.own, self.total, self.calls) if c and c.real), None)

    @property
    def verdict(self) -> Literal["grew", "shrank", "noise", "same"]:
        if not (change := self.deciding):
            return "noise" if self.own.size or self.total.size else "same"
        return "grew" if change.after > change.before else "shrank"


def _renamed(totals: Totals, words: Pieces, functions: list[Function]) -> Totals:
    """Also leaves out the start-up code, or no path would match under another C library."""
    starting = {packed(n) for n, f in enumerate(functions) if _START_UP.fullmatch(f.label)}
    paths = Counter[Path]()
    for path, weight in totals.paths.items():
        new, is_cut = words.joined(path.packed), bool(path.roots)
        while not is_cut and new[WIDTH:] and new[:WIDTH] in starting:
            new = new[WIDTH:]
        paths[path._replace(packed=new)] += weight
    return replace(totals, functions=functions, paths=paths)


class Column(NamedTuple):
    """A function's weights in each part of a run."""

    own: list[int]
    total: list[int]


class Side:
    """A run, in the functions that both runs share."""

    def __init__(self, run: Run, cost: Amount, words: Pieces, functions: list[Function]) -> None:
        self.source, self.samples, self.count, self.cost = run.source, run.samples, run.count, cost
        self.parts = [_renamed(part, words, functions) for part in run.parts]
        self.event, self.unit = self.parts[0].event, self.parts[0].unit
        self.sizes = [part.paths.total() for part in self.parts]
        self.whole = sum(self.sizes)
        self.calls = None if run.calls is None else _renamed(run.calls, words, functions)

    def share(self, weight: int) -> float:
        return weight / (self.whole or 1)

    def amount(self, weight: int) -> int:
        """That share of the run's cost, to the nearest unit."""
        return (weight * self.cost.value + self.whole // 2) // (self.whole or 1)

    def scatter(self, weights: Sequence[int]) -> float:
        if len(weights) == 1:
            return 0
        return noise.scatter([w / (size or 1) for w, size in zip(weights, self.sizes, strict=True)])

    def columns(self) -> defaultdict[str, Column]:
        """By function. One that the run lacks has zeros."""
        zeros = [0] * len(self.parts)
        found = defaultdict[str, Column](lambda: Column(zeros.copy(), zeros.copy()))
        for n, part in enumerate(self.parts):
            for function, own, total in part.costs():
                column = found[function.label]
                column.own[n], column.total[n] = own, total
        return found

    def call_counts(self) -> Counter[str]:
        costs = self.calls.costs() if self.calls else []
        return Counter({cost.function.label: cost.own for cost in costs})


def _costs(before: Run, after: Run) -> tuple[Amount, Amount] | None:
    """None if the cost of one run says nothing of the other's."""
    if (before.samples == inf) != (after.samples == inf):
        return None
    if not count_alike(before.parts[0].event, after.parts[0].event):
        return None
    return in_one_unit(before.amounts, after.amounts)


def _incomparable(before: Run, after: Run) -> UnspoolError:
    def held(run: Run) -> str:
        event, unit = run.parts[0].event, run.amounts[0].unit
        if run.samples == inf:
            return f"exact counts of {event}"
        return unit if event == FOLDED else event if unit == "events" else f"{unit} of {event}"

    if inf in (before.samples, after.samples):
        advice = "trace both or record both"
    elif not count_alike(before.parts[0].event, after.parts[0].event):
        advice = "record both with one event"
    elif SAMPLES in (before.amounts[0].unit, after.amounts[0].unit):
        advice = "write both with --weight period"
    else:
        advice = "make both in one way"
    cause = f"its {held(after)} cannot be set against the {held(before)} of {before.source}"
    return UnspoolError(after.source, cause, f"{advice}, or omit --absolute to compare shares")


def _total(before: Amount, after: Amount) -> Total:
    real = before.value != after.value
    if before.samples != inf:
        margin = noise.AbsoluteNoise(1, before, after).margin(before.value, after.value)
        is_tested = before.samples + after.samples >= noise.FEWEST
        real = is_tested and abs(after.value - before.value) > margin
    assumptions = tuple(dict.fromkeys(before.assumptions + after.assumptions))
    return Total(Change(before.value, after.value, real), after.unit, assumptions)


class Comparison:
    """Of shares or, if `absolute`, of amounts. Exact runs are always compared by their counts."""

    def __init__(self, before: Run, after: Run, absolute: bool = False) -> None:
        self.exact, self.absolute = before.samples == after.samples == inf, absolute
        costs = _costs(before, after)
        if absolute and not costs:
            raise _incomparable(before, after)
        self.total = _total(*costs) if costs else None
        old_cost, new_cost = costs or (before.amounts[0], after.amounts[0])
        self.unit = new_cost.unit if absolute or self.exact else None  # of every Change
        same = {name for name, id in before.builds.items() if id and after.builds.get(name) == id}
        numbers: dict[str, int] = {}

        def word(function: Function) -> bytes:
            """An address means the same only in the same build."""
            name, module = function.label, unnamed_in(function.label)
            if module is not None and module not in same:
                name = any_code_in(module)
            return packed(numbers.setdefault(name, len(numbers)))

        old, new = (Pieces(map(word, run.parts[0].functions)) for run in (before, after))
        self.functions = [Function(name, "") for name in numbers]
        self.before = Side(before, old_cost, old, self.functions)
        self.after = Side(after, new_cost, new, self.functions)

    def is_tested(self, before: int, after: int) -> bool:
        sides = (self.before, before), (self.after, after)
        samples = sum(side.samples * weight / side.whole for side, weight in sides if weight)
        return samples >= noise.FEWEST

    def level(self, comparisons: int) -> noise.Noise | noise.AbsoluteNoise:
        if self.absolute and not self.exact:
            return noise.AbsoluteNoise(comparisons, self.before.cost, self.after.cost)
        return noise.Noise(comparisons, self.before.samples, self.after.samples)

    def measured(self, side: Side, weight: int) -> float:
        """A weight as a Change has it."""
        return side.amount(weight) if self.unit else side.share(weight)

    def change(
        self,
        level: noise.Noise | noise.AbsoluteNoise,
        weights: tuple[int, int],
        parts: Callable[[], tuple[Sequence[int], Sequence[int]]],
    ) -> Change:
        """`parts` gives the two weights by stretch, and is asked only if that can matter."""
        old, new = weights
        if self.exact:
            return Change(old, new, old != new)
        before, after = self.measured(self.before, old), self.measured(self.after, new)
        size = abs(after - before)
        if not self.is_tested(*weights) or size <= level.margin(before, after):
            return Change(before, after, False)
        scatters = sum(
            side.scatter(by_part) * self.measured(side, side.whole) ** 2
            for side, by_part in zip((self.before, self.after), parts(), strict=True)
        )
        return Change(before, after, size > level.margin(before, after, scatters))

    @cached_property
    def differences(self) -> list[Difference]:
        """Those beyond noise first, and among them the largest."""
        old, new = self.before.columns(), self.after.columns()
        old_calls, new_calls = self.before.call_counts(), self.after.call_counts()
        has_calls = self.before.calls and self.after.calls
        names = {*old, *new, *old_calls, *new_calls}
        level = self.level(
            sum(
                self.is_tested(sum(before), sum(after))
                for name in names
                for before, after in zip(old[name], new[name], strict=True)
            )
        )

        def change(before: list[int], after: list[int]) -> Change:
            return self.change(level, (sum(before), sum(after)), lambda: (before, after))

        found = [
            Difference(
                name,
                change(old[name].own, new[name].own),
                change(old[name].total, new[name].total),
                change([old_calls[name]], [new_calls[name]]) if has_calls else None,
            )
            for name in names
        ]
        return sorted(
            found,
            key=lambda d: (
                not d.own.real,
                not d.deciding,
                -d.own.size,
                -d.total.size,
                -d.own.after,
                d.name,
            ),
        )

    def regressions(self, limit: float) -> Iterator[Regression]:
        """Growth beyond noise and `limit`. An absolute comparison judges the total too, first.

        If the total has fallen, a new function is part of what made the program faster, as when
        a hash table takes the place of a search.
        """
        is_faster = False
        if self.absolute and self.total and (whole := self.total.change).real:
            is_faster = whole.after < whole.before
            if whole.exceeds(limit):
                yield Regression(TOTAL, "total", whole)
        least = LEAST_REGRESSION * self.measured(self.after, self.after.whole)
        for name, own, total, _ in self.differences:
            if is_faster and not total.before:
                continue
            for found in Regression(name, "self", own), Regression(name, "total", total):
                if (
                    found.change.real
                    and found.change.after >= least
                    and found.change.exceeds(limit)
                ):
                    yield found
                    break


class Trees:
    """The call trees of a comparison, with the same nodes. `inverted` ones start at the leaves."""

    def __init__(self, comparison: Comparison, inverted: bool = False) -> None:
        self.rooted = Rooted(comparison.functions)
        sides = comparison.before, comparison.after
        self._parts = [list(map(self.rooted.tree, side.parts)) for side in sides]
        if inverted:
            self._parts = [[tree.inverted() for tree in trees] for trees in self._parts]
        self.whole = list(map(self._joined, self._parts))

    @staticmethod
    def _joined(trees: list[CallTree]) -> CallTree:
        paths = Counter[bytes]()
        for tree in trees:
            paths.update(tree.paths)
        return CallTree(paths)

    def children(self, node: bytes) -> set[bytes]:
        return {child for tree in self.whole for child in tree.children(node)}

    def weights(self, node: bytes) -> tuple[int, int]:
        before, after = (tree.total(node) for tree in self.whole)
        return before, after

    def by_part(self, node: bytes) -> tuple[list[int], list[int]]:
        before, after = ([tree.total(node) for tree in trees] for trees in self._parts)
        return before, after
