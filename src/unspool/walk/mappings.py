"""A process's executable mappings, as they change."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, Self

_BLOCK = 64  # mappings. A block is split when it has twice as many.
_START, _END = attrgetter("start"), attrgetter("end")


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int  # in the file
    path: str
    build_id: str | None = None


Mappings = Sequence[Mapping]  # by address, with no overlaps, and never changed
Block = tuple[Mapping, ...]


def overlapping(mappings: Mappings, start: int, end: int) -> slice:
    first = bisect_right(mappings, start, key=_END)
    return slice(first, bisect_left(mappings, end, key=_START))


def clipped(mapping: Mapping, start: int, end: int) -> Mapping:
    """The part of it that lies between two addresses."""
    start, end = max(start, mapping.start), min(end, mapping.end)
    return mapping._replace(start=start, end=end, offset=mapping.offset + start - mapping.start)


def overlaid(mappings: Mappings, new: Mapping, executable: bool) -> tuple[slice, list[Mapping]]:
    """Those that lie under `new`, and what takes their place."""
    under = overlapping(mappings, new.start, new.end)
    pieces = [new] if executable else []
    if under.start < under.stop:
        if (low := mappings[under.start]).start < new.start:
            pieces.insert(0, clipped(low, low.start, new.start))
        if (high := mappings[under.stop - 1]).end > new.end:
            pieces.append(clipped(high, new.end, high.end))
    return under, pieces


def _blocks(mappings: Mappings) -> tuple[Block, ...]:
    if 0 < len(mappings) < 2 * _BLOCK:
        return (tuple(mappings),)
    return tuple(tuple(mappings[at : at + _BLOCK]) for at in range(0, len(mappings), _BLOCK))


def _ends(blocks: Iterable[Block]) -> tuple[int, ...]:
    return tuple([block[-1].end for block in blocks])


class MappingTable(Sequence[Mapping]):
    """Mappings in blocks. A change makes a new table, which shares the blocks that it left alone.

    So a JIT's next page costs about the same whether the process has ten mappings or 50,000, and
    a forked child shares its parent's table.
    """

    __slots__ = ("blocks", "ends")

    def __init__(self, blocks: tuple[Block, ...] = (), ends: tuple[int, ...] = ()) -> None:
        self.blocks, self.ends = blocks, ends or _ends(blocks)

    @classmethod
    def of(cls, mappings: Mappings) -> Self:
        return mappings if type(mappings) is cls else cls(_blocks(mappings))

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def __iter__(self) -> Iterator[Mapping]:
        return chain.from_iterable(self.blocks)

    def __getitem__(self, index: Any) -> Any:
        """Quick only for the last."""
        return self.blocks[-1][-1] if index == -1 else tuple(self)[index]

    def _blocks_near(self, start: int, end: int) -> slice:
        """Those that a mapping of these addresses would overlap, or else the one to put it in."""
        first = max(min(bisect_right(self.ends, start), len(self.ends) - 1), 0)
        return slice(first, bisect_left(self.ends, end, first) + 1)

    def between(self, start: int, end: int) -> list[Mapping]:
        """Those that overlap these addresses."""
        near = self.blocks[self._blocks_near(start, end)]
        return [mapping for block in near for mapping in block[overlapping(block, start, end)]]

    def any_between(self, start: int, end: int) -> bool:
        if (index := bisect_right(self.ends, start)) == len(self.ends):
            return False
        block = self.blocks[index]
        return block[bisect_right(block, start, key=_END)].start < end

    def remapped(self, new: Mapping, executable: bool) -> Self:
        if not executable and not self.any_between(new.start, new.end):
            return self
        near = self._blocks_near(new.start, new.end)
        mappings = list(chain.from_iterable(self.blocks[near]))
        under, pieces = overlaid(mappings, new, executable)
        mappings[under] = pieces
        blocks = _blocks(mappings)
        return type(self)(
            self.blocks[: near.start] + blocks + self.blocks[near.stop :],
            self.ends[: near.start] + _ends(blocks) + self.ends[near.stop :],
        )

    def added_since(self, before: Self) -> list[Mapping]:
        """Those that an earlier table lacks."""
        shared = {*map(id, self.blocks)} & {*map(id, before.blocks)}
        old = {each for block in before.blocks if id(block) not in shared for each in block}
        changed = (block for block in self.blocks if id(block) not in shared)
        return [mapping for block in changed for mapping in block if mapping not in old]


def remapped(mappings: Mappings, new: Mapping, executable: bool) -> MappingTable:
    """The mappings once `new` has replaced whatever lay under it."""
    return MappingTable.of(mappings).remapped(new, executable)
