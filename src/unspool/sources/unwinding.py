"""What the user chooses about unwinding, whatever the source."""

from dataclasses import dataclass
from pathlib import Path

from unspool.modules.locate import Locator
from unspool.rules.candidates import DEFAULT_METHODS, Methods


@dataclass(frozen=True)
class Unwinding:
    """Where the binaries are, and what to take from them."""

    locator: Locator
    kallsyms: Path | None = None
    lines: bool = True
    methods: Methods = DEFAULT_METHODS
    tail_calls: bool = True
