"""Where a listing's names lie in a binary, with what a symbol would say and a listing does not."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property

from unspool.binary.listings.model import Listing, Name
from unspool.binary.listings.symbol_table import Placed
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.listings.signs import Signs

_SAMPLE = 32  # bytes, by which the instruction set is judged


class Placement:
    def __init__(self, listing: Listing, binary: AnalysedBinary, signs: Signs) -> None:
        self._listing, self._binary, self._signs = listing, binary, signs
        self._mask = binary.arch.code_mask

    @cached_property
    def names(self) -> list[Name]:
        """A map puts its sections for debuggers at 0, where a library's own addresses begin too."""
        in_sections = (name for s in self._listing.sections if s.address for name in s.names)
        elf = self._binary.elf
        at_zero = (s for s in self._listing.sections if not s.address)
        loaded = (s for s in at_zero if (own := elf.section(s.name)) and own.executable)
        return [*self._listing.names, *in_sections, *(name for s in loaded for name in s.names)]

    def start_of(self, name: Name) -> int | None:
        """None if it is not a name of code."""
        binary = self._binary
        if (
            binary.arch.abi.descriptors
            and not name.is_code
            and not self._signs.end_of_area(name.address)
        ):
            descriptors = binary.elf.section(".opd")
            if descriptors and not descriptors.holds(name.address):
                return None
            start = binary.read_pointer(name.address) or 0
        elif name.is_code is False:
            return None
        else:
            start = name.address & self._mask
        return start if self._signs.end_of_area(start) else None

    @cached_property
    def by_start(self) -> dict[int, list[Name]]:
        """With no mapping symbols or compiler's labels, nor stubs, which have names already."""
        found, plt = defaultdict[int, list[Name]](list), self._binary.plt
        # Where there are descriptors, `.parse` is the code of `parse`.
        no_functions = "$", ".L" if self._binary.arch.abi.descriptors else "."
        for name in self.names:
            start = None if name.text.startswith(no_functions) else self.start_of(name)
            if start is not None and not plt.section_at(start):
                is_descriptor = start != name.address & self._mask
                moved = name._replace(address=start, limit=None) if is_descriptor else name
                found[start].append(moved)
        return dict(found)

    @cached_property
    def starts(self) -> list[int]:
        return sorted(self.by_start)

    @cached_property
    def starts_by_name(self) -> dict[str, set[int]]:
        found = defaultdict[str, set[int]](set)
        for start, names in self.by_start.items():
            for name in names:
                found[name.text.partition("@")[0]].add(start)
        return dict(found)

    def lists_within(self, start: int, end: int) -> bool:
        return bisect_right(self.starts, start) < bisect_left(self.starts, end)

    def symbols(self, left_out: Container[int]) -> Iterator[Placed]:
        """For the functions that the binary does not name itself. `left_out` are starts."""
        binary, usual_mode = self._binary, 0
        bounds = sorted(
            {*self.starts, *self._signs.indexed, *(end for _, end in binary.starts.areas)}
        )
        for start in self.starts:
            if (known_mode := self._known_mode(start)) is not None:
                usual_mode = known_mode
            own, names = binary.symbols.at(start), self.by_start[start]
            if (own and (own.sized or own.start == start)) or start in left_out:
                continue
            following, area_end = (
                bounds[bisect_right(bounds, start)],
                self._signs.end_of_area(start),
            )
            is_sized = any(name.size for name in names)
            described = 0 if is_sized else self._described_size(start, following)
            is_function = (is_sized or described or not self._is_label(start)) and (
                known_mode is not None or self._looks_like(start | usual_mode)
            )
            for name in names:
                size = min(name.size or described, area_end - start)
                limit = min(name.limit or following, following)
                pointer = start | usual_mode if is_function else start
                yield Placed(name.text, start, pointer, size, limit, name.scope, bool(is_function))

    def _known_mode(self, start: int) -> int | None:
        """What a pointer to the function adds to its start. Most tools clear Thumb's bit."""
        if not self._binary.arch.isa.thumb_flag:
            return 0
        if stated := max(name.address for name in self.by_start[start]) - start:
            return stated
        return self._signs.entries[start] - start if start in self._signs.entries else None

    def _looks_like(self, pointer: int) -> bool:
        """Whether the bytes there are likelier to be in its mode than in the other."""
        arch, code = self._binary.arch, self._binary.read(pointer & self._mask, _SAMPLE)
        return arch.isa.modes(arch, code, pointer)[0] == pointer

    def _described_size(self, start: int, following: int) -> int:
        """That of an FDE which starts here, if it holds no other function."""
        first, end = self._binary.frames.span(start) or (None, start)
        return end - start if first == start and following >= end else 0

    def _is_label(self, start: int) -> bool:
        """For names with no size. A function is not entered at its cold part, nor in mid-FDE."""
        described = self._binary.frames.span(start)
        is_within = (
            described is not None and described[0] != start and start not in self._signs.entries
        )
        return is_within or all(".cold" in name.text for name in self.by_start[start])
