"""Folded stacks: a line for each call path, as flamegraph.pl and its kin read them."""

from collections.abc import Iterator
from itertools import zip_longest

from unspool.frames import End
from unspool.memo import Memo
from unspool.profile.stacks import Pieces
from unspool.profile.totals import Totals, roots_of


def _word(name: str) -> bytes:
    """With the separator before it, which a line's first word then sheds."""
    return b";" + name.replace(";", ":").encode(errors="backslashreplace")


def folded_lines(totals: Totals) -> Iterator[bytes]:
    names = [_word(function.label) for function in totals.functions]
    roots = Memo[tuple[End, str], bytes](lambda start: b"".join(map(_word, roots_of(*start))))
    # The lines can be hundreds of megabytes, so they are sorted and merged by a short form.
    ranks = {word: rank.to_bytes(4) for rank, word in enumerate(sorted(set(names)))}
    words = Pieces(names)
    short = Pieces(ranks[name] for name in names)  # functions of two files can share a name
    paths, weights = list(totals.paths), list(totals.paths.values())
    starts = [roots[end, comm] for comm, end, _ in paths]
    stacks = [path.packed for path in paths]
    keys = list(map(b"\0".join, zip(starts, map(short.joined, stacks), strict=True)))
    order, weight = sorted(range(len(keys)), key=keys.__getitem__), 0
    for n, following in zip_longest(order, order[1:]):
        weight += weights[n]
        if following is None or keys[following] != keys[n]:
            start, stack = starts[n], words.joined(stacks[n])
            yield from (start[1:], stack if start else stack[1:], b" %d\n" % weight)
            weight = 0
