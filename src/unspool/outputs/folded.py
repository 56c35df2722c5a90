"""Folded stacks: a line for each call path, as flamegraph.pl and its kin read them."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from unspool.profile.totals import Totals


def _escaped(name: str) -> str:
    return name.replace(";", ":")


def folded_lines(totals: Totals) -> Iterator[str]:
    label = [_escaped(function.label) for function in totals.functions].__getitem__
    lines = [
        (";".join([*map(_escaped, path.roots), *map(label, path.functions)]), weight)
        for path, weight in totals.paths.items()
    ]
    lines.sort(key=itemgetter(0))
    for line, same in groupby(lines, key=itemgetter(0)):  # functions of two files can share a name
        yield f"{line} {sum(map(itemgetter(1), same))}\n"
