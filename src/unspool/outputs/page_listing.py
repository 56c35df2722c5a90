"""One function's instructions and source, as `Body` in assets/page/listings.js reads them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from unspool.annotation.code import Listing
from unspool.annotation.sources import SourceFiles
from unspool.frames import printable
from unspool.memo import Memo, numbering
from unspool.outputs.branches import lane_of_each
from unspool.profile.counts import Count
from unspool.symbolize.lines import Sources

_BEFORE, _AFTER = 3, 1  # lines of source around those that have instructions
_LONGEST_GAP = 30  # lines with no instructions that are still shown
_LONGEST_LINE = 400  # characters

Json = dict[str, Any]


class _Section(NamedTuple):
    """What one function has in one file. The page shows source a section at a time."""

    inlined: str | None
    file: str


class _Place(NamedTuple):
    section: int
    line: int
    caller: int  # the place that it was inlined at, or -1


def instructions_of(listing: Listing, counts: dict[int, Count] | None) -> Json:
    """A list has an item for each row, except that `lanes` has one for each branch."""
    lines = listing.lines
    row_at = {line.address: row for row, line in enumerate(lines)}
    jumps = {
        row: row_at[line.jump]
        for row, line in enumerate(lines)
        if line.jump is not None and line.jump in row_at
    }
    lanes = lane_of_each(jumps)
    counted = {row_at[at]: n._asdict() for at, n in (counts or {}).items() if at in row_at}
    return {
        "start": f"{lines[0].address:x}",
        "gaps": [after.address - line.address for line, after in pairwise(lines)],
        "texts": [line.text for line in lines],
        "targets": [printable(line.target or "") for line in lines],
        "jumps": [jumps.get(row, row) - row for row in range(len(lines))],
        "lanes": [lanes.get(row, -1) for row, to in jumps.items() if to != row],
        "counts": counted or None,
    }


class SourcePlaces:
    """The lines that a listing's rows come from."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._sections: Memo[_Section, int] = numbering()
        self._places: Memo[_Place, int] = numbering()
        self._by_row = list(map(Memo(self._place_of).__getitem__, listing.sources))
        self._lines = defaultdict[int, set[int]](set)  # by section
        for place in self._places:
            self._lines[place.section].update([place.line] if place.line else [])

    def _place_of(self, sources: Sources) -> int:
        place = -1
        for function, file, line in reversed(sources):
            if file:
                section = self._sections[_Section(function, file)]
                place = self._places[_Place(section, line or 0, place)]
        return place

    def last_lines(self) -> Iterator[tuple[str, int]]:
        """Each section's file, with the highest line that it needs."""
        for section, number in self._sections.items():
            if lines := self._lines[number]:
                yield section.file, max(lines)

    def as_json(self, files: SourceFiles | None) -> Json:
        """With no `files`, it has no text."""
        return {
            "rowPlace": self._by_row,
            "placeSection": [place.section for place in self._places],
            "placeLine": [place.line for place in self._places],
            "placeCaller": [place.caller for place in self._places],
            "sections": [
                {"inlined": inlined and printable(inlined), "file": printable(file)}
                | (self._text(files, file, self._lines[number]) if files else {})
                for (inlined, file), number in self._sections.items()
            ],
        }

    def _text(self, files: SourceFiles, path: str, lines: set[int]) -> Json:
        if not (lines and (file := files.find(path, self._listing.binary))):
            return {}
        texts = ((line, file.text(line)) for line in _with_context(sorted(lines)))
        return {
            "text": {line: text[:_LONGEST_LINE] for line, text in texts if text is not None},
            "doubtful": file.is_newer or max(lines) > len(file),
        }


def _with_context(lines: list[int]) -> Iterator[int]:
    """They need not be near each other, as a macro's or an included table's are not."""
    for line, following in zip(lines, [*lines[1:], None], strict=True):
        is_near = following and following - line <= _LONGEST_GAP
        end = following if following and is_near else line + _AFTER + 1
        yield from range(max(line - _BEFORE, 1), end)
