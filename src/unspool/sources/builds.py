"""Tells one build of a file from another with no build-id, by what a target holds of it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from unspool.binary.dynamic import Tag, dynamic_bytes, dynamic_tags
from unspool.binary.elf import PT_DYNAMIC, ElfFile, Segment
from unspool.sources.memory import PAGE
from unspool.sources.target import image_at
from unspool.walk.snapshot import Read

_DF_TEXTREL = 4
_UNMOVED = Tag.STRSZ, Tag.INIT, Tag.FINI  # which no loader rewrites
_PAGES_COMPARED = 8  # of each segment
# Breakpoints, probes and hot patches change a few bytes of code. A rebuild shifts all that follows.
_STRETCH, _MOST_PATCHED = 128, 40


class _Header(NamedTuple):
    segments_at: int
    sections_at: int
    segment_size: int
    segment_count: int
    section_count: int

    @classmethod
    def of(cls, elf: ElfFile) -> "_Header":
        return cls(*elf.layout(f"{24 + elf.word}xLL6xHH2xH").unpack_from(elf.read(0, 64)))


def _layout(elf: ElfFile) -> list[Segment]:
    """`strip` and `sstrip -z` can drop the zeros at a segment's end, which the loader puts back."""
    return [s._replace(file_size=0) if s.writable else s for s in elf.loads]


def difference(elf: ElfFile, bias: int, memory: Read, named: bool = False) -> str | None:
    """How a file differs from the one that is loaded at `bias`, as far as `memory` shows that.

    Stripping makes no difference. `named`: the user has said that this is the file.
    """
    first = elf.loads[0] if elf.loads else None
    if first and (loaded := image_at(memory, bias + first.address - first.offset, PAGE)):
        if loaded.entry != elf.entry or (loaded.loads and _layout(loaded) != _layout(elf)):
            return "is laid out otherwise"
        # Stripping changes the number of sections. Other symbols or lines only move their table.
        ours, theirs = _Header.of(elf), _Header.of(loaded)
        if ours.section_count == theirs.section_count and ours != theirs and not named:
            return "has another size than the file that ran (--exe allows that in a program)"
    own = dynamic_bytes(elf)
    dynamic = dynamic_tags(elf, own)
    if segment := elf.segment(PT_DYNAMIC):
        in_memory = memory(bias + segment.address, len(own))
        in_memory_tags = dynamic_tags(elf, in_memory)
        if len(in_memory) == len(own) and any(
            dynamic.get(t) != in_memory_tags.get(t) for t in _UNMOVED
        ):
            return "is laid out otherwise"
    if Tag.TEXTREL in dynamic or dynamic.get(Tag.FLAGS, 0) & _DF_TEXTREL:
        return None  # the loader has written to every segment
    for segment in elf.loads:
        if not segment.writable and _has_other_bytes(elf, segment, bias, memory):
            return "has other contents than the file that ran"
    return None


def _pages(segment: Segment) -> Iterator[range]:
    """The offsets in the file of its first page, its last, and a few between."""
    end = segment.offset + segment.file_size
    pages = range(segment.offset // PAGE, (end + PAGE - 1) // PAGE) if segment.file_size else ()
    for page in {*pages[:: segment.file_size // PAGE // _PAGES_COMPARED + 1], *pages[-1:]}:
        yield range(max(page * PAGE, segment.offset), min(page * PAGE + PAGE, end))


def _end_of_headers(elf: ElfFile) -> int:
    """Go puts its section table after the segment table, and stripping leaves zeros there."""
    header = _Header.of(elf)
    segments_end = header.segments_at + header.segment_size * header.segment_count
    starts = (s.offset for s in elf.listed_sections if s.address and s.size)
    return min(min(starts, default=segments_end), PAGE)


def _has_other_bytes(elf: ElfFile, segment: Segment, bias: int, memory: Read) -> bool:
    headers_end = _end_of_headers(elf)
    for page in _pages(segment):
        in_memory = memory(bias + segment.address + page.start - segment.offset, len(page))
        if (own := elf.read(page.start, len(in_memory))) == in_memory:
            continue
        pairs = zip(page, own, in_memory, strict=False)
        changed = [at for at, ours, theirs in pairs if ours != theirs and at >= headers_end]
        if not all(_is_code(elf, segment, at) for at in changed):
            return True
        if any(n > _MOST_PATCHED for n in Counter(at // _STRETCH for at in changed).values()):
            return True
    return False


def _is_code(elf: ElfFile, segment: Segment, offset: int) -> bool:
    """Without -z separate-code, the segment of the code also holds symbols and constants."""
    address = segment.address + offset - segment.offset
    constants = (s for s in elf.sections if s.address and not s.executable)
    return segment.executable and not any(section.holds(address) for section in constants)
