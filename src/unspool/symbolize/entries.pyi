from unspool.symbolize.addresses import RangeMap
from unspool.symbolize.dwarf import At, Tag
from unspool.symbolize.units import Dwarf

class Unit:
    """The one at `offset` in .debug_info, of which `most` bytes are read.

    A split unit takes its addresses from its `skeleton`, which is in the linked file. Damage
    raises LookupError, here and in Entry.
    """

    file: Dwarf
    offset: int
    split_id: int | None  # what a skeleton and its split unit have in common
    def __init__(
        self, file: Dwarf, offset: int, skeleton: Unit | None = None, most: int = ...
    ) -> None: ...
    @property
    def root(self) -> Entry: ...
    def entry(self, offset: int) -> Entry: ...
    def functions(self) -> RangeMap:
        """From an address to the offset of its function's entry."""
    def inlined_in(self, offset: int) -> RangeMap:
        """The same, for the calls that were inlined directly in that entry."""
    def string(self, form: int, number: int) -> str | None:
        """None if it is in a file that is missing."""

class Entry:
    unit: Unit
    offset: int  # in its unit
    @property
    def tag(self) -> int: ...
    @property
    def parent(self) -> Entry | None:
        """None for one that lies directly in its unit."""
    def children(self, *tags: Tag) -> list[Entry]:
        """With those that lie in its blocks."""
    def number_of(self, name: At) -> int | None: ...
    def string(self, *names: At) -> str | None:
        """Of the first of these attributes that it has."""
    def referred_to(self, *names: At) -> Entry | None: ...
    def add_code(self, code: RangeMap, number: int) -> int:
        """Adds its ranges of addresses under that number."""
