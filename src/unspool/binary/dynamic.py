"""The dynamic segment, and the tables that it leads to in a file that has lost its section headers.

`sstrip` removes those from every file of a router's firmware. The loader never reads them, so the
dynamic symbols and relocations are still there.
"""

import os
from collections.abc import Iterator
from enum import IntEnum

from unspool import limits
from unspool.binary.elf import (
    PT_DYNAMIC,
    SHF_ALLOC,
    SHT_DYNSYM,
    SHT_NULL,
    SHT_REL,
    SHT_RELA,
    SHT_STRTAB,
    ElfFile,
    Section,
)

_MOST_BYTES = 1 << 16  # of the dynamic segment
_CHAIN_BYTES = 1 << 16  # searched for the end of one hash chain
_LONGEST_NAME = 256


class Tag(IntEnum):
    NULL = 0
    NEEDED = 1
    PLTRELSZ = 2
    PLTGOT = 3
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    INIT = 12
    FINI = 13
    SONAME = 14
    REL = 17
    RELSZ = 18
    PLTREL = 20
    DEBUG = 21
    TEXTREL = 22
    JMPREL = 23
    FLAGS = 30
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    FLAGS_1 = 0x6FFFFFFB


def dynamic_bytes(elf: ElfFile) -> bytes:
    segment = elf.segment(PT_DYNAMIC)
    return elf.read(segment.offset, min(segment.file_size, _MOST_BYTES)) if segment else b""


def _entries(elf: ElfFile, data: bytes) -> Iterator[tuple[int, int]]:
    for tag, value in elf.rows("LL", data):
        if tag == Tag.NULL:
            break
        yield tag, value


def dynamic_tags(elf: ElfFile, data: bytes | None = None) -> dict[int, int]:
    """Each tag's value in the file, or in `data`, such as the segment as a process holds it."""
    return dict(_entries(elf, dynamic_bytes(elf) if data is None else data))


def needed_libraries(elf: ElfFile) -> list[str]:
    """The names that it asks the loader for, such as libz.so.1."""
    return _names(elf, Tag.NEEDED)


def library_name(elf: ElfFile) -> str | None:
    """Its soname, by which others ask for it."""
    return next(iter(_names(elf, Tag.SONAME)), None)


def _names(elf: ElfFile, wanted: Tag) -> list[str]:
    entries = list(_entries(elf, dynamic_bytes(elf)))
    if (strings := _offset_of(elf, dict(entries).get(Tag.STRTAB, -1))) is None:
        return []
    names = (elf.read(strings + at, _LONGEST_NAME) for tag, at in entries if tag == wanted)
    return [os.fsdecode(name.partition(b"\0")[0]) for name in names]


def dynamic_sections(elf: ElfFile) -> list[Section]:
    """What the section table would have said of the dynamic symbols and relocations."""
    tags = dynamic_tags(elf)
    if Tag.SYMTAB not in tags:
        return []

    def section(name: str, kind: int, tag: Tag, size: int, link: int) -> Section:
        if tag not in tags or (offset := _offset_of(elf, tags[tag])) is None:
            return Section("", SHT_NULL, 0, 0, 0, 0, 0, 0)
        return Section(name, kind, SHF_ALLOC, tags[tag], offset, size, link, 0)

    strings, symbols = 0, 1  # their places in the list
    for_plt = SHT_RELA if tags.get(Tag.PLTREL) == Tag.RELA else SHT_REL
    return [
        section(".dynstr", SHT_STRTAB, Tag.STRTAB, tags.get(Tag.STRSZ, 0), 0),
        section(".dynsym", SHT_DYNSYM, Tag.SYMTAB, _size_of_symbols(elf, tags), strings),
        section(".rela.dyn", SHT_RELA, Tag.RELA, tags.get(Tag.RELASZ, 0), symbols),
        section(".rel.dyn", SHT_REL, Tag.REL, tags.get(Tag.RELSZ, 0), symbols),
        section(".rela.plt", for_plt, Tag.JMPREL, tags.get(Tag.PLTRELSZ, 0), symbols),
    ]


def _offset_of(elf: ElfFile, address: int) -> int | None:
    holding = (s for s in elf.loads if 0 <= address - s.address < s.file_size)
    return next((s.offset + address - s.address for s in holding), None)


def _words(elf: ElfFile, address: int, count: int) -> list[int]:
    """Of a hash table, whose words have 32 bits in every file."""
    offset = _offset_of(elf, address)
    data = b"" if offset is None else elf.read(offset, 4 * min(count, limits.SYMBOLS.most))
    return [word for (word,) in elf.rows("I", data)]


def _size_of_symbols(elf: ElfFile, tags: dict[int, int]) -> int:
    """No common tag states it, but a hash table has an entry for each symbol up to the last."""
    entry = 8 + 2 * elf.word
    if Tag.HASH in tags and len(header := _words(elf, tags[Tag.HASH], 2)) == 2:
        return entry * header[1]
    if (got := elf.arch and elf.arch.abi.implicit_got) and got.symbol_count_tag in tags:
        return entry * tags[got.symbol_count_tag]
    if Tag.GNU_HASH in tags and (count := _count_by_gnu_hash(elf, tags[Tag.GNU_HASH])):
        return entry * count
    # GNU's table is empty if nothing is exported. The imports then end where another table starts.
    others = Tag.STRTAB, Tag.VERSYM, Tag.GNU_HASH, Tag.RELA, Tag.REL, Tag.JMPREL
    distances = (tags[tag] - tags[Tag.SYMTAB] for tag in others if tag in tags)
    return min((distance for distance in distances if distance > 0), default=0)


def _count_by_gnu_hash(elf: ElfFile, address: int) -> int | None:
    """Each bucket names the first symbol of a chain, and an odd word ends the chain."""
    if len(header := _words(elf, address, 4)) < 4:
        return None
    bucket_count, first_hashed, filter_words, _ = header
    buckets = address + 16 + filter_words * elf.word
    last_chain = max(_words(elf, buckets, bucket_count), default=0)
    if not last_chain or last_chain < first_hashed:
        return None
    chain = _words(elf, buckets + 4 * (bucket_count + last_chain - first_hashed), _CHAIN_BYTES // 4)
    return next((last_chain + n for n, word in enumerate(chain, 1) if word & 1), None)
