"""The generated functions of one process, at addresses that may be used again."""

import logging
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Self

from unspool.arch import Arch
from unspool.binary.jit import Jit, JitDump, JitFile, JitFunction
from unspool.modules.locate import Locator
from unspool.modules.module import Module, is_generated
from unspool.sources.jit.finding import Finder
from unspool.walk.mappings import Block, Mapping, Mappings, MappingTable

log = logging.getLogger(__name__)

NEVER = (1 << 64) - 1
_PAGE_BITS, _BLOCK_BITS = 10, 14  # functions are indexed by page, and change hands by block
_MOST_PAGES = 1 << 10  # a function that is longer is in no page's list
_LOOK_AGAIN_NS = 100_000_000  # at a running process's files


def _covering(function: JitFunction, bits: int) -> range:
    return range(function.start >> bits, (function.start + function.size - 1 >> bits) + 1)


def _overlap(one: JitFunction, other: JitFunction) -> bool:
    return one.start < other.start + other.size and other.start < one.start + one.size


class JitCode:
    """A forked child has its `parent`'s functions too, as they were when it was first seen."""

    def __init__(self, finder: Finder, locator: Locator, parent: Self | None = None) -> None:
        self.finder, self._locator, self._parent = finder, locator, parent
        self._pages = defaultdict[int, list[JitFunction]](list)
        self._long: list[JitFunction] = []
        self._changes = defaultdict[int, list[int]](list)  # by block: when code was replaced
        self._modules: dict[tuple[str, Arch, int], Module] = {}
        self._is_read = self._has_warned = False

    def _read(self) -> None:
        growing = self.finder.is_live
        if growing or not self._is_read:
            self._is_read = True
            for file in self.finder.files():
                for function in file.more(growing):
                    if function.size and function.name:
                        self._add(function)

    def add_dump(self, path: str) -> None:
        self.finder.dumps.add(path)
        self._is_read = False

    def _add(self, function: JitFunction) -> None:
        if function.size >> _PAGE_BITS > _MOST_PAGES:
            self._long.append(function)
            return
        pages = [self._pages[page] for page in _covering(function, _PAGE_BITS)]
        others = (other for page in pages for other in reversed(page))
        if function.time and any(other.time and _overlap(other, function) for other in others):
            for block in _covering(function, _BLOCK_BITS):
                insort(self._changes[block], function.time)
        for page in pages:
            page.append(function)

    def function_at(self, time: int, address: int) -> JitFunction | None:
        """The last one put there by `time`, or else the first. A jitdump outranks a map."""
        self._read()
        near = *self._long, *self._pages.get(address >> _PAGE_BITS, ())
        found = [function for function in near if 0 <= address - function.start < function.size]
        if not found:
            parent = self._parent
            return parent.function_at(self.finder.first_seen or NEVER, address) if parent else None
        found = [function for function in found if isinstance(function.file, JitDump)] or found
        function = next((f for f in reversed(found) if f.time <= time), found[0])
        if time != NEVER and not function.time and any(f.name != function.name for f in found):
            self._warn_of_reuse(function.file)
        return function

    def _warn_of_reuse(self, file: JitFile) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s gives several functions one address and no times, so the last is shown; "
                "a jitdump (node --perf-prof, with perf record -k mono) tells them apart",
                file.name,
            )

    def _since(self, block: int, time: int) -> int:
        changes = self._changes.get(block, ())
        return changes[index - 1] if (index := bisect_right(changes, time)) else 0

    def divided(self, mappings: Mappings, time: int) -> tuple[Mappings, int]:
        """The mappings, cut around the blocks whose code has been replaced; and until when.

        The walk remembers what it learns of a module, so such a block gets a new one.
        """
        if self.finder.first_seen is None:
            self.finder.first_seen = time
        if self.finder.dumps:
            self._read()
        until = time + _LOOK_AGAIN_NS if self.finder.is_live and self.finder.dumps else NEVER
        edges = set[int]()
        for block, changes in self._changes.items():
            if index := bisect_right(changes, time):
                edges |= {block << _BLOCK_BITS, block + 1 << _BLOCK_BITS}
            until = min([until, *changes[index : index + 1]])
        if not (cuts := sorted(edges)):
            return mappings, until
        blocks = MappingTable.of(mappings).blocks
        return MappingTable(tuple(_cut(block, cuts) for block in blocks)), until

    def module(self, mapping: Mapping, arch: Arch, time: int) -> Module:
        """For one of the mappings that `divided` gave."""
        key = mapping.path, arch, self._since(mapping.start >> _BLOCK_BITS, time)
        if key not in self._modules:
            module = self._modules[key] = Module(mapping.path, None, arch, self._locator)
            module.jit = Jit(partial(self.function_at, key[2]), self.finder.memory)
        return self._modules[key]


def _within(cuts: list[int], start: int, end: int) -> list[int]:
    return cuts[bisect_right(cuts, start) : bisect_right(cuts, end - 1)]


def _cut(block: Block, cuts: list[int]) -> Block:
    if not _within(cuts, block[0].start, block[-1].end):
        return block
    return tuple(piece for mapping in block for piece in _pieces(mapping, cuts))


def _pieces(mapping: Mapping, cuts: list[int]) -> Iterator[Mapping]:
    inner = _within(cuts, mapping.start, mapping.end) if is_generated(mapping.path) else ()
    for start, end in pairwise((mapping.start, *inner, mapping.end)):
        yield Mapping(start, end, mapping.offset + start - mapping.start, *mapping[3:])
