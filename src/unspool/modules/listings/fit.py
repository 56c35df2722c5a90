"""Whether a listing describes a binary.

A listing has no build-id, so the evidence is what stripping leaves: the sections, the exported
names, and the places at which functions are seen to start.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property

from unspool.binary.elf import PT_DYNAMIC, PT_GNU_EH_FRAME, SHF_ALLOC, SHT_NOBITS, SHT_PROGBITS
from unspool.binary.listings.model import Listing, Name, Scope, is_demangled
from unspool.binary.listings.symbol_table import Placed
from unspool.modules.analysed import AnalysedBinary
from unspool.modules.listings.placement import Placement
from unspool.modules.listings.signs import Signs

# Symbols that the linker or the C library puts in a section, or at the start of a segment.
_IN_SECTION = {"_init": ".init", "_fini": ".fini"}
_AT_SEGMENT = {"_DYNAMIC": PT_DYNAMIC, "__GNU_EH_FRAME_HDR": PT_GNU_EH_FRAME}
_SEGMENT_OF = {".dynamic": PT_DYNAMIC, ".eh_frame_hdr": PT_GNU_EH_FRAME}  # a section
_REWRITTEN = ".interp"  # by patchelf, which moves no code
_CONFIRMED_PER_DOUBT = 50  # handwritten code, and data that looks like a call, raise a few doubts
_LISTED_PER_CONFIRMED = 4  # the others may be reached through pointers alone
# The start of a name that is not reserved for the C library, and is no linker's stub or mark.
_COMPILED = re.compile(r"_[ZR]|(?![0-9a-f]{8}\.|etext$)[^\W_]")


class _Doubt(Enum):
    SLIGHT = auto()  # it costs the one name, unless there are many such
    GRAVE = auto()


class Fit:
    """`binary` must have taken no names from a listing."""

    def __init__(self, listing: Listing, binary: AnalysedBinary) -> None:
        self._listing, self._binary, self._signs = listing, binary, Signs(binary)
        self._placed, self._doubts = Placement(listing, binary, self._signs), set[int]()

    def symbols(self) -> Iterator[Placed]:
        """Once no `difference` has been found."""
        return self._placed.symbols(left_out=self._doubts)

    def difference(self) -> str | None:
        """What shows that the listing is of another file or build, as a clause.

        The quickest tests come first, as most binaries of a run are quite other ones.
        """
        return (
            next(self._other_sections(), None)
            or next(self._moved_landmarks(), None)
            or (None if self._placed.by_start else "none of its names lies in the code")
            or next(self._moved_exports(), None)
            or self._moved_functions()
        )

    def is_convincing(self) -> bool:
        """Whether enough speaks for it, given that nothing speaks against it."""
        if self._listing.sections and self._binary.elf.listed_sections:
            return True
        return len(self._confirmed) >= max(len(self._placed.by_start) / _LISTED_PER_CONFIRMED, 2)

    def _other_sections(self) -> Iterator[str]:
        elf = self._binary.elf
        listed = {section.name: section for section in self._listing.sections if section.size}
        for own in elf.listed_sections if listed else ():
            is_plain = own.type in (SHT_PROGBITS, SHT_NOBITS) and own.name != _REWRITTEN
            if not (own.flags & SHF_ALLOC and own.size and is_plain):
                continue
            if not (section := listed.get(own.name)):
                if own.executable:
                    yield f"it lacks the section {own.name}"
            elif (section.address, section.size) != (own.address, own.size):
                yield (
                    f"its {own.name} is {section.size:,} bytes at {section.address:#x}, "
                    f"not {own.size:,} at {own.address:#x}"
                )
        for name, kind in _SEGMENT_OF.items() if not elf.listed_sections else ():
            section, segment = listed.get(name), elf.segment(kind)
            if section and segment and section.address != segment.address:
                yield f"its {name} is at {section.address:#x}, not {segment.address:#x}"

    def _moved_landmarks(self) -> Iterator[str]:
        elf, places = self._binary.elf, dict[str, range]()
        for name, section in zip(_IN_SECTION, map(elf.section, _IN_SECTION.values()), strict=True):
            if section:  # PowerPC's stubs come first in it
                places[name] = range(section.address, section.address + section.size)
        for name, kind in _AT_SEGMENT.items():
            if (segment := elf.segment(kind)) and not self._was_moved(segment.address):
                places[name] = range(segment.address, segment.address + 1)
        data, bss = elf.section(".data"), elf.section(".bss")
        if data and bss and data.address < bss.address and elf.segment(PT_DYNAMIC):
            places["_edata"] = range(data.address + data.size, bss.address + 1)
        listed = defaultdict[str, set[int]](set)
        for each in self._placed.names:
            if each.text in places:
                listed[each.text].add(self._placed.start_of(each) or each.address)
        for name, addresses in listed.items():
            if not any(address in places[name] for address in addresses):
                yield f"it has {name} at {min(addresses):#x}, not {places[name].start:#x}"

    def _was_moved(self, address: int) -> bool:
        """patchelf puts the dynamic segment after all the data, when it adds to it."""
        bss = self._binary.elf.section(".bss")
        return bss is not None and address > bss.address

    def _moved_exports(self) -> Iterator[str]:
        """Of the functions that the binary names itself. One name may have several versions."""
        symbols, own = self._binary.symbols, defaultdict[str, set[int]](set)
        for symbol in map(symbols.nth, range(len(symbols.starts))):
            if symbol.is_function:
                own[symbol.name.partition("@")[0]].add(symbol.start)
        for name, starts in own.items():
            listed = self._placed.starts_by_name.get(name, set())
            if starts & listed:
                continue
            there = [each.text for start in starts for each in self._placed.by_start.get(start, ())]
            if listed and not there:
                yield f"it has {name} at {min(listed):#x}, not {min(starts):#x}"
            elif there and self._are_strangers(there, name, starts):
                yield f"it has {there[0]} at {min(starts):#x}, where {name} is"

    def _are_strangers(self, listed: list[str], own: str, starts: set[int]) -> bool:
        """Whether these names cannot be aliases of the function that the binary calls `own`."""
        if any(map(is_demangled, listed)):
            return False
        definitions = self._binary.symbols.definitions
        theirs = {at for name in listed for at in definitions(name.partition("@")[0])}
        if theirs & {*starts, None}:
            return False
        # nm leaves out no exported name. A map may, if a version script or an alias has made it.
        return bool(theirs) or own in self._placed.starts_by_name or bool(self._listing.names)

    def _moved_functions(self) -> str | None:
        allowed = len(self._confirmed) // _CONFIRMED_PER_DOUBT
        if len(outside := self._outside_the_code()) > allowed:
            return f"its {outside[0].text} at {outside[0].address:#x} is not in the code"
        for start in self._placed.starts:
            if doubt := self._doubt(start):
                self._doubts.add(start)
                if doubt is _Doubt.GRAVE or len(self._doubts) > allowed:
                    name = self._placed.by_start[start][0].text
                    return f"its {name} at {start:#x} is not the function there"
        return None

    def _outside_the_code(self) -> list[Name]:
        """The linker's marks, such as `etext`, may lie anywhere."""
        functions = (
            name for name in self._placed.names if name.is_code and _COMPILED.match(name.text)
        )
        return [name for name in functions if self._placed.start_of(name) is None]

    def _doubt(self, start: int) -> _Doubt | None:
        """Whether the binary contradicts that the listed function starts here."""
        names = self._placed.by_start[start]
        if self._is_another_known_function(start):
            return _Doubt.SLIGHT
        # The C library's assembly and the linker's own code have labels anywhere.
        is_compiled = any(_COMPILED.match(name.text) for name in names)
        size = max(name.size for name in names)
        is_function = is_compiled and (size > 0 or any(n.scope is not Scope.LOCAL for n in names))
        if is_function and size and self._is_of_another_size(start, size):
            return _Doubt.SLIGHT
        if start in self._signs.seen:
            return None
        lacking = self._unlisted_near(start) if self._listing.has_statics else []
        if described := self._binary.frames.span(start):
            first, _ = described
            if self._signs.is_padding(first, start):
                return None
            if first not in self._placed.by_start or self._signs.described.intersection(lacking):
                return _Doubt.GRAVE if is_compiled else _Doubt.SLIGHT
            return _Doubt.SLIGHT if is_function else None
        if any(map(self._signs.is_entry, lacking)) or (
            is_function and self._signs.is_in_mid_function(start)
        ):
            return _Doubt.SLIGHT
        return None

    def _is_another_known_function(self, start: int) -> bool:
        """Than `main` or `_start`, if the listing has those elsewhere. `__wrap_main` will do."""
        starts = self._binary.starts
        known = starts.known_names.get(start) if starts.main else None
        if not known or known not in self._placed.starts_by_name:
            return False
        return not any(known in name.text for name in self._placed.by_start[start])

    def _is_of_another_size(self, start: int, size: int) -> bool:
        """Whether its FDE goes on past its end, or it would overlap the next function."""
        first, end = self._binary.frames.span(start) or (None, start)
        if first == start and end > start + size and not self._placed.lists_within(start, end):
            return True
        # A descriptor leads to the start of a function even if it is another build's.
        return self._binary.arch.abi.descriptors and self._placed.lists_within(start, start + size)

    def _unlisted_near(self, start: int) -> list[int]:
        """Between the listed names on either side."""
        starts, index = self._placed.starts, bisect_left(self._placed.starts, start)
        low, high = starts[max(index - 1, 0)], starts[min(index + 1, len(starts) - 1)]
        return self._unlisted[bisect_left(self._unlisted, low) : bisect_left(self._unlisted, high)]

    @cached_property
    def _confirmed(self) -> set[int]:
        return self._signs.seen & self._placed.by_start.keys()

    @cached_property
    def _unlisted(self) -> list[int]:
        """Sorted starts of functions that the listing lacks. Within an FDE a call proves none."""
        frames, plt = self._binary.frames, self._binary.plt
        called = {start for start in self._signs.entries if not frames.span(start)}
        lacking = (self._signs.described | called) - self._placed.by_start.keys()
        in_code = filter(self._signs.end_of_area, lacking)
        return sorted(at for at in in_code if not (plt.section_at(at) or plt.entry_at(at)))
