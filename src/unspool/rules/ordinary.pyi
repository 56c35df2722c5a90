from unspool.analysis.analysis import Analysis
from unspool.analysis.starts import Starts
from unspool.binary.call_frames import CallFrames
from unspool.binary.go import GoTable
from unspool.binary.image import Binary
from unspool.binary.plt import Plt
from unspool.binary.symbols import Symbol
from unspool.rule import Place
from unspool.table.form import Table

class Stretch:
    """It holds the sites whose `Place.lookup` is in its range."""

    start: int
    end: int
    symbol: Symbol | None
    is_go: bool
    function: int | None  # where that starts, if the file says so
    code: Table | None  # if not, this does; a site that has no Row in it is not ordinary

class OrdinaryCode:
    def __init__(
        self,
        binary: Binary,
        frames: CallFrames,
        go: GoTable,
        plt: Plt,
        starts: Starts,
        analysis: Analysis,
    ) -> None: ...
    def around(self, place: Place, start: int, end: int) -> Stretch | None:
        """As much of that range as one Stretch can cover. None if the place is not ordinary."""
