"""Which Rules to try at a place, and in what order."""

from collections.abc import Iterator

from unspool.binary.image import Binary
from unspool.code.plt import Plt
from unspool.rules.cfi import Cfi
from unspool.rules.exidx import Exidx
from unspool.rules.model import Place, Rule, at_entry


def candidates(binary: Binary, place: Place) -> Iterator[Rule]:
    """Lazy: a method costs nothing until the walk has refused the Rules before it."""
    if rule := binary.derived(Cfi).rule(place.lookup):
        yield rule
    if not place.interrupted and (rule := binary.derived(Exidx).rule(place.lookup)):
        yield rule
    if place.interrupted and binary.derived(Plt).entry_at(place.address):
        yield at_entry(binary.arch)
