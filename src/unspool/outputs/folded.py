"""Folded stacks: a line for each call path, as flamegraph.pl and its kin read them."""

from collections import Counter
from collections.abc import Iterator

from unspool.profile.model import Memo
from unspool.profile.totals import Function, Totals


def folded_lines(totals: Totals) -> Iterator[str]:
    label = Memo[Function, str](lambda function: function.label.replace(";", ":"))
    lines = Counter[str]()
    for path, weight in totals.rooted():
        lines[";".join(map(label.__getitem__, path))] += weight
    return (f"{line} {weight}\n" for line, weight in sorted(lines.items()))
