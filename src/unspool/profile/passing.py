"""What the filters did to one recording or to several, and what the user is told of it."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from unspool.errors import UnspoolError

log = logging.getLogger(__name__)


@dataclass
class Matches:
    # By each value that was tried, such as `--focus main`: None if it matched, or else advice.
    advice: dict[str, str | None] = field(default_factory=dict)
    has_read: bool = False
    has_kept: bool = False
    has_hidden: bool = False  # any frame
    has_shown: bool = False

    def add(self, other: "Matches") -> None:
        """A value has matched if it has in any recording."""
        for value, advice in other.advice.items():
            self.advice[value] = advice and self.advice.get(value, advice)
        self.has_read |= other.has_read
        self.has_kept |= other.has_kept
        self.has_hidden |= other.has_hidden
        self.has_shown |= other.has_shown

    def tell(self, source: str, strict: bool = True) -> None:
        """Warns of each miss. If `strict`, it is an error that no sample has passed."""
        if not self.has_read:
            return
        misses = [
            (f"{value} matches nothing", to_do) for value, to_do in self.advice.items() if to_do
        ]
        if not self.has_kept:
            misses = misses or [("no sample passes all the filters", "leave one out")]
            if strict:
                raise UnspoolError(source, *misses[0])
        elif self.has_hidden and not self.has_shown:
            misses.append(("the filters hide every frame", "leave one out"))
        for cause, advice in misses:
            log.warning("%s: %s; %s", source, cause, advice)


@dataclass
class Shares:
    """By unit, such as `samples` or `ns of off-cpu`."""

    read: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)
    timeless: int = 0  # samples that `--time` could not place

    def add(self, other: "Shares") -> None:
        self.read.update(other.read)
        self.kept.update(other.kept)
        self.timeless += other.timeless

    def remarks(self) -> Iterator[str]:
        for unit, read in self.read.items():
            if 0 < (kept := self.kept[unit]) < read:
                yield f"the filters kept {kept:,} of {read:,} {unit} ({kept / read:.1%})"
        if self.kept.total() and (count := self.timeless):
            yield f"--time left out {count:,} sample{'s' * (count > 1)} with no time"
