from collections.abc import Iterable

from unspool.memo import Memo
from unspool.rule import Location, Rule

class Changes:
    """Each Memo gives a format's words for a part of a Rule.

    `registers` is asked with a slot and where it is, or None if it is lost; it may have no words.
    `restores` has, by slot, the words for a register that is back in place.
    """

    def __init__(
        self,
        cfas: Memo[Location, bytes],
        return_addresses: Memo[Location | None, bytes],
        registers: Memo[tuple[int, Location | None], bytes],
        restores: Iterable[bytes],
    ) -> None: ...
    def of(self, rules: list[Rule], initial: Rule | None) -> list[bytes]:
        """The words for each Rule. The first is told from `initial`, or else in full."""
