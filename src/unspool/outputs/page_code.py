"""The instructions and source of a profile's functions, as the page reads them.

They are packed in pieces, one on each line, so that the page inflates only the piece that it
shows. The first piece is the index. assets/page/listings.js is the other end.
"""

import json
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from unspool.annotation.code import Code, Listing
from unspool.annotation.sources import SourceFiles
from unspool.frames import printable
from unspool.memo import Memo, numbering
from unspool.outputs.annotated import quoted
from unspool.outputs.branches import lane_of_each
from unspool.profile.counts import Body
from unspool.profile.model import Profile
from unspool.profile.places import costs_by
from unspool.symbolize.lines import Sources

_MAILABLE = 4_500_000  # bytes of samples and code together, unless the samples alone come near
_PIECE = 10_000  # instructions, after which the next function starts a new piece
_BEFORE, _AFTER = 3, 1  # lines of source around those that have instructions
_LONGEST_GAP = 30  # lines with no instructions that are still shown
_LONGEST_LINE = 400  # characters
_USES = 12  # strings, and imports

Json = dict[str, Any]


def packed_json(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return b64encode(zlib.compress(text.encode(errors="backslashreplace"), 7)).decode()


def _shown_lines(lines: set[int]) -> Iterator[int]:
    """Of one function in one file. A macro's lines can lie anywhere in it."""
    for line, following in pairwise([*sorted(lines), None]):
        assert line
        is_near = following and following - line <= _LONGEST_GAP
        yield from range(
            max(line - _BEFORE, 1), following if following and is_near else line + _AFTER + 1
        )


class PageCode:
    """`steps` are in the page's order, and `size` is that of its samples.

    With no `files`, it holds no source text.
    """

    def __init__(
        self, profile: Profile, code: Code, steps: list[int], files: SourceFiles | None, size: int
    ) -> None:
        self._profile, self._code, self._steps, self._files = profile, code, steps, files
        self._numbers: dict[Body, int] = {}
        self._pieces: list[str] = []
        self._piece_of: list[int] = []  # by a body's number
        self._names: list[str] = []  # likewise
        self.uses: dict[str, Json] = {}  # by the label of a function with no name
        self.left_out = 0  # of the cheapest bodies, for want of room
        self._pack(room=max(_MAILABLE - size, size // 2))

    def text(self) -> str:
        positions = [
            (step, depth, position)
            for step in self._steps
            for depth, position in enumerate(self._code.positions[step])
        ]
        bodies = [self._numbers.get(at.body, -1) if at else -1 for _, _, at in positions]
        rows = [
            None if body < 0 or self._profile.exact else self._code.index_of(step, depth)
            for body, (step, depth, _) in zip(bodies, positions, strict=True)
        ]
        index = {
            "frameBody": bodies,
            "frameRow": [-1 if row is None else row for row in rows],
            "bodyPiece": self._piece_of,
            "bodyNames": self._names,
            "withSource": self._files is not None,
            "leftOut": self.left_out,
        }
        return "\n".join([packed_json(index), *self._pieces])

    def _dearest_first(self) -> list[Body]:
        """By the event in which each has its largest share."""
        used = set(self._steps)

        def bodies_of(step: int) -> list[Body]:
            positions = self._code.positions[step] if step in used else ()
            return [position.body for position in positions if position]

        shares = defaultdict[Body, float](float)
        for costs in costs_by(self._profile, bodies_of, by_period=False).values():
            for body, total in costs.total.items():
                shares[body] = max(shares[body], total / (costs.whole or 1))
        return sorted(shares, key=lambda body: (-shares[body], body.module, body.start))

    def _pack(self, room: int) -> None:
        piece, instructions = dict[int, Json](), 0
        for body in self._dearest_first():
            if room <= 0:
                self.left_out += self._code.binary_of(body) is not None
            elif listing := self._code.listing[body]:
                number = self._numbers[body] = len(self._numbers)
                self._piece_of.append(len(self._pieces) + 1)
                self._names.append(listing.label + printable(listing.function.suffix or ""))
                piece[number] = self._body(listing)
                if (instructions := instructions + len(listing.lines)) >= _PIECE:
                    self._pieces.append(packed_json(piece))
                    piece, instructions, room = {}, 0, room - len(self._pieces[-1])
        self._pieces += [packed_json(piece)] if piece else []

    def _body(self, listing: Listing) -> Json:
        body, lines = listing.body, listing.lines
        row_at = {line.address: row for row, line in enumerate(lines)}
        jumps = {
            row: row_at[line.jump]
            for row, line in enumerate(lines)
            if line.jump is not None and line.jump in row_at
        }
        function, lanes = listing.function, lane_of_each(jumps)
        if not function.name and any(uses := listing.uses):
            strings, imports = (words[:_USES] for words in uses)
            self.uses[listing.label] = {
                "strings": list(map(quoted, strings)),
                "imports": list(map(printable, imports)),
            }
        counts = self._code.counts.get(body)
        return {
            "start": f"{lines[0].address:x}",
            "gaps": [after.address - line.address for line, after in pairwise(lines)],
            "texts": [line.text for line in lines],
            "targets": [printable(line.target or "") for line in lines],
            "jumps": [jumps.get(row, row) - row for row in range(len(lines))],
            "lanes": [lanes.get(row, -1) for row, to in jumps.items() if to != row],
            "counts": counts
            and {row_at[at]: count._asdict() for at, count in counts.items() if at in row_at},
            **self._sources(listing),
        }

    def _sources(self, listing: Listing) -> Json:
        """A *place* is a line of a function, with the place that this was inlined at, or -1.

        A *section* is what one function has in one file, and the unit in which source is shown.
        """
        sections: Memo[tuple[str | None, str], int] = numbering()
        places: Memo[tuple[int, int, int], int] = numbering()

        def place_of(sources: Sources) -> int:
            place = -1
            for function, file, line in reversed(sources):
                if file:
                    place = places[sections[function, file], line or 0, place]
            return place

        by_row = list(map(Memo(place_of).__getitem__, listing.sources))
        lines = defaultdict[int, set[int]](set)
        for section, line, _ in places:
            lines[section].update([line] if line else [])
        return {
            "rowPlace": by_row,
            "placeSection": [section for section, _, _ in places],
            "placeLine": [line for _, line, _ in places],
            "placeCaller": [caller for _, _, caller in places],
            "sections": [
                {
                    "inlined": function and printable(function),
                    "file": printable(file),
                    **self._text(file, lines[number], listing),
                }
                for (function, file), number in sections.items()
            ],
        }

    def _text(self, path: str, lines: set[int], listing: Listing) -> Json:
        files = self._files
        if not (files and lines and (file := files.find(path, listing.binary))):
            return {}
        files.text(path, max(lines), listing.binary)  # for its warnings
        texts = ((line, file.text(line)) for line in _shown_lines(lines))
        return {
            "text": {line: text[:_LONGEST_LINE] for line, text in texts if text is not None},
            "doubtful": file.is_newer or max(lines) > len(file),
        }
