from collections.abc import Sequence

class ByteForms:
    def __init__(self, forms: Sequence[Sequence[bytes]], /) -> None:
        """A form is a regular expression for each of up to four bytes."""
    def found_in(self, code: bytes, alignment: int) -> bool:
        """Whether one starts at a multiple of that power of two. Zeros follow the code."""
