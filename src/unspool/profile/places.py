"""Self and total costs of anything that a frame can tell: a line, or an instruction."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from unspool.frames import Frame
from unspool.memo import Memo, numbering
from unspool.profile.model import Profile
from unspool.profile.stacks import Pieces
from unspool.profile.totals import Function, packed

K = TypeVar("K", bound=Hashable)


class SourceLine(NamedTuple):
    """A line as a part of one function. Code with no lines has one with no file."""

    function: Function
    file: str | None
    line: int | None

    @classmethod
    def of(cls, frame: Frame) -> "SourceLine":
        is_known = frame.file and frame.line
        return cls(Function.of(frame), *((frame.file, frame.line) if is_known else (None, None)))


class Costs(Generic[K]):
    """Of one event. A sample counts once in a total, however often its stack holds the key."""

    def __init__(self) -> None:
        self.own, self.total = Counter[K](), Counter[K]()
        self.whole = 0  # the weight of all samples

    def dearest_first(self, order: Callable[[K], tuple[str | int, ...]]) -> list[K]:
        """`order` decides between keys that cost the same."""
        return sorted(self.total, key=lambda key: (-self.own[key], -self.total[key], order(key)))


def costs_by(
    profile: Profile, keys_of: Callable[[int], Iterable[K]], by_period: bool
) -> defaultdict[str, Costs[K]]:
    """By event, for a profile that has been read.

    `keys_of` gives a step's keys, innermost first. A sample is the own cost of the first key of
    its innermost step, if that has any.
    """
    numbers: Memo[K | None, int] = numbering()
    nothing = packed(numbers[None])

    def piece(step: int) -> bytes:
        return b"".join([packed(numbers[key]) for key in keys_of(step)][::-1]) or nothing

    pieces = Pieces(map(piece, range(profile.stacks.step_count())))
    keys, found = list(numbers), defaultdict[str, Costs[K]](Costs)
    groups = profile.tally.joined(pieces, profile.weighs_periods(by_period))
    for (event, _comm, _end), paths in groups.items():
        costs = found[event]
        for path, weight in paths.items():
            held = memoryview(path).cast("I")
            costs.whole += weight
            if held and (innermost := keys[held[-1]]) is not None:
                costs.own[innermost] += weight
            for number in set(held):
                if (key := keys[number]) is not None:
                    costs.total[key] += weight
    return found


def line_costs(profile: Profile, by_period: bool) -> defaultdict[str, Costs[SourceLine]]:
    return costs_by(profile, lambda step: map(SourceLine.of, profile.frames_of(step)), by_period)


def order_of_line(line: SourceLine) -> tuple[str | int, ...]:
    return line.file or "", line.line or 0, *line.function
