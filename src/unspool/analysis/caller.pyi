from collections.abc import Iterable

from unspool.analysis.state import State, Value
from unspool.arch import Arch
from unspool.rule import Rule

class Caller:
    @property
    def sp(self) -> Value: ...
    @property
    def return_address(self) -> Value: ...
    def __init__(self, state: State, return_address: Value) -> None:
        """The one that goes on at that address, with the registers of that state."""
    def agrees(self, other: Caller | None) -> bool:
        """On the stack pointer and the return address."""
    def is_possible(self) -> bool:
        """Whether its frame can have existed at the start, unlike one that longjmp makes."""
    def returning_to(self, return_address: Value) -> Caller: ...

def caller_by(rule: Rule, state: State) -> Caller: ...
def caller_at_entry(state: State) -> Caller:
    """As a function would find it, if it were entered in this state."""

class RuleSets:
    def __init__(self, arch: Arch) -> None: ...

class RuleFinder:
    def __init__(self, sets: RuleSets, caller: Caller, pointers: Iterable[int] = ()) -> None: ...
    def rules(self, state: State) -> tuple[Rule, ...]:
        """Equivalent Rules that need different registers. None at all if the Caller is lost."""
