"""The code of a profile's functions, as assets/page/listings.js reads it.

It is packed in pieces, one on each line, so that the page inflates only the piece that it shows.
The first is the index.
"""

import contextlib
import json
import logging
import zlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Generator, Iterator
from typing import NamedTuple

from unspool.annotation.code import Code, Listing
from unspool.annotation.sources import SourceFiles
from unspool.forking import in_fork
from unspool.frames import printable
from unspool.outputs.annotated import quoted
from unspool.outputs.page_listing import Json, SourcePlaces, instructions_of
from unspool.profile.counts import Body
from unspool.profile.model import Profile
from unspool.profile.places import costs_by

log = logging.getLogger(__name__)

_MAILABLE = 4_500_000  # bytes of samples and code together, unless the samples alone come near
_PIECE = 24  # bodies
_MOST_CORES = 8
_PIECES_FOR_A_CORE = 3  # fewer are not worth a fork
_USES = 12  # strings, and imports


def packed_json(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return b64encode(zlib.compress(text.encode(errors="backslashreplace"), 7)).decode()


class PackedCode(NamedTuple):
    listings: str = ""
    uses: str = packed_json({})  # apart, since the page needs them when it opens


class _FrameAt(NamedTuple):
    number: int  # among the page's frames
    step: int
    depth: int


class _Listed(NamedTuple):
    """What the index and the warnings need of a body."""

    body: Body
    name: str
    rows: list[int]  # that its frames stand at, or -1
    uses: dict[str, Json]  # by its label, if it has no name
    last_lines: list[tuple[str, int]]  # of its source files


class _Piece(NamedTuple):
    text: str
    listed: list[_Listed]
    failed: list[Body]


class PageCode:
    """`steps` are in the page's order. With no `files`, it holds no source text."""

    def __init__(
        self, profile: Profile, code: Code, steps: list[int], files: SourceFiles | None, cores: int
    ) -> None:
        self._profile, self._code, self._steps = profile, code, steps
        self._files, self._cores = files, cores
        self._frames = defaultdict[Body, list[_FrameAt]](list)
        self._frame_count = 0
        for step in steps:
            for depth, position in enumerate(code.positions[step]):
                if position:
                    self._frames[position.body].append(_FrameAt(self._frame_count, step, depth))
                self._frame_count += 1

    def packed(self, size_of_samples: int) -> PackedCode:
        """The dearest functions first, for as long as there is room."""
        room = max(_MAILABLE - size_of_samples, size_of_samples // 2)
        bodies = [body for body in self._dearest_first() if self._code.binary_of(body)]
        groups = [bodies[first : first + _PIECE] for first in range(0, len(bodies), _PIECE)]
        pieces: list[_Piece] = []
        with contextlib.closing(self._pieces(groups)) as made:
            while room > 0 and (piece := next(made, None)):
                pieces.append(piece)
                room -= len(piece.text)
        self._warn(pieces)
        index = packed_json(self._index(pieces) | {"leftOut": len(pieces) < len(groups)})
        listed = (each for piece in pieces for each in piece.listed)
        uses = {label: found for each in listed for label, found in each.uses.items()}
        return PackedCode("\n".join([index, *(piece.text for piece in pieces)]), packed_json(uses))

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

    def _pieces(self, groups: list[list[Body]]) -> Generator[_Piece, None, None]:
        """In order. This process and its forks take turns, and it makes up for one that fails."""
        cores = max(min(self._cores, _MOST_CORES, len(groups) // _PIECES_FOR_A_CORE), 1)
        with contextlib.ExitStack() as forks:
            makers: list[Iterator[_Piece]] = [iter(())]
            for turn in range(1, cores):
                makers.append(forks.enter_context(in_fork(map(self._piece, groups[turn::cores]))))
            for number, group in enumerate(groups):
                yield next(makers[number % cores], None) or self._piece(group)

    def _piece(self, bodies: list[Body]) -> _Piece:
        fields, listed, failed = list[Json](), list[_Listed](), list[Body]()
        for body in bodies:
            try:
                if listing := self._code.listing[body]:
                    places = SourcePlaces(listing)
                    counts = self._code.counts.get(body)
                    own = instructions_of(listing, counts) | places.as_json(self._files)
                    listed.append(self._listed(listing, places))
                    fields.append(own)
            except Exception:  # the samples of a live recording cannot be had again
                failed.append(body)
            self._code.listing.pop(body, None)  # or all would stay in memory
        return _Piece(packed_json(fields), listed, failed)

    def _listed(self, listing: Listing, places: SourcePlaces) -> _Listed:
        function, uses = listing.function, {}
        if not function.name and any(listing.uses):
            uses[listing.label] = {
                "strings": list(map(quoted, listing.uses.strings[:_USES])),
                "imports": list(map(printable, listing.uses.imports[:_USES])),
            }
        frames = self._frames[listing.body]
        rows = (
            None if self._profile.exact else self._code.index_of(f.step, f.depth) for f in frames
        )
        return _Listed(
            body=listing.body,
            name=listing.label + printable(function.suffix or ""),
            rows=[-1 if row is None else row for row in rows],
            uses=uses,
            last_lines=list(places.last_lines()) if self._files else [],
        )

    def _index(self, pieces: list[_Piece]) -> Json:
        frame_body, frame_row = [-1] * self._frame_count, [-1] * self._frame_count
        bodies: list[Json] = []
        for number, piece in enumerate(pieces, 1):
            for item, each in enumerate(piece.listed):
                for frame, row in zip(self._frames[each.body], each.rows, strict=True):
                    frame_body[frame.number], frame_row[frame.number] = len(bodies), row
                bodies.append({"name": each.name, "piece": number, "item": item})
        return {
            "frameBody": frame_body,
            "frameRow": frame_row,
            "bodies": bodies,
            "withSource": self._files is not None,
        }

    def _warn(self, pieces: list[_Piece]) -> None:
        """A fork has no voice."""
        for module in dict.fromkeys(body.module for piece in pieces for body in piece.failed):
            log.warning("%s: some of its code cannot be listed, and is not in the page", module)
        for each in (each for piece in pieces for each in piece.listed):
            for path, line in each.last_lines:
                assert self._files
                self._files.text(path, line, self._code.binary_of(each.body))
