from collections.abc import Container

class Fields:
    def __init__(self, data: bytes, big: bool, address_size: int, offset_size: int) -> None: ...
    def read(self, form: int) -> int:
        """The next value; of a string, where it starts. Raises IndexError."""

class Entries:
    """Numbered in order from 0, the root, as far as they can be read. Others raise IndexError."""

    def __init__(
        self,
        data: bytes,  # the unit, with its header
        first: int,  # the offset of the root
        abbreviations: bytes,
        table: int,  # the offset of the unit's own among them
        big: bool,
        address_size: int,
        offset_size: int,
        version: int,
    ) -> None: ...
    def at(self, offset: int) -> int: ...
    def tag(self, number: int) -> int: ...
    def parent(self, number: int) -> int:
        """The root is its own."""
    def children(self, number: int, tags: Container[int]) -> list[int]: ...
    def having(self, tag: int, names: Container[int]) -> list[int]:
        """The entries with this tag and any of these attributes."""
    def attributes(self, number: int) -> dict[int, tuple[int, int]]:
        """The form and value of each, by its name."""
