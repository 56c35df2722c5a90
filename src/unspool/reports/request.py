"""What the user wants written, and of which events."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from unspool.errors import UnspoolError
from unspool.profile.model import short_names
from unspool.sources.recording import Recording

log = logging.getLogger(__name__)

TOP = 30  # functions in a table, by default


@dataclass(frozen=True)
class Request:
    output: Path | None
    kind: str | None
    event: str | None
    by_period: bool
    top: int
    verbose: bool = False
    tree: float | None = None  # in place of the table, with branches of at least this share
    callers: str | None = None  # in place of the table, those of this function
    lines: bool = False  # in place of the table, the dearest lines
    as_json: bool = False  # whichever of those it is
    with_code: bool = True  # a page holds its functions' instructions
    with_source: bool = False  # and their source text
    source_dirs: Sequence[Path] = ()
    cores: int = 1  # with more, it may fork, which only a command allows


def named_format(
    output: Path, kind: str | None, known: Collection[str], suffixes: Iterable[str]
) -> str:
    """For the library. `kind` is the format that was given, or else implied by the name."""
    if not kind and str(output) != "-":
        raise ValueError(f"{output}: end the name in {', '.join(suffixes)}, or give the format")
    if kind and kind not in known:
        raise ValueError(f"{kind!r} is no format; give one of {', '.join(known)}")
    return kind or "top"


def _chosen_events(names: list[str], name: str, source: str) -> list[str]:
    """An event's name may be given without its modifiers."""
    found = [event for event in names if name == event]
    found = found or [event for event in names if name in short_names(event)]
    if not found:
        advice = f"give --event one of {', '.join(names)}"
        raise UnspoolError(source, f"it has no samples of {name}", advice)
    return found


def wanted_events(names: list[str], recording: Recording, request: Request) -> list[str]:
    order = {name: n for n, name in enumerate(recording.events)}
    names = sorted(names, key=lambda name: order.get(name, 0))
    return _chosen_events(names, request.event, recording.name) if request.event else names


def first_event(names: list[str], recording: Recording, request: Request) -> str:
    """For a format that holds one."""
    first, *others = wanted_events(names, recording, request)
    if others and not recording.profile.exact:
        log.warning("showing %s only; --event selects another of %s", first, ", ".join(others))
    return first


def checked_top(top: int) -> int:
    if top < 0:
        raise ValueError(f"top is a number of functions, or 0 for all, not {top}")
    return top
