"""Adds up the profiles of several recordings, in memory that follows their distinct stacks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from unspool.errors import UnspoolError
from unspool.frames import Frame, printable
from unspool.memo import Memo
from unspool.profile.counts import Counts, add_counts
from unspool.profile.kept import KeptProfile
from unspool.profile.matching import Matching
from unspool.profile.model import Profile, Sample, is_time
from unspool.profile.samples import Timeline
from unspool.profile.summed import Sums

_MODIFIED = re.compile(r"(?P<name>.+):(?P<modifiers>[ukhIGHpPSDWebRX]+)")  # as in `man perf-list`
_QUALIFIED = re.compile(r" \([^()]*\)$")
_LISTED = 4


def _plain(event: str) -> str:
    """Without its modifiers, unless they leave user space out."""
    match = _MODIFIED.fullmatch(event)
    name, modifiers = match.groups() if match else (event, "")
    name = name.partition("/")[0] if is_time(name) else name
    return f"{name}:k" if "k" in modifiers and "u" not in modifiers else name


def recorded_name(event: str) -> str:
    """What the recordings call an event of their sum, such as `cpu-clock (ns)`."""
    return _QUALIFIED.sub("", event)


def _unplaced(frame: Frame) -> Frame:
    """Where a file was loaded differs from run to run."""
    return frame._replace(address=frame.module_address or 0)


def sums_of(profile: Profile, by_period: bool) -> KeptProfile:
    """Reads it, and keeps nothing that is true of one run only: no time, pid or load address."""
    tally, weights = profile.read(), defaultdict[tuple[str, str | None], Counter[int]](Counter)
    nameless = None if profile.summed else "[unknown]"
    for task, stacks in tally.by_task(profile.weighs_periods(by_period)).items():
        weights[task.event, task.comm or nameless].update(stacks)
    timeline, units = Timeline(), {}
    for (event, comm), stacks in weights.items():
        timeline.add([Sample(None, None, comm, None, None, event, n, s) for s, n in stacks.items()])
        is_in_ns = profile.weighs_nanoseconds(event, by_period)
        units[event] = "ns" if is_in_ns else profile.unit(event, by_period)
    kept = KeptProfile.of(profile, timeline)
    frames = [tuple(map(_unplaced, step)) for step in kept.stacks.frames]
    return replace(kept, stacks=kept.stacks._replace(frames=frames), summed=True, units=units)


class Measure(NamedTuple):
    event: str
    unit: str


def _listed(names: list[str]) -> str:
    return printable(", ".join(names[:_LISTED])) + ", …" * (len(names) > _LISTED)


class Addition:
    """Events are added if they have one unit and one name, with its modifiers or without.

    But `cycles:u` and `cycles` stay apart if a recording has both.
    """

    def __init__(self) -> None:
        self.matching = Matching()
        self._sums = Sums()
        # In the order of the recordings and their events; then by command, and by stack.
        self._weights = Memo[Measure, dict[str | None, Counter[int]]](
            lambda _: defaultdict(Counter)
        )
        self._ambiguous = set[str]()  # plain names
        self._first: str | None = None  # the recording that has decided whether the sum is exact
        self.exact = self._has_waits = False
        self._counts: Counts | None = {}  # None once a part has lacked them

    def add(self, part: KeptProfile, events: list[str]) -> None:
        """`part` is from `sums_of`, and `events` are all its recording's, in their order."""
        if not part.nodes:
            return
        self._check_kind(part)
        self._has_waits |= part.has_waits
        if self._counts is not None and part.instruction_counts:
            add_counts(self._counts, part.instruction_counts)
        else:
            self._counts = None
        events = list(dict.fromkeys([*events, *part.units]))
        self._ambiguous.update(name for name, n in Counter(map(_plain, events)).items() if n > 1)
        sums = {e: self._weights[Measure(e, part.units[e])] for e in events if e in part.units}
        self.matching.note(chain.from_iterable(part.stacks.frames))
        steps = list(map(self._sums.step.__getitem__, part.stacks.frames))
        stacks = part.stacks.added_to(self._sums.stacks, steps)
        by_task = [sums[task.event][task.comm] for task in part.tasks]
        for task, node, weight in zip(part.task_numbers, part.nodes, part.periods, strict=True):
            by_task[task][stacks[node]] += weight

    def _check_kind(self, part: KeptProfile) -> None:
        if self._first is None:
            self._first, self.exact = part.source, part.exact
        if part.exact != self.exact:
            own, other = ("exact", "sampled") if part.exact else ("sampled", "exact")
            cause = f"its counts are {own}, and those of {self._first} are {other}"
            raise UnspoolError(part.source, cause, "report each kind by itself")

    def _columns(self) -> dict[Measure, list[Measure]]:
        """Each event of the sum, with the recorded ones that it adds up."""
        alike = defaultdict[Measure, list[Measure]](list)
        for measure in self._weights:
            plain = _plain(measure.event)
            key = measure if plain in self._ambiguous else measure._replace(event=plain)
            alike[key].append(measure)
        columns, taken = {}, set[str]()
        for key, measures in alike.items():
            name = key.event if measures[1:] else measures[0].event
            name += f" ({key.unit})" * (name in taken)
            taken.add(name)
            columns[Measure(name, key.unit)] = measures
        return columns

    def totals(self) -> dict[Measure, int]:
        return {
            column: sum(stacks.total() for m in measures for stacks in self._weights[m].values())
            for column, measures in self._columns().items()
        }

    def profile(self, source: str) -> KeptProfile:
        """Its frames are still each build's own, for filters. `matching` joins them."""
        columns, weights = self._columns(), self._sums.weights
        weights.clear()
        for column, measures in columns.items():
            for comm, stacks in chain.from_iterable(self._weights[m].items() for m in measures):
                weights.update({(None, None, comm, column.event, s): n for s, n in stacks.items()})
        profile = self._sums.profile(source, self.exact)
        profile.has_waits, profile.instruction_counts = self._has_waits, (self._counts or {}).copy
        profile.units = {e: unit for e, unit in columns if unit != profile.unit(e, by_period=False)}
        return KeptProfile.read(profile)

    def remarks(self) -> Iterator[str]:
        """On what was joined, and what could not be."""
        columns = self._columns()
        for column, measures in columns.items():
            if measures[1:]:
                names = _listed([measure.event for measure in measures])
                yield f"{printable(column.event)} is the sum of {names}"
        units = defaultdict[str, list[str]](list)
        for column in columns:
            units[_plain(recorded_name(column.event))].append(column.unit)
        for event, found in units.items():
            if len(set(found)) > 1:
                advice = "; --weight period may join them" * ("samples" in found)
                apart = " and ".join(dict.fromkeys(found))
                yield f"{printable(event)} comes in {apart}, which are not added{advice}"
        if mixed := sorted(self.matching.mixed):
            yield (
                f"code with no name is summed by file in {_listed(mixed)}, "
                "since an address means the same only in one build"
            )
