"""From two recordings to their comparison, and to what is written of it."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from unspool.errors import UnspoolError
from unspool.outputs.difference import difference_graph, difference_table
from unspool.profile.comparison import Comparison
from unspool.profile.model import CALLS, FOLDED, short_names
from unspool.profile.runs import Samples
from unspool.sources.recording import Recording

log = logging.getLogger(__name__)

SUFFIXES = {".txt": "top", ".svg": "svg"}


class Compared(NamedTuple):
    """One of the two recordings, once it has been read."""

    samples: Samples
    events: list[str]  # that can be compared, in the recording's order


def read_to_compare(recording: Recording, by_period: bool) -> Compared:
    recording.ignore_load_addresses()
    samples = Samples(recording.profile, by_period)
    order = {name: n for n, name in enumerate(recording.events)}
    events = sorted(samples.events, key=lambda name: order.get(name, 0))
    if not events:
        raise UnspoolError(recording.name, "it holds no samples", "record for longer")
    if recording.profile.exact:
        events = [event for event in events if event != CALLS] or events
    return Compared(samples, events)


def _stem(event: str) -> str:
    return min([event.partition(":")[0], *short_names(event)], key=len)


def comparison_of(before: Compared, after: Compared) -> Comparison:
    """Of the first event that both have, with its modifiers or without, or else of each's first."""
    pairs = [(a, b) for a in before.events for b in after.events]
    alike = [(a, b) for a, b in pairs if _stem(a) == _stem(b)]
    stem = next((_stem(a) for a, _ in alike), None)
    equal = [(a, b) for a, b in alike if a == b and _stem(a) == stem]
    earlier, later = (equal or alike or pairs)[0]
    if not alike and FOLDED not in (earlier, later):
        log.warning("the profiles have no event in common; comparing %s with %s", earlier, later)
    elif len(pairs) > 1:
        log.warning("comparing %s only; --event selects another", later)
    return Comparison(before.samples.run(earlier), after.samples.run(later))


def difference_text(comparison: Comparison, kind: str | None, top: int) -> Iterator[str]:
    return difference_graph(comparison) if kind == "svg" else difference_table(comparison, top)
