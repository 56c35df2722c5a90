"""A section table for a file that has lost its own. gdb sees neither code nor symbols without one.

The loader's tables say where some sections lie. The rest of each segment is named by its rights.
"""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from unspool.binary.dynamic import Tag, dynamic_tags
from unspool.binary.elf import (
    NT_GNU_BUILD_ID,
    PT_DYNAMIC,
    PT_GNU_EH_FRAME,
    PT_INTERP,
    PT_NOTE,
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHT_DYNSYM,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_PROGBITS,
    SHT_REL,
    SHT_RELA,
    ElfFile,
    SectionHeader,
    Segment,
    notes,
)
from unspool.binary.plt_bounds import got_pointer
from unspool.export.code_bounds import code_in
from unspool.export.container import Container
from unspool.export.symbol_entries import FUNC, LOCAL, TLS, Entry, entry_size, read_entries
from unspool.modules.analysed import AnalysedBinary

_SHT_DYNAMIC, _SHF_WRITE, _SHF_TLS, _PT_TLS = 6, 1, 0x400, 7
_MOST_SECTIONS = 256  # a linked file has a few dozen, so a higher index is damage


class _Stretch(NamedTuple):
    """Of the file's addresses."""

    start: int
    end: int
    name: str
    type: int = SHT_PROGBITS


def with_sections(binary: AnalysedBinary) -> AnalysedBinary:
    """The binary itself, or else a copy in memory that has them."""
    if binary.elf.listed_sections:
        return binary
    data = b"".join(Container(binary.elf, *_invented(binary)).as_copy())
    return AnalysedBinary(
        ElfFile.from_bytes(binary.elf.name, data),
        binary.arch,
        lambda: None if binary.debug is binary.elf else binary.debug,
        binary.find_related,
        binary.path,
        lambda: binary.symbol_file,
        lambda _: binary.listed,
    )


def _invented(binary: AnalysedBinary) -> tuple[list[SectionHeader], list[str]]:
    """Their headers and names."""
    elf = binary.elf
    symbols = read_entries(elf, elf.section(".dynsym"))
    known = [*islice(_known(binary), _MOST_SECTIONS), *_descriptors(binary, symbols)]
    data = [range(each.start, each.end) for each in known if each.name != ".plt" and each.start]
    found: list[tuple[str, SectionHeader]] = []
    for segment in elf.loads[:_MOST_SECTIONS]:
        headers = range(segment.address, segment.address + elf.segment_table.stop)
        around = data if segment.offset else [headers, *data]
        code = code_in(binary, segment, around) if segment.executable else range(0)
        stretches = _divided(segment, known, code)
        found += [(each.name, _header(binary, segment, each)) for each in stretches]
    listed = _in_old_order(found, symbols, elf.segment(_PT_TLS))
    names = [name for name, _ in listed]
    return [_linked(header, names, symbols) for _, header in listed], names


def _known(binary: AnalysedBinary) -> Iterator[_Stretch]:
    """Where two overlap, the first counts."""
    elf, arch = binary.elf, binary.arch
    by_segment = {
        PT_INTERP: (".interp", SHT_PROGBITS),
        PT_DYNAMIC: (".dynamic", _SHT_DYNAMIC),
        PT_GNU_EH_FRAME: (".eh_frame_hdr", SHT_PROGBITS),
    }
    if kind := arch.abi.exception_index:  # its section has the same number as its segment
        by_segment[kind] = ".ARM.exidx", kind
    for segment in elf.segments:
        start, end = segment.address, segment.address + segment.file_size
        if segment.type in by_segment:
            yield _Stretch(start, end, *by_segment[segment.type])
        elif segment.type == PT_NOTE:
            yield from _notes(binary, segment)
    tables = sorted(elf.sections, key=lambda each: each.name != ".rela.plt")
    for section in (*tables, *binary.plt.sections):
        name = section.name.replace(".rela.", ".rel.") if section.type == SHT_REL else section.name
        yield _Stretch(section.address, section.address + section.size, name, section.type)
    if frames := binary.frames.eh_frame.addresses():
        yield _Stretch(frames.start, frames.stop, ".eh_frame")
    if arch.abi.got_pointer and (pointer := got_pointer(binary)):
        name, offset = arch.abi.got_pointer[0]
        yield _Stretch(pointer - offset, pointer - offset + 3 * arch.word, name)
    elif (pointer := dynamic_tags(elf).get(Tag.PLTGOT)) and not arch.abi.stubs_in_text:
        yield _Stretch(pointer, pointer + 3 * arch.word, ".got.plt")


