"""From two recordings to their comparison, and to what is written of it."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from unspool.errors import UnspoolError
from unspool.outputs.difference import difference_graph, difference_table
from unspool.profile.amounts import stem
from unspool.profile.comparison import Comparison
from unspool.profile.model import CALLS, FOLDED
from unspool.profile.runs import Samples
from unspool.reports.difference_rows import difference_json
from unspool.reports.request import TOP
from unspool.sources.recording import Recording

log = logging.getLogger(__name__)

SUFFIXES = {".txt": "top", ".svg": "svg", ".html": "html", ".htm": "html", ".json": "json"}
FORMATS = list(dict.fromkeys(SUFFIXES.values()))


class Compared(NamedTuple):
    """One of the two recordings, once it has been read."""

    samples: Samples
    events: list[str]  # that can be compared, in the recording's order
    lost: float  # the share of its samples that never reached the recording


def read_to_compare(recording: Recording, by_period: bool) -> Compared:
    recording.ignore_load_addresses()
    samples = Samples(recording.profile, by_period)
    order = {name: n for n, name in enumerate(recording.events)}
    events = sorted(samples.events, key=lambda name: order.get(name, 0))
    if not events:
        raise UnspoolError(recording.name, "it holds no samples", "record for longer")
    if recording.profile.exact:
        events = [event for event in events if event != CALLS] or events
    return Compared(samples, events, recording.lost_share)


def comparison_of(before: Compared, after: Compared, absolute: bool = False) -> Comparison:
    """Of the first event that both have, with its modifiers or without, or else of each's first.

    For an `absolute` one, both should have been read by period.
    """
    pairs = [(a, b) for a in before.events for b in after.events]
    alike = [(a, b) for a, b in pairs if stem(a) == stem(b)]
    first = next((stem(a) for a, _ in alike), None)
    equal = [(a, b) for a, b in alike if a == b and stem(a) == first]
    earlier, later = (equal or alike or pairs)[0]
    runs = before.samples.run(earlier, before.lost), after.samples.run(later, after.lost)
    comparison = Comparison(*runs, absolute)
    if not alike and FOLDED not in (earlier, later):
        log.warning("the profiles have no event in common; comparing %s with %s", earlier, later)
    elif len(pairs) > 1:
        log.warning("comparing %s only; --event selects another", later)
    return comparison


def difference_text(
    comparison: Comparison, kind: str | None, top: int | None, fail_over: float | None = None
) -> Iterator[str]:
    """With no `top`, the table has the usual number of functions and JSON has all."""
    if kind == "json":
        return difference_json(comparison, top or 0, fail_over)
    if kind == "html":
        from unspool.outputs.difference_page import difference_page

        return difference_page(comparison)
    if kind == "svg":
        return difference_graph(comparison)
    return difference_table(comparison, TOP if top is None else top)
