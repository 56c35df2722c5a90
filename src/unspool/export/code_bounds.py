"""Where the code lies in a segment that holds data too, when no section says.

GNU's linker puts the loader's tables before it, and constants and unwind tables after it. Read as
code, those would become functions.
"""

from collections.abc import Iterator
from itertools import islice

from unspool.analysis.starts import Evidence, Span
from unspool.analysis.sweep import Piece, Sweep
from unspool.arch.instruction import Flow
from unspool.binary.dynamic import Tag, dynamic_tags
from unspool.binary.elf import Segment
from unspool.modules.analysed import AnalysedBinary

_CALLS_TRIED = 64  # of the highest targets, most of which only data seems to call
_LONGEST_DOUBT = 1024  # bytes after a function that returns, in which others may not


def code_in(binary: AnalysedBinary, segment: Segment, data: list[range]) -> range:
    """`data` is what is known to be no code."""
    start, end = segment.address, segment.address + segment.file_size
    inside = [each for each in data if start <= each.start < end]
    known = sorted(at for at in _known_code(binary) if start <= at < end)
    if not inside or not known:
        return range(start, end)
    start = max((each.stop for each in inside if each.stop <= known[0]), default=start)
    end = min((each.start for each in inside if each.start > known[-1]), default=end)
    if (last := _pointed_at(binary, Tag.FINI)) == known[-1]:  # .fini is the last of it
        sweep = binary.analysis.swept(Span(last, min(last + _LONGEST_DOUBT, end), Evidence.NAMED))
        return range(start, next((each.stop for each in _extents(binary, sweep)), end))
    reached = max(known[-1], _last_called(binary, known[-1], end)) + 1
    for function in _returning(binary, reached - 1, end):
        if function.start > reached + _LONGEST_DOUBT:
            break
        reached = max(reached, function.stop)
    return range(start + -start % 4, min(reached + _LONGEST_DOUBT, end))


def _pointed_at(binary: AnalysedBinary, tag: Tag) -> int | None:
    pointer = dynamic_tags(binary.elf).get(tag)
    if pointer and binary.arch.abi.descriptors:
        pointer = binary.read_pointer(pointer)
    return pointer and pointer & binary.arch.code_mask


def _known_code(binary: AnalysedBinary) -> Iterator[int]:
    """Some addresses in it, from each table that has any."""
    mask, symbols = binary.arch.code_mask, binary.symbols
    yield from (at & mask for at in (binary.entry_point, binary.starts.main) if at)
    yield from filter(None, (_pointed_at(binary, tag) for tag in (Tag.INIT, Tag.FINI)))
    functions = filter(lambda each: each.is_function, map(symbols.nth, range(len(symbols.starts))))
    yield from (function.start for function in functions)
    yield from (start for start, _ in binary.frames.eh_frame.spans())
    yield from (section.address for section in binary.plt.sections)
    indexed = binary.exidx.starts  # whose last entry marks the end of the code
    yield from (indexed[n] for n in (0, len(indexed) - 2) if 0 <= n < len(indexed))


def _last_called(binary: AnalysedBinary, low: int, end: int) -> int:
    """The highest function above `low` that is called and that returns, or else 0."""
    spans = binary.starts.spans_before(end - 1)
    for span in islice((each for each in spans if each.start > low), _CALLS_TRIED):
        pieces = binary.analysis.swept(span._replace(end=min(span.end, span.start + 4096))).pieces
        if pieces and _returns(pieces[0]):
            return span.start
    return 0


def _returning(binary: AnalysedBinary, address: int, end: int) -> Iterator[range]:
    """The code from `address` on that returns. Data seldom does."""
    while address < end and (span := next(binary.starts.spans_before(address), None)):
        sweep = binary.analysis.swept(span._replace(end=min(span.end, end)))
        yield from _extents(binary, sweep)
        address = max(sweep.draft.end, address + 1)


def _extents(binary: AnalysedBinary, sweep: Sweep) -> Iterator[range]:
    mask = binary.arch.code_mask
    for piece in filter(_returns, sweep.pieces):
        visits = piece.found.visits()
        last = visits[-1]
        yield range(visits[0].pointer & mask, (last.pointer & mask) + last.instruction.size)


def _returns(piece: Piece) -> bool:
    found = piece.found
    return bool(found.caller) and any(
        each.instruction.flow is Flow.RETURN for each in found.exits()
    )