def _notes(binary: AnalysedBinary, segment: Segment) -> Iterator[_Stretch]:
    """gdb looks for a build-id by the name of its section."""
    start, data = segment.address, binary.read(segment.address, min(segment.file_size, 1 << 16))
    for owner, kind, body in notes(data, binary.elf.prefix):
        end = start + 12 + (len(owner) + 4 & -4) + (len(body) + 3 & -4)
        is_build_id = (owner, kind) == ("GNU", NT_GNU_BUILD_ID)
        yield _Stretch(start, end, ".note.gnu.build-id" if is_build_id else ".note", SHT_NOTE)
        start = end


def _descriptors(binary: AnalysedBinary, symbols: list[Entry]) -> Iterator[_Stretch]:
    """Where a function's symbol is the address of its descriptor, tools look for those in .opd."""
    if binary.arch.abi.descriptors:
        found = [each.value for each in symbols if each.section and each.kind == FUNC]
        if found := list(filter(None, [*found, binary.elf.entry])):
            yield _Stretch(min(found), max(found) + 3 * binary.arch.word, ".opd")


def _divided(segment: Segment, known: list[_Stretch], code: range) -> Iterator[_Stretch]:
    in_file, end = segment.address + segment.file_size, segment.address + segment.memory_size
    inside = [each for each in known if segment.address <= each.start < each.end <= end]
    if code:
        inside.append(_Stretch(code.start, code.stop, ".text"))
    inside.append(_Stretch(segment.address, in_file, ".data" if segment.writable else ".rodata"))
    inside.append(_Stretch(in_file, end, ".bss", SHT_NOBITS))
    edges = {edge for each in inside for edge in (each.start, each.end)}
    found: list[_Stretch] = []
    latest = None
    for low, high in pairwise(sorted(at for at in edges if segment.address <= at <= end)):
        owner = next(each for each in inside if each.start <= low < each.end)
        if owner is latest:
            found[-1] = found[-1]._replace(end=high)
        else:
            found.append(owner._replace(start=low, end=high))
        latest = owner
    # The file's own headers are in no section, and nor is the padding between two tables.
    for each in found:
        is_header = each.start == segment.address and not segment.offset
        if each.name != ".rodata" or not (is_header or each.end - each.start < 8):
            yield each


def _header(binary: AnalysedBinary, segment: Segment, stretch: _Stretch) -> SectionHeader:
    word = binary.arch.word
    sizes = {
        SHT_DYNSYM: entry_size(binary.elf),
        SHT_REL: 2 * word,
        SHT_RELA: 3 * word,
        _SHT_DYNAMIC: 2 * word,
    }
    is_code = stretch.name in (".text", ".plt")
    return SectionHeader(
        type=stretch.type,
        flags=SHF_ALLOC | SHF_EXECINSTR * is_code | _SHF_WRITE * segment.writable,
        address=stretch.start,
        offset=segment.offset + stretch.start - segment.address,
        size=stretch.end - stretch.start,
        alignment=4 if stretch.type == SHT_NOTE else 1,
        entry_size=sizes.get(stretch.type, 0),
    )


def _in_old_order(
    sections: list[tuple[str, SectionHeader]], symbols: list[Entry], thread_local: Segment | None
) -> list[tuple[str, SectionHeader]]:
    """A dynamic symbol names its section by an index in the lost table, and must not be changed.

    So each such index gets the section around the symbol, or an empty one of its kind.
    """
    placed: dict[int, tuple[str, SectionHeader]] = {0: ("", SectionHeader())}
    left = list(sections)
    for symbol in sorted(symbols, key=lambda each: each.kind != FUNC):
        if symbol.section in placed or symbol.section >= _MOST_SECTIONS:
            continue
        if symbol.kind == TLS and thread_local:
            flags, start = SHF_ALLOC | _SHF_WRITE | _SHF_TLS, thread_local.address
            placed[symbol.section] = ".tbss", SectionHeader(0, SHT_NOBITS, flags, start)
        for name, header in sections:
            if symbol.section not in placed and 0 <= symbol.value - header.address < header.size:
                if (name, header) in left:
                    left.remove((name, header))
                    placed[symbol.section] = name, header
                else:
                    placed[symbol.section] = f"{name}.{symbol.section}", header._replace(size=0)
    listed: list[tuple[str, SectionHeader]] = []
    used = (each.section for each in symbols if each.section < _MOST_SECTIONS)
    last = max(used, default=0)
    while left or len(listed) <= last:
        listed.append(placed.get(len(listed)) or (left.pop(0) if left else placed[0]))
    return listed


def _linked(header: SectionHeader, names: list[str], symbols: list[Entry]) -> SectionHeader:
    if ".dynstr" not in names or ".dynsym" not in names:
        return header
    if header.type == SHT_DYNSYM:
        locals_ = sum(each.binding == LOCAL for each in symbols)
        return header._replace(link=names.index(".dynstr"), info=locals_)
    if header.type == _SHT_DYNAMIC:
        return header._replace(link=names.index(".dynstr"))
    if header.type in (SHT_REL, SHT_RELA):
        return header._replace(link=names.index(".dynsym"))
    return header
