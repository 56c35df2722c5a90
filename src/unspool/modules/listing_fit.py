"""Whether a listing describes a binary, and which function each of its names stands for.

A listing has no build-id, so the evidence is what stripping leaves: the sections, the exported
names, and the places at which functions are seen to start.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import repeat

from unspool.arch.instruction import Flow
from unspool.binary.elf import PT_DYNAMIC, PT_GNU_EH_FRAME, SHF_ALLOC, SHT_NOBITS, SHT_PROGBITS
from unspool.binary.listings.model import Listing, Name, Scope, is_demangled
from unspool.binary.listings.symbol_table import Placed
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place, at_entry

# Symbols that the linker or the C library puts in a section, or at the start of a segment.
_IN_SECTION = {"_init": ".init", "_fini": ".fini"}
_AT_SEGMENT = {"_DYNAMIC": PT_DYNAMIC, "__GNU_EH_FRAME_HDR": PT_GNU_EH_FRAME}
_SEGMENT_OF = {".dynamic": PT_DYNAMIC, ".eh_frame_hdr": PT_GNU_EH_FRAME}  # a section
_REWRITTEN = ".interp"  # by patchelf, which moves no code
_CONFIRMED_PER_DOUBT = 50  # handwritten code, and data that looks like a call, raise a few doubts
_LISTED_PER_CONFIRMED = 4  # the others may be reached through pointers alone
_SAMPLE = 32  # bytes, by which the instruction set is judged
_MOST_SWEEPS = 64
# The start of a name that is not reserved for the C library, and is no linker's stub or mark.
_COMPILED = re.compile(r"_[ZR]|(?![0-9a-f]{8}\.|etext$)[^\W_]")


class _Doubt(Enum):
    SLIGHT = auto()  # it costs the one name, unless there are many such
    GRAVE = auto()


class Fit:
    """`binary` must have taken no names from a listing."""

    def __init__(self, listing: Listing, binary: AnalysedBinary) -> None:
        self._listing, self._binary, self._mask = listing, binary, binary.arch.code_mask
        self._doubts, self._sweeps = set[int](), repeat(True, _MOST_SWEEPS)

    def difference(self) -> str | None:
        """What shows that the listing is of another file or build, as a clause.

        The quickest tests come first, as most binaries of a run are quite other ones.
        """
        return (
            next(self._other_sections(), None)
            or next(self._moved_landmarks(), None)
            or (None if self._by_start else "none of its names lies in the code")
            or next(self._moved_exports(), None)
            or self._moved_functions()
        )

    def is_convincing(self) -> bool:
        """Whether enough speaks for it, given that nothing speaks against it."""
        if self._listing.sections and self._binary.elf.listed_sections:
            return True
        return len(self._confirmed) >= max(len(self._by_start) / _LISTED_PER_CONFIRMED, 2)

    def symbols(self) -> Iterator[Placed]:
        """For the functions that the binary does not name itself, once no `difference` is found."""
        binary, usual_mode = self._binary, 0
        bounds = sorted({*self._starts, *self._indexed, *(end for _, end in binary.starts.areas)})
        for start in self._starts:
            if (known_mode := self._known_mode(start)) is not None:
                usual_mode = known_mode
            own, names = binary.symbols.at(start), self._by_start[start]
            if (own and (own.sized or own.start == start)) or start in self._doubts:
                continue
            following, area_end = bounds[bisect_right(bounds, start)], self._end_of_area(start)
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

    # ---- Where its names are ----

    @cached_property
    def _names(self) -> list[Name]:
        """A map puts its sections for debuggers at 0, where a library's own addresses begin too."""
        in_sections = (name for s in self._listing.sections if s.address for name in s.names)
        elf = self._binary.elf
        at_zero = (s for s in self._listing.sections if not s.address)
        loaded = (s for s in at_zero if (own := elf.section(s.name)) and own.executable)
        return [*self._listing.names, *in_sections, *(name for s in loaded for name in s.names)]

    def _start_of(self, name: Name) -> int | None:
        """None if it is not a name of code."""
        binary = self._binary
        if binary.arch.abi.descriptors and not name.is_code and not self._end_of_area(name.address):
            descriptors = binary.elf.section(".opd")
            if descriptors and not descriptors.holds(name.address):
                return None
            start = binary.read_pointer(name.address) or 0
        elif name.is_code is False:
            return None
        else:
            start = name.address & self._mask
        return start if self._end_of_area(start) else None

    def _end_of_area(self, address: int) -> int:
        """0 outside the code."""
        for start, end in self._binary.starts.areas:
            if start <= address < end:
                return end
        return 0

    @cached_property
    def _by_start(self) -> dict[int, list[Name]]:
        """With no mapping symbols or compiler's labels, nor stubs, which have names already."""
        found, plt = defaultdict[int, list[Name]](list), self._binary.plt
        # Where there are descriptors, `.parse` is the code of `parse`.
        no_functions = "$", ".L" if self._binary.arch.abi.descriptors else "."
        for name in self._names:
            start = None if name.text.startswith(no_functions) else self._start_of(name)
            if start is not None and not plt.section_at(start):
                is_descriptor = start != name.address & self._mask
                moved = name._replace(address=start, limit=None) if is_descriptor else name
                found[start].append(moved)
        return dict(found)

    @cached_property
    def _starts(self) -> list[int]:
        return sorted(self._by_start)

    @cached_property
    def _starts_by_name(self) -> dict[str, set[int]]:
        found = defaultdict[str, set[int]](set)
        for start, names in self._by_start.items():
            for name in names:
                found[name.text.partition("@")[0]].add(start)
        return dict(found)

    # ---- What speaks against it ----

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
        for each in self._names:
            if each.text in places:
                listed[each.text].add(self._start_of(each) or each.address)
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
            listed = self._starts_by_name.get(name, set())
            if starts & listed:
                continue
            there = [each.text for start in starts for each in self._by_start.get(start, ())]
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
        return bool(theirs) or own in self._starts_by_name or bool(self._listing.names)

    def _moved_functions(self) -> str | None:
        allowed = len(self._confirmed) // _CONFIRMED_PER_DOUBT
        if len(outside := self._outside_the_code()) > allowed:
            return f"its {outside[0].text} at {outside[0].address:#x} is not in the code"
        for start in self._starts:
            if doubt := self._doubt(start):
                self._doubts.add(start)
                if doubt is _Doubt.GRAVE or len(self._doubts) > allowed:
                    name = self._by_start[start][0].text
                    return f"its {name} at {start:#x} is not the function there"
        return None

    def _outside_the_code(self) -> list[Name]:
        """The linker's marks, such as `etext`, may lie anywhere."""
        functions = (name for name in self._names if name.is_code and _COMPILED.match(name.text))
        return [name for name in functions if self._start_of(name) is None]

    def _doubt(self, start: int) -> _Doubt | None:
        """Whether the binary contradicts that the listed function starts here."""
        names = self._by_start[start]
        if self._is_another_known_function(start):
            return _Doubt.SLIGHT
        # The C library's assembly and the linker's own code have labels anywhere.
        is_compiled = any(_COMPILED.match(name.text) for name in names)
        size = max(name.size for name in names)
        is_function = is_compiled and (size > 0 or any(n.scope is not Scope.LOCAL for n in names))
        if is_function and size and self._is_of_another_size(start, size):
            return _Doubt.SLIGHT
        if start in self._seen:
            return None
        lacking = self._unlisted_near(start) if self._listing.has_statics else []
        if described := self._binary.frames.span(start):
            first, _ = described
            if self._is_padding(first, start):
                return None
            if first not in self._by_start or self._described.intersection(lacking):
                return _Doubt.GRAVE if is_compiled else _Doubt.SLIGHT
            return _Doubt.SLIGHT if is_function else None
        if any(map(self._is_entry, lacking)) or (is_function and self._is_in_mid_function(start)):
            return _Doubt.SLIGHT
        return None

    def _is_another_known_function(self, start: int) -> bool:
        """Than `main` or `_start`, if the listing has those elsewhere. `__wrap_main` will do."""
        starts = self._binary.starts
        known = starts.known_names.get(start) if starts.main else None
        if not known or known not in self._starts_by_name:
            return False
        return not any(known in name.text for name in self._by_start[start])

    def _is_of_another_size(self, start: int, size: int) -> bool:
        """Whether its FDE goes on past its end, or it would overlap the next function."""
        first, end = self._binary.frames.span(start) or (None, start)
        if first == start and end > start + size and not self._lists_within(start, end):
            return True
        # A descriptor leads to the start of a function even if it is another build's.
        return self._binary.arch.abi.descriptors and self._lists_within(start, start + size)

    def _lists_within(self, start: int, end: int) -> bool:
        return bisect_right(self._starts, start) < bisect_left(self._starts, end)

    def _unlisted_near(self, start: int) -> list[int]:
        """Between the listed names on either side."""
        starts, index = self._starts, bisect_left(self._starts, start)
        low, high = starts[max(index - 1, 0)], starts[min(index + 1, len(starts) - 1)]
        return self._unlisted[bisect_left(self._unlisted, low) : bisect_left(self._unlisted, high)]

    # ---- What the binary shows ----

    def _is_padding(self, start: int, end: int) -> bool:
        """Assembly may open an FDE before it aligns the function, as a signal trampoline's does."""
        if end - start <= self._binary.arch.isa.alignment:
            return True
        while start < end and (each := self._binary.decoder.at(start)) and each.idle:
            start += each.size
        return start == end

    def _is_entry(self, start: int) -> bool:
        """Data can look like a call to anywhere, but the code there is seldom a whole function."""
        if start in self._described:
            return True
        span = next(self._binary.starts.spans_before(start), None)
        reading = span and self._binary.analysis.table(span).reading
        return bool(reading and reading.has_entry)

    def _is_in_mid_function(self, address: int) -> bool:
        """Whether there is a frame here, or the instruction before runs on to here or past it.

        It takes a sweep of the code, so only the first few addresses are looked at.
        """
        if not next(self._sweeps, False):
            return False
        binary, analysis = self._binary, self._binary.analysis
        rules = analysis.sure_rules(Place(address, interrupted=True))
        if rules and all(rule.cfa != at_entry(binary.arch).cfa for rule in rules):
            return True
        span = next(binary.starts.spans_before(address - 1), None)
        swept = analysis.table(span).instructions() if span else ()
        last = max((pointer for pointer in swept if pointer & self._mask < address), default=None)
        if last is None or not (before := binary.decoder.at(last)) or before.idle:
            return False
        start = last & self._mask
        if not analysis.sure_rules(Place(start, interrupted=True)):
            return False
        end = start + before.size
        return end > address or (end == address and before.flow is Flow.NEXT)

    @cached_property
    def _entries(self) -> dict[int, int]:
        """The code pointer of each function that is called, by its start."""
        binary = self._binary
        pointers = [*map(binary.starts.function_start, binary.starts.called_pointers())]
        pointers += filter(None, (binary.entry_point, binary.starts.main))
        return {pointer & self._mask: pointer for pointer in pointers}

    @cached_property
    def _described(self) -> set[int]:
        return {start for table in self._binary.frames.tables() for start, _ in table.spans()}

    @cached_property
    def _indexed(self) -> set[int]:
        starts = self._binary.exidx.starts
        return {starts[n] for n in range(len(starts))}

    @cached_property
    def _seen(self) -> set[int]:
        """Where functions start, by any sign."""
        return {*self._entries, *self._described, *self._indexed, *self._binary.symbols.starts}

    @cached_property
    def _confirmed(self) -> set[int]:
        return self._seen & self._by_start.keys()

    @cached_property
    def _unlisted(self) -> list[int]:
        """Sorted starts of functions that the listing lacks. Within an FDE a call proves none."""
        frames, plt = self._binary.frames, self._binary.plt
        called = {start for start in self._entries if not frames.span(start)}
        lacking = (self._described | called) - self._by_start.keys()
        in_code = filter(self._end_of_area, lacking)
        return sorted(at for at in in_code if not (plt.section_at(at) or plt.entry_at(at)))

    # ---- What a symbol would say, and the listing does not ----

    def _known_mode(self, start: int) -> int | None:
        """What a pointer to the function adds to its start. Most tools clear Thumb's bit."""
        if not self._binary.arch.isa.thumb_flag:
            return 0
        if stated := max(name.address for name in self._by_start[start]) - start:
            return stated
        return self._entries[start] - start if start in self._entries else None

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
        is_within = described is not None and described[0] != start and start not in self._entries
        return is_within or all(".cold" in name.text for name in self._by_start[start])
