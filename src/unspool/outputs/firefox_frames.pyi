from unspool.frames import Frame

class FrameRows:
    """`library_of` and `file_of` go by a function's number. `user` and `kernel` are categories."""

    rows: dict[tuple[int, int, int | None, int, int | None], int]
    """The number of each function, category, line, inline depth and symbol."""
    symbols: dict[tuple[int, int, int], int]
    """The number of each library, address and function."""

    def __init__(
        self, library_of: dict[int, int], file_of: dict[int, str], *, user: int, kernel: int
    ) -> None: ...
    def of_root(self, function: int, category: int) -> int: ...
    def of_steps(self, steps: list[tuple[Frame, ...]], functions: list[int]) -> list[bytes]:
        """Each step's rows, packed and outermost first. `functions` has each frame's."""
