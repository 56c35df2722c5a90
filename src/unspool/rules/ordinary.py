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
from unspool.analysis.starts import Evidence, Starts
from unspool.arch import Arch
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.binary.plt_bounds import LONGEST_STUB
from unspool.rule import Place
from unspool.rules.go import is_ordinary
from unspool.rules.landmarks import Landmark, Landmarks
from unspool.rules.roots import new_thread_landmark
from unspool.rules.signal import trampoline_landmark
from unspool.table.form import Table

BLOCK = 1 << 14  # no stretch crosses a multiple of this, so none is slow to read or to find


class Stretch(NamedTuple):
    """It holds the sites whose `Place.lookup` is in its range."""

    start: int
    end: int
    function: int | None  # where that starts, if the file says so
    code: Table | None = None  # if not, this does; a site that has no Row in it is not ordinary


def _landmarks(arch: Arch) -> list[Landmark]:
    return [
        trampoline_landmark(arch),
        new_thread_landmark(arch),
        Landmark(arch.abi.speculation_trap, LONGEST_RETPOLINE),
        Landmark(arch.abi.stubs_in_text, LONGEST_STUB),
    ]


class OrdinaryCode:
    def __init__(
        self, binary: Binary, go: GoTable, plt: Plt, starts: Starts, analysis: Analysis
    ) -> None:
        self._symbols, self._starts, self._analysis = binary.symbols, starts, analysis
        self._go, self._has_go = go, bool(go)
        self._plts = [(each.address, each.address + each.size) for each in plt.sections]
        self._landmarks = Landmarks(binary, _landmarks(binary.arch))

    def around(self, place: Place) -> Stretch | None:
        """None if the place itself is not ordinary."""
        address = place.lookup
        extent = Extent(address, address & -BLOCK, (address & -BLOCK) + BLOCK)
        extent.leave_out_all(self._plts)
        named_alike = self._symbols.bounds_at(address)
        extent.keep_within(named_alike.start, named_alike.stop)
        if not extent:
            return None
        stated = self._starts.stated(address)
        if not (span := stated or next(self._starts.spans_before(address), None)):
            return None
        extent.keep_within(span.start, span.end)
        if span.evidence is Evidence.DESCRIBED and self._starts.stated(extent.end - 1) != span:
            return None  # another FDE starts inside this one
        if self._has_go and not self._keep_to_go_function(extent):
            return None
        self._landmarks.leave_out_of(extent)
        if not extent:
            return None
        if stated:
            return Stretch(extent.start, extent.end, stated.start)
        # Where no start behaves as an entry, which table is believed can vary from place to place.
        found = self._analysis.find(place)
        if not found or not found.reading.has_entry:
            return None
        return Stretch(extent.start, extent.end, None, found.table)

    def _keep_to_go_function(self, extent: Extent) -> bool:
        """False if it is one of the runtime's special ones, or if C runs on into Go."""
        if not (function := self._go.at(extent.address)):
            return not (self._go.at(extent.start) or self._go.at(extent.end - 1))
        # A return address at its very end may be one that the runtime has planted.
        extent.keep_within(function.start, function.end - 1)
        return is_ordinary(function)
