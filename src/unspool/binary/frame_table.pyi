from enum import IntEnum
from typing import NamedTuple

class How(IntEnum):
    SAME = 0
    UNDEFINED = 1
    AT_OFFSET = 2
    IS_OFFSET = 3
    IN_REGISTER = 4
    AT_EXPRESSION = 5
    IS_EXPRESSION = 6

class StatedRegister(NamedTuple):
    column: int
    how: How
    value: int | bytes  # an offset, a column or an expression

class StatedRow(NamedTuple):
    """A row in DWARF's own terms."""

    base: int | bytes  # the CFA's column or expression
    offset: int
    return_column: int
    signal: bool
    registers: tuple[StatedRegister, ...]  # those that have a rule

class CommonPart(NamedTuple):
    """What a CIE says to each of its FDEs, in any section."""

    code_align: int
    data_align: int
    return_column: int
    signal: bool
    program: bytes

class FdeSource(NamedTuple):
    common: CommonPart
    program: bytes
    can_be_moved: bool  # the program is undamaged, and states no address in its section's way
    highest_column: int  # that it has a rule for, of those below 128

class Fde:
    starts: list[int]
    rows: list[int]  # the number of the row that holds from each of `starts` on
    describes_epilogues: bool

class FrameTable:
    def __init__(
        self, data: bytes, address: int, word: int, big: bool, eh: bool, mask: int
    ) -> None: ...
    def addresses(self) -> range:
        """Of the table itself, up to and with the empty entry that ends it."""
    def spans(self) -> list[tuple[int, int]]:
        """The start and end of the code of each FDE, in order."""
    def span(self, address: int) -> tuple[int, int] | None: ...
    def gap(self, address: int) -> tuple[int, int]:
        """For an address that no FDE describes, the start and end of such code around it."""
    def landing_pads(self, address: int) -> tuple[int, int] | None:
        """The start of the FDE around an address, and where its language's data (LSDA) lies."""
    def fde(self, address: int) -> Fde | None:
        """Runs the whole FDE around an address. Equal rows have one number in the whole section."""
    def source(self, address: int) -> FdeSource | None:
        """The programs of the FDE around an address, as they are written."""
    def stated(self, row: int) -> StatedRow | None:
        """None for what lies past damage, or has no CFA."""
