"""Marks off stretches of ordinary code, whose sites the walk settles with no further question.

In such a stretch a site is no signal trampoline, no stub, and no part of a retpoline or of a new
thread's start. So its function is the stretch's, and the call before it is all that it seems.
Whoever teaches `Site` or `Candidates` another special case must keep it out of the stretches,
here or in `Candidates.shortcut`.
"""

from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.extent import Extent
from unspool.analysis.retpolines import LONGEST_RETPOLINE
from unspool.analysis.starts import Starts
from unspool.arch import Arch
from unspool.binary.call_frames import CallFrames
from unspool.binary.go import GoFunction, GoTable
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.binary.plt_bounds import LONGEST_STUB
from unspool.binary.symbols import Symbol
from unspool.rule import Place
from unspool.rules.go import is_ordinary
from unspool.rules.landmarks import Landmark, Landmarks
from unspool.rules.roots import new_thread_landmark
from unspool.rules.signal import trampoline_landmark
from unspool.table.form import Table


class Stretch(NamedTuple):
    """It holds the sites whose `Place.lookup` is in its range."""

    start: int
    end: int
    symbol: Symbol | None
    is_go: bool
    function: int | None  # where that starts, if the file says so
    code: Table | None  # if not, this does; a site that has no Row in it is not ordinary


def _landmarks(arch: Arch) -> list[Landmark]:
    return [
        trampoline_landmark(arch),
        new_thread_landmark(arch),
        Landmark(arch.abi.speculation_trap, LONGEST_RETPOLINE),
        Landmark(arch.abi.stubs_in_text, LONGEST_STUB),
    ]


class OrdinaryCode:
    def __init__(
        self,
        binary: Binary,
        frames: CallFrames,
        go: GoTable,
        plt: Plt,
        starts: Starts,
        analysis: Analysis,
    ) -> None:
        self._symbols, self._frames = binary.symbols, frames
        self._go, self._has_go, self._starts, self._analysis = go, bool(go), starts, analysis
        self._plts = [(each.address, each.address + each.size) for each in plt.sections]
        self._landmarks = Landmarks(binary, _landmarks(binary.arch))

    def around(self, place: Place, start: int, end: int) -> Stretch | None:
        """As much of that range as one Stretch can cover. None if the place itself is not ordinary."""
        address, code, function = place.lookup, None, None
        extent = Extent(address, start, end)
        extent.leave_out_all(self._plts)
        symbol, named_alike = self._symbols.at(address), self._symbols.bounds_at(address)
        extent.keep_within(named_alike.start, named_alike.stop)
        go = self._go.at(address) if self._has_go else None
        # In the order of `Starts.stated`, which would make a Span of each.
        if symbol and symbol.sized and symbol.is_function:
            function = symbol.start
        elif go:
            function = go.start
        elif fde := self._frames.span(address):
            extent.keep_within(*fde)
            if self._frames.span(extent.end - 1) != fde:  # another starts inside this one
                return None
            function, _ = fde
        elif not (extent and (code := self._by_code(extent, place))):
            return None
        if not extent or (self._has_go and not self._keep_to_go_function(extent, go)):
            return None
        self._landmarks.leave_out_of(extent)
        if not extent:
            return None
        return Stretch(extent.start, extent.end, symbol, go is not None, function, code)

    def _by_code(self, extent: Extent, place: Place) -> Table | None:
        """Where no start behaves as an entry, the table to believe can vary from place to place."""
        span = next(self._starts.spans_before(extent.address), None)
        found = span and self._analysis.find(place)
        if not (span and found and found.reading.has_entry):
            return None
        extent.keep_within(span.start, span.end)
        return found.table

    def _keep_to_go_function(self, extent: Extent, function: GoFunction | None) -> bool:
        """False if it is one of the runtime's special ones, or if C runs on into Go."""
        if not function:
            return not (self._go.at(extent.start) or self._go.at(extent.end - 1))
        # A return address at its very end may be one that the runtime has planted.
        extent.keep_within(function.start, function.end - 1)
        return is_ordinary(function)
