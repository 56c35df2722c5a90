from collections.abc import Callable
from typing import NamedTuple

from unspool.analysis.caller import Caller
from unspool.analysis.draft import Draft
from unspool.analysis.explore import Exploration
from unspool.frames import Method
from unspool.rule import Rule
from unspool.table.form import Table

class Disagreement(NamedTuple):
    address: int
    at_call: bool
    about: str  # "cfa", "return-address" or "saved-register"
    table: Rule
    code: Rule
    registers: int  # a bit for the slot of each saved register that it is about

class Tally:
    """Of one function."""

    instructions: int
    unsolved: int  # instructions for which neither the tables nor the code give a Rule
    methods: set[Method]  # of the tables that cover it
    disagreements: dict[int, Disagreement]  # by address

class Comparison:
    def __init__(
        self, everywhere: Callable[[int], Table | None], at_calls: Callable[[int], Table | None]
    ) -> None:
        """Each finds the table around an address. The second is asked where the first has none."""
    def add(
        self,
        tallies: dict[int, Tally],
        draft: Draft,
        found: Exploration,
        caller: Caller,
        sure: bool,
        lowest: int,
        keeps_registers: bool,
    ) -> None:
        """Counts the instructions from `lowest` on, under the start of their function.

        Saved registers are compared only if the code `keeps_registers` as the ABI says.
        """
