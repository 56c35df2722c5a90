from enum import IntEnum

class How(IntEnum):
    SAME = 0
    UNDEFINED = 1
    AT_OFFSET = 2
    IS_OFFSET = 3
    IN_REGISTER = 4
    AT_EXPRESSION = 5
    IS_EXPRESSION = 6

# The CFA's column or expression, and its offset; the return column; whether this is a signal
# frame; and the column, How and value of each register that has a rule.
_Row = tuple[int | bytes, int, int, bool, tuple[tuple[int, int, int | bytes], ...]]

class FrameTable:
    def __init__(
        self, data: bytes, address: int, word: int, big: bool, eh: bool, mask: int
    ) -> None: ...
    def spans(self) -> list[tuple[int, int]]:
        """The start and end of the code of each FDE, in order."""
    def span(self, address: int) -> tuple[int, int] | None: ...
    def landing_pads(self, address: int) -> tuple[int, int] | None:
        """The start of the FDE around an address, and where its language's data (LSDA) lies."""
    def row(self, address: int) -> tuple[_Row, bool] | None:
        """The row for an address, and whether its FDE describes an epilogue anywhere."""
