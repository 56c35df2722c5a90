from collections.abc import Iterable, Mapping
from typing import NamedTuple

from unspool.analysis.caller import RuleSets
from unspool.rule import Rule
from unspool.table.form import Exit, Row, Table

class Run(NamedTuple):
    """Instructions of one function that follow each other, with no padding or data between."""

    pointer: int  # to the first
    end: int
    function: int

class Draft:
    start: int
    end: int
    has_rows: bool
    def __init__(self, sets: RuleSets, start: int, end: int) -> None: ...
    def extend(self, end: int) -> None: ...
    def next_gap(self, address: int) -> int | None:
        """The first byte from `address` on that is in no known instruction or literal."""
    def row(self, pointer: int) -> Row | None: ...
    def function_at(self, pointer: int) -> int | None: ...
    def replace(self, pointer: int, rules: tuple[Rule, ...]) -> None:
        """The Rules of an instruction, if one is known there."""
    def replace_call(self, resume: int, rules: tuple[Rule, ...]) -> bool:
        """Those that hold during a call. False if none returns there."""
    def runs(self, code_mask: int) -> list[Run]: ...
    def table(
        self,
        exits: Iterable[Exit],
        has_entry: bool,
        seeds: Mapping[int, bool],
        new_thread: Mapping[int, Rule],
        switching: set[int],
    ) -> Table:
        """`switching` has the instructions and return addresses whose Rows are to say so."""
