from unspool.frames import End

class StackTree:
    def steps(self, stack: int) -> tuple[list[int], End]:
        """The steps of a stack, innermost first, and why there are no more."""
    def ending(self, stack: int) -> tuple[End, int | None]:
        """The stack's End and its outermost step."""
