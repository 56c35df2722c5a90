"""A function's source and instructions with their costs, for a terminal."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unspool.annotation.costs import Annotation, Cost, Part
from unspool.annotation.sources import SourceFiles
from unspool.annotation.uses import Uses
from unspool.frames import printable
from unspool.outputs.branches import margins
from unspool.outputs.lines import short_paths
from unspool.outputs.tables import Row, aligned, share
from unspool.profile.matching import unnamed_in
from unspool.symbolize.lines import NOWHERE, Sources

_HOTTEST, _HOTTEST_CALLS = 8, 4  # lines by their self cost, and then more by their total
_LEAST_CALL = 0.05  # of the function's total
_LONGEST_STRING = 60
_ESCAPES = str.maketrans({"\n": r"\n", "\t": r"\t", "\r": r"\r", '"': r"\"", "\\": r"\\"})
_USES_OF_NAMELESS, _USES_IN_A_LINE = 12, 3  # of each kind


class Scale(NamedTuple):
    """What the figures are of."""

    event: str
    unit: str
    whole: int
    exact: bool


def abridged(words: list[str], most: int) -> str:
    return ", ".join(words[:most]) + f" and {len(words) - most:,} more" * (len(words) > most)


def quoted(string: str) -> str:
    """As C would write it."""
    shown = printable(string[:_LONGEST_STRING].translate(_ESCAPES))
    return f'"{shown}{"…" * (len(string) > _LONGEST_STRING)}"'


def described(uses: Uses) -> str:
    """A few of each, for one line."""
    groups = list(map(quoted, uses.strings)), list(map(printable, uses.imports))
    return "; ".join(abridged(words, _USES_IN_A_LINE) for words in groups if words)


def uses_of_parts(parts: list[Part]) -> Uses:
    own = [part.listing.uses for part in parts if not part.is_inlined]
    strings = dict.fromkeys(string for uses in own for string in uses.strings)
    return Uses(list(strings), list(dict.fromkeys(name for uses in own for name in uses.imports)))


class _Row(NamedTuple):
    text: str
    address: str = ""
    cost: Cost | None = None


class AnnotatedText:
    def __init__(self, annotation: Annotation, scale: Scale, files: SourceFiles) -> None:
        self._annotation, self._scale, self._files = annotation, scale, files
        paths = {each.line.file for each in annotation.lines}
        for part in annotation.parts:
            paths.update(s.file for index in part.shown for s in part.listing.sources[index])
        self._short = short_paths(filter(None, paths))

    def lines(self) -> Iterator[str]:
        annotation = self._annotation
        function = annotation.function
        where = f" in {function.module}" if function.module else ""
        yield f"{function.label}{where}: {self._summary(annotation.cost)}\n"
        uses = uses_of_parts(annotation.parts)
        most = _USES_OF_NAMELESS if unnamed_in(function.label) else _USES_IN_A_LINE
        if uses.strings:
            yield f"strings: {abridged(list(map(quoted, uses.strings)), most)}\n"
        if uses.imports:
            yield f"imports: {abridged(list(map(printable, uses.imports)), most)}\n"
        yield from self._hottest_lines()
        for part in annotation.parts:
            yield from self._part(part)
        if annotation.unlisted:
            rows = [_Row("", f"{at:x}", cost) for at, cost in annotation.unlisted.items()]
            yield "\n"
            yield from self._table(rows, self._scale.unit, "")

    def _summary(self, cost: Cost) -> str:
        whole = self._scale.whole or 1
        return (
            f"self {cost.own / whole:.2%} ({cost.own:,}), "
            f"total {cost.total / whole:.2%} ({cost.total:,})"
        )

    def _figures(self, cost: Cost | None) -> Row:
        """What is 0 is left blank, so that the hot rows stand out."""
        if not cost:
            return "", "", ""
        count = cost.own if cost.times is None else cost.times
        own, total = (share(n, self._scale.whole) if n else "" for n in (cost.own, cost.total))
        return own, total, f"{count:,}" if count else ""

    def _hottest_lines(self) -> Iterator[str]:
        """All of them, if the instructions cannot show the rest."""
        annotation = self._annotation
        lines, parts = annotation.lines, annotation.parts
        if parts and all(part.costs is not None for part in parts):
            calling = sorted(lines[_HOTTEST:], key=lambda each: -each.cost.total)[:_HOTTEST_CALLS]
            least = annotation.cost.total * _LEAST_CALL
            lines = [*lines[:_HOTTEST], *(each for each in calling if each.cost.total >= least)]
        rows: list[Row] = [("self", "total", self._scale.unit, "hottest lines", "")]
        for line, cost, binary in lines:
            inlined = line.function.label if line.function != annotation.function else None
            text = self._files.text(line.file, line.line, binary) or ""
            rows.append(
                (*self._figures(cost), self._place(line.file, line.line, inlined), text.strip())
            )
        if lines:
            yield "\n"
            yield from aligned(rows, texts=2)

    def _place(self, file: str | None, line: int | None, inlined: str | None) -> str:
        place = f"{self._short[file]}:{line or '?'}" if file else "no line"
        return f"{place} [inlined {printable(inlined)}]" if inlined else place

    def _part(self, part: Part) -> Iterator[str]:
        listing = part.listing
        title = (
            f"{listing.label}{printable(listing.function.suffix or '')} at {listing.body.start:#x}"
        )
        if part.is_inlined:
            title = f"inlined in {title}"
        elif any(len(sources) > 1 for sources in listing.sources):
            title += ", with what is inlined in it"
        yield f"\n{title}: {self._summary(part.cost)}\n"
        rows, row_at, lines = list[_Row](), dict[int, int](), part.listing.lines
        sources = NOWHERE
        end = lines[part.shown[0]].address if part.shown else 0
        for index in part.shown:
            if (line := lines[index]).address > end:
                rows.append(_Row("⋮"))
            end = line.address + len(line.code)
            if not line.is_data:
                rows += self._source_rows(part, sources, sources := part.listing.sources[index])
            row_at[line.address] = len(rows)
            target = f"  <{printable(line.target)}>" if line.target else ""
            indent = "    " * bool(self._short)
            cost = part.costs.get(index) if part.costs else None
            target += "  (recursive: the outermost call has its cost)" * bool(cost and cost.recurs)
            rows.append(_Row(f"{indent}{line.text}{target}", f"{line.address:x}", cost))
        jumps = {
            row_at[line.address]: row_at[line.jump]
            for line in map(lines.__getitem__, part.shown)
            if line.jump in row_at and line.jump is not None
        }
        drawn = zip(rows, margins(len(rows), jumps), strict=True)
        rows = [
            row._replace(text=f"{margin} {row.text}" if margin else row.text)
            for row, margin in drawn
        ]
        yield from self._table(
            rows, "times" if self._scale.exact else self._scale.unit, "instruction"
        )

    def _source_rows(self, part: Part, before: Sources, now: Sources) -> Iterator[_Row]:
        """The lines that have changed since the instruction before, from the outermost in."""
        if now == before:
            return
        chain, same = now[::-1], 0
        for old, new in zip(before[::-1], chain[:-1], strict=False):
            if old != new:
                break
            same += 1
        for depth, source in enumerate(chain[same:], same):
            text = self._files.text(source.file, source.line, part.listing.binary) or ""
            place = self._place(source.file, source.line, source.function)
            yield _Row(f"{'» ' * depth}{place}  {text.strip()}")

    def _table(self, rows: Iterable[_Row], counted: str, title: str) -> Iterator[str]:
        cells: list[Row] = [("self", "total", counted, "address", title)]
        cells += [(*self._figures(row.cost), row.address, row.text) for row in rows]
        return aligned(cells)
