"""Opening a section of DWARF. A compressed one is inflated only as far as it is read."""

import zlib
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, lru_cache

from unspool import limits
from unspool.binary.elf import ELFCOMPRESS_ZSTD, ElfFile
from unspool.symbolize.section import Section

Read = Callable[[int, int], bytes]  # given an offset and a size
Pieces = Callable[[int], bytes]  # by number, each first asked for in order. Empty past the end

_STEP = 1 << 17
_USUAL_RATIO = 32  # real DWARF shrinks to a third or a tenth
_PIECES_KEPT = 64


def open_section(elf: ElfFile, name: str) -> Section:
    """One that is absent or past the limit is empty."""
    section, big = elf.section(name), elf.order == "big"
    if not section or not elf.has(name):
        return Section(elf.read, 0, big)
    packing = elf.compression(section)
    start = section.offset + (packing.header_size if packing else 0)
    stored_size = max(min(section.offset + section.size, elf.size) - start, 0)

    def stored(offset: int, size: int) -> bytes:
        return elf.read(start + offset, min(size, stored_size - offset))

    if not packing:
        return Section(stored, stored_size, big)
    is_usual = packing.size <= _USUAL_RATIO * stored_size
    if not is_usual and not elf.within(limits.UNPACKED_SECTION, packing.size, section.name):
        return Section(stored, 0, big)
    if packing.kind == ELFCOMPRESS_ZSTD:
        pieces = _zstd_pieces(stored(0, stored_size))
    else:
        # .debug_info is by far the largest, and a unit that is wanted is copied out of it.
        pieces = _zlib_pieces(stored, _PIECES_KEPT if name == ".debug_info" else None)
    return Section(_joined(pieces), packing.size, big)


def _zlib_pieces(stored: Read, kept: int | None) -> Pieces:
    """A piece that was not kept is inflated again, from the state that zlib had before it."""
    states = {0: zlib.decompressobj()}

    @lru_cache(kept)
    def piece(number: int) -> bytes:
        state = states[number + 1] = states[number].copy()
        try:
            return state.decompress(stored(number * _STEP, _STEP))
        except zlib.error:
            return b""

    return piece


def _zstd_pieces(data: bytes) -> Pieces:
    import zstandard

    stream = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)

    @cache
    def piece(number: int) -> bytes:
        try:
            return stream.read(_STEP)
        except zstandard.ZstdError:
            return b""

    return piece


def _joined(piece: Pieces) -> Read:
    starts = [0]  # of the pieces so far, and of the next

    def read(offset: int, size: int) -> bytes:
        end = offset + size
        while starts[-1] < end and (data := piece(len(starts) - 1)):
            starts.append(starts[-1] + len(data))
        first, last = bisect_right(starts, offset) - 1, bisect_right(starts, end - 1)
        numbers = range(first, min(last, len(starts) - 1))
        return b"".join([piece(n)[max(offset - starts[n], 0) : end - starts[n]] for n in numbers])

    return read
