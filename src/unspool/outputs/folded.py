"""Folded stacks: a line for each call path, as flamegraph.pl and its kin read them."""

from collections import Counter
from collections.abc import Iterator

from unspool.profile.totals import Totals


def _escaped(name: str) -> str:
    return name.replace(";", ":")


def folded_lines(totals: Totals) -> Iterator[str]:
    labels = [_escaped(function.label) for function in totals.functions]
    lines = Counter[str]()
    for path, weight in totals.paths.items():
        names = [*map(_escaped, path.roots), *map(labels.__getitem__, path.functions)]
        lines[";".join(names)] += weight
    return (f"{line} {weight}\n" for line, weight in sorted(lines.items()))
