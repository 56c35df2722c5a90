"""Which bytes are a function's: those that `Names.function_at` gives to it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

from unspool import limits
from unspool.analysis.analysis import Found
from unspool.modules.analysed import AnalysedBinary
from unspool.rule import Place


def extent_of(binary: AnalysedBinary, start: int) -> Iterator[tuple[range, bool]]:
    """Each range in order, and whether the file states its end. If not, padding may end it."""
    plt, symbol = binary.plt, binary.symbols.at(start)
    if entry := plt.entry_at(start):
        yield range(start, entry.end), True
    elif section := plt.section_at(start):
        end = min(section.address + section.size, start + limits.LISTED_FUNCTION.most)
        own = range(
            start, start + len(binary.read(start, end - start)), binary.arch.abi.stub_alignment
        )
        yield range(start, next(filter(plt.entry_at, own), own.stop)), True
    elif function := binary.go.at(start):
        yield range(start, function.end), False
    elif symbol and symbol.start == start and symbol.sized:
        yield range(start, symbol.end), True
    else:
        yield from _by_attribution(binary, start)


def _by_attribution(binary: AnalysedBinary, start: int) -> Iterator[tuple[range, bool]]:
    def is_own(address: int) -> bool:
        place = Place(address, interrupted=True)
        return binary.is_code(address) and binary.names.function_at(place).start == start

    address = start
    while span := next(binary.starts.spans_before(address), None):
        found = None if span.whole else binary.analysis.find(Place(address, interrupted=True))
        end = _end_of_table(binary, found, span.end) if found else span.end
        if found:
            # Stubs may follow the last function, with no call that tells where they start.
            end = min(
                [end, *(each.address for each in binary.plt.sections if each.address > start)]
            )
            follows_own = True
            for part, function in _parts(found, range(address, end), binary.arch.code_mask):
                may_be_own = follows_own or function == found.function
                if follows_own := may_be_own and is_own(part.start):
                    yield part, False
        else:
            # A label within an FDE starts a function of its own.
            stop = binary.symbols.bounds_at(address).stop
            end = stop if address < stop < end and not is_own(stop) else end
            yield range(address, end), span.whole
        if end <= address or not is_own(end):
            return
        address = end


def _end_of_table(binary: AnalysedBinary, found: Found, end: int) -> int:
    """`end` is that of a span. The table may have run on over later ones.

    It does so where a start was false, but also after a call that was not known never to return.
    """
    while end < found.table.end and (span := next(binary.starts.spans_before(end), None)):
        reading = binary.analysis.table(span).reading
        if span.end <= end or (reading and reading.has_entry):
            break
        end = span.end
    return end


def _parts(found: Found, within: range, mask: int) -> Iterator[tuple[range, int]]:
    """Of a table: each stretch of one function's code, with that function."""
    starts = [pointer & mask for pointer in found.reading.parts]
    first, last = max(bisect_right(starts, within.start) - 1, 0), bisect_left(starts, within.stop)
    bounds = pairwise([within.start, *starts[first + 1 : last], within.stop])
    for (low, high), function in zip(bounds, found.reading.functions[first:], strict=False):
        yield range(low, high), function
