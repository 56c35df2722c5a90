"""The addresses that a function's code makes, by following constants through its registers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.analysis.analysis import Analysis
from unspool.analysis.listing import Line
from unspool.arch.instruction import direct


class Address(NamedTuple):
    address: int


def addresses_made(analysis: Analysis, lines: Sequence[Line]) -> Iterator[Address]:
    """So far only those that one instruction makes."""
    for line in lines:
        if not line.is_data and (each := analysis.decoder.at(line.address | line.mode)):
            yield from (Address(at) for _, value in each.writes if (at := direct(value)))
