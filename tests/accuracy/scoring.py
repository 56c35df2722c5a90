"""Scores a row of a suite at every level."""

import tempfile
from pathlib import Path

from benchmarks import referee
from benchmarks.referee.scoring.bench import tallies
from benchmarks.referee.scoring.damaged import DamageTally, damage_tallies
from benchmarks.referee.scoring.product import Product
from tests.support.command import completed

from . import sample


def at_every_level(cases: list[referee.Case]) -> list[referee.Tally]:
    product = Product(completed)
    scored = list(tallies(cases, product.unwinder, "perf", referee.LEVELS))
    assert not product.faults, product.faults[0]
    return scored


def when_damaged(cases: list[referee.Case], damages: list[str], count: int) -> list[DamageTally]:
    product = Product(completed)
    scored = list(damage_tallies(cases, product, ("full", "bare"), damages, count))
    assert not product.faults, product.faults[0]
    return scored


def of_row(suite: str, row: str) -> list[referee.Tally]:
    """The suite is one of the referee's, which is recorded if need be, or the gate's "sample"."""
    if suite != "sample":
        return at_every_level(referee.suite_cases(suite, row))
    with tempfile.TemporaryDirectory() as folder:
        return at_every_level(sample.cases(row, Path(folder)))
