"""Amounts in the units that a reader would choose, such as 1.25 s or 340 MB."""

from typing import NamedTuple


class Multiple(NamedTuple):
    size: int
    symbol: str


_MULTIPLES = {  # the largest first
    "ns": [Multiple(10**9, "s"), Multiple(10**6, "ms"), Multiple(10**3, "µs"), Multiple(1, "ns")],
    "bytes": [
        Multiple(10**9, "GB"),
        Multiple(10**6, "MB"),
        Multiple(10**3, "kB"),
        Multiple(1, "B"),
    ],
    "events": [Multiple(10**12, "T"), Multiple(10**9, "G"), Multiple(10**6, "M")],
}


def multiples_of(unit: str) -> list[Multiple]:
    """Samples and exact counts have none, and are given in full."""
    return _MULTIPLES.get(unit, [])


def quantity(value: float, unit: str) -> str:
    """A count comes with no unit. assets/quantities.js words its figures in the same way."""
    for size, symbol in multiples_of(unit):
        if value >= size:
            decimals = 0 if size == 1 else 2 if value < 100 * size else 1
            return f"{value / size:,.{decimals}f} {symbol}"
    return f"{value:,.0f}"


def quantity_with_unit(value: float, unit: str) -> str:
    text = quantity(value, unit)
    return text if unit in ("ns", "bytes") else f"{text} {unit}"
