from collections.abc import Iterable
from typing import NamedTuple

from unspool.analysis.caller import Caller
from unspool.analysis.draft import Draft
from unspool.analysis.explore import Exploration, Visit
from unspool.rule import Rule

class Jump(NamedTuple):
    """One that leaves the Draft, or goes we know not where."""

    target: int | None
    slot: int | None  # the GOT slot that it goes through
    rule: Rule
    frameless: bool

class Stretch:
    """Instructions in a row that have one Rule, by which the return address is in a frame."""

    rule: Rule
    jumps: int  # how many of them jump
    others: int  # and how many call, return or trap

class Notes:
    end: int  # of the last instruction
    system_calls: list[Visit]
    # Those after a clone, and those that have no Rule; each with the state while it runs.
    odd_calls: list[Visit]
    # Where the link register's first value is in memory alone, and not at an offset from the CFA.
    stored_away: list[Visit]
    jumps: list[Jump]
    stretches: list[Stretch]

def record(
    draft: Draft,
    found: Exploration,
    callers: list[Caller],
    pointers: Iterable[int],
    sure: bool,
    function: int,
    outermost: tuple[Rule, ...],
    at_returns: tuple[Rule, ...] | None,
) -> Notes:
    """Each instruction gets the Rules that lead to each of the `callers`, or else `outermost`.

    `pointers` are the frame pointers. `at_returns` overrules what is found at a return.
    """
