"""The questions that the other layers ask of a binary's machine code."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from unspool.analysis.callees import Callees
from unspool.analysis.decoder import Decoder
from unspool.analysis.plain_exits import plain_exits
from unspool.analysis.region import Exit, Point, Region
from unspool.analysis.retpolines import is_retpoline
from unspool.analysis.starts import Evidence, Span, Starts
from unspool.binary.call_frames import CallFrames
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.rule import Place, Rule, at_entry
from unspool.table.store import Store, can_read_code

if TYPE_CHECKING:
    from unspool.analysis.sweep import Sweep, Visit

_DOUBTFUL_STARTS = 4  # how many imagined calls we look past for a function's true start
_FORWARD_REACH = 1 << 12  # bytes on either side of a pc that no sweep has reached
_CLONE_REACH = 128  # bytes, from a clone system call to the last that the new thread runs there


class Analysis:
    """Each answer depends on the binary alone: not on the cache, nor on earlier questions."""

    def __init__(
        self,
        binary: Binary,
        frames: CallFrames,
        plt: Plt,
        starts: Starts,
        decoder: Decoder,
        callees: Callees,
        store: Store,
    ) -> None:
        self.binary, self.frames, self.plt, self.starts = binary, frames, plt, starts
        self.decoder, self.callees, self._arch, self._store = decoder, callees, binary.arch, store
        self._regions: dict[str, Region] = {}
        self._exits: dict[int, list[Exit] | None] = {}

    def rules(self, place: Place) -> Iterator[Rule]:
        if place.interrupted and self._arch.links and self.plt.entry_at(place.address):
            yield at_entry(self._arch)
            return
        if not can_read_code():
            return
        if found := self.find(place):
            yield from found[1].rules
        for pointer in self._pointers(place):
            if point := self._forward(pointer).points.get(pointer):
                yield from point.rules

    def sure_rules(self, place: Place) -> tuple[Rule, ...]:
        """Only those that are no guess, and so can overrule a table."""
        found = self.find(place)
        return found[1].rules if found and found[1].sure else ()

    def switching_rules(self, place: Place) -> tuple[Rule, ...] | None:
        """In code that trades one stack for another, all that can be believed: maybe none."""
        found = self.find(place)
        if not found or not found[0].switching:
            return None
        pointers = {place.address, place.address | bool(self._arch.isa.thumb_flag)}
        return found[1].rules if pointers & found[0].switching else None

    def new_thread_rule(self, address: int) -> Rule | None:
        """For a pc that a thread reaches straight from the clone system call that made it.

        That call can lie in the function before, so it is looked for in the bytes.
        """
        before = self.binary.read_before(address, _CLONE_REACH)
        for call in re.finditer(self._arch.platform.system_calls.instruction, before):
            at = address - _CLONE_REACH + call.start()  # maybe in the zeros before a segment
            found = self.binary.is_code(at) and self.find(Place(at, interrupted=True))
            if found and (rule := found[0].new_thread.get(address)):
                return rule
        return None

    def function_start(self, place: Place) -> int | None:
        if span := self.starts.stated(place.lookup):
            return span.start
        if entry := self.plt.entry_at(place.lookup):
            return entry.start
        found = self.find(place)
        return found[1].function if found else None

    def exits(self, start: int) -> list[Exit] | None:
        """The jumps by which a function leaves. None if we do not know the function."""
        if start not in self._exits and is_retpoline(self.binary, start):
            self._exits[start] = [Exit(start, None, None, frameless=True)]
        if start not in self._exits:
            plain = plain_exits(self.binary, self.frames, self.starts, start)
            self._exits[start] = self.interpreted_exits(start) if plain is None else plain
        return self._exits[start]

    def interpreted_exits(self, start: int) -> list[Exit] | None:
        # Searching all the file for jumps into a function would add nothing to an exact table.
        described = self._arch.abi.tables_are_exact and self.frames.span(start)
        found = self.find(Place(start, interrupted=True), follow_jumps=not described)
        if not found or found[1].function != start:
            return None
        return [jump for jump in found[0].exits if jump.function == start]

    def find(self, place: Place, follow_jumps: bool = True) -> tuple[Region, Point] | None:
        """The region that covers the instruction at `place`."""
        if not can_read_code():
            return None
        doubtful = None
        for span in islice(self.starts.spans_before(place.lookup), _DOUBTFUL_STARTS):
            region = self.region(span, follow_jumps)
            point = self._point(region, place)
            if span.evidence is not Evidence.CALLED or region.confirmed:
                return (region, point) if point else doubtful
            doubtful = doubtful or (point and (region, point))
        return doubtful

    def _point(self, region: Region, place: Place) -> Point | None:
        table = region.points if place.interrupted else region.calls
        if place.thumb is not None:
            return table.get(place.address | place.thumb)
        return table.get(place.address) or table.get(
            place.address | bool(self._arch.isa.thumb_flag)
        )

    def _pointers(self, place: Place) -> Iterator[int]:
        if place.thumb is not None:
            return iter([place.address | place.thumb])
        code = self.binary.read(place.address, 32)
        likely = place.address | bool(self._arch.isa.thumb_flag)
        return iter(self._arch.isa.modes(self._arch, code, likely))

    def region(self, span: Span, follow_jumps: bool = True) -> Region:
        name = f"{span.start:x}-{span.end:x}" + ("" if follow_jumps else "-alone")
        return self._stored(name, lambda: self.sweep(span, follow_jumps).run())

    def sweep(
        self,
        span: Span,
        follow_jumps: bool = True,
        observe: "Callable[[Visit], None] | None" = None,
    ) -> "Sweep":
        from unspool.analysis.sweep import Sweep  # with a warm cache, nothing needs the interpreter

        return Sweep(self, span, self._rule_at_jump if follow_jumps else None, observe)

    def _rule_at_jump(self, source: int) -> Rule | None:
        address = source & self._arch.code_mask
        for span in islice(self.starts.spans_before(address), 1):
            point = self.region(span, follow_jumps=False).points.get(source)
            return point.rules[0] if point and point.rules else None
        return None

    def _forward(self, pointer: int) -> Region:
        """Needs no function start: reads on from `pointer` to wherever the code leaves."""

        def read_on() -> Region:
            address = pointer & self._arch.code_mask
            span = Span(max(address - _FORWARD_REACH, 0), address + _FORWARD_REACH, Evidence.NONE)
            point = self.sweep(span).only_from(pointer).points.get(pointer)
            return Region(address, address, points={pointer: point} if point else {})

        return self._stored(f"{pointer:x}-forward", read_on)

    def _stored(self, name: str, compute: Callable[[], Region]) -> Region:
        if name not in self._regions:
            self._regions[name] = Region.from_json(
                self._store.get(name, lambda: compute().to_json())
            )
        return self._regions[name]
