"""Tells the code in a range of addresses from the data among it, and ARM code from Thumb."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.disassembler import own_size
from unspool.arch.instruction import Flow
from unspool.rule import Place

_WORD = 4


class Region(NamedTuple):
    start: int
    end: int
    mode: int | None  # what its code pointers add to an address. None: it is data


def regions(analysis: Analysis, within: range) -> list[Region]:
    """They cover the range. A switch's table may be left in a region of code."""
    binary = analysis.binary
    if binary.symbols.mark_at(within.start):
        return list(_by_marks(analysis, within))
    if binary.arch.isa.literal_pools:
        return joined(_by_analysis(analysis, within))
    return [Region(within.start, within.stop, 0)]


def _by_marks(analysis: Analysis, within: range) -> Iterator[Region]:
    """By the mapping symbols, which assemblers put wherever code and data meet."""
    isa, start = analysis.binary.arch.isa, within.start
    for mark, same in groupby(map(analysis.binary.symbols.mark_at, within[:: isa.alignment])):
        end = min(start + isa.alignment * len(list(same)), within.stop)
        yield Region(start, end, None if mark == "d" else isa.marked_modes.get(mark or "", 0))
        start = end


def _by_analysis(analysis: Analysis, within: range) -> Iterator[Region]:
    """What a sweep has not taken for an instruction is padding or data."""
    decoder, mask = analysis.decoder, analysis.binary.arch.code_mask
    pointers = swept(analysis, within)
    if not pointers or pointers[0] & mask != within.start:
        first = analysis.modes.pointers_to(Place(within.start, interrupted=True))[0]
        yield Region(within.start, pointers[0] & mask if pointers else within.stop, first & ~mask)
    content = analysis.binary.read(within.start, len(within))
    after_zeros = {within.start + each.start() + 2 for each in re.finditer(b"(?=\0\0)", content)}
    for pointer, following in pairwise([*pointers, within.stop]):
        address, mode, stop = pointer & mask, pointer & ~mask, following & mask
        end = stop
        # A gap of up to a word can hold no literal, but it can hold half a word of zeros.
        may_have_gap = stop - address > _WORD or (stop - address == _WORD and stop in after_zeros)
        if may_have_gap and (instruction := decoder.at(pointer)):
            end = address + own_size(instruction)
            end += (
                0
                if instruction.literals and instruction.cases
                else _padding(analysis, end, stop, mode)
            )
        yield Region(address, end, mode)
        yield Region(end, stop, None)


def _padding(analysis: Analysis, start: int, stop: int, mode: int) -> int:
    """How many bytes of no-ops a gap opens with. Half of a literal can look like one."""
    address = start
    while address < stop and (each := analysis.decoder.at(address | mode)):
        if not each.idle or each.flow is not Flow.NEXT or address + each.size > stop:
            break
        address += each.size
    return max((address if address == stop else address - address % _WORD) - start, 0)


def swept(analysis: Analysis, within: range) -> list[int]:
    """The pointers to its instructions."""
    address, pointers = within.start, list[int]()
    while address < within.stop and (span := next(analysis.starts.spans_before(address), None)):
        found = analysis.find(Place(address, interrupted=True))
        table = found.table if found else analysis.table(span)
        bits = table.reading.instructions if table.reading else b""
        offsets = range(address - table.start, min(within.stop, table.end) - table.start)
        pointers += [table.start + n for n in offsets if bits[n >> 3] >> (n & 7) & 1]
        if table.end <= address:
            break
        address = table.end
    return pointers


def joined(pieces: Iterable[Region]) -> list[Region]:
    """With no empty ones, and those of one kind that touch as one."""
    whole: list[Region] = []
    for piece in pieces:
        if whole and whole[-1].end == piece.start and whole[-1].mode == piece.mode:
            whole[-1] = Region(whole[-1].start, piece.end, piece.mode)
        elif piece.start < piece.end:
            whole.append(piece)
    return whole
