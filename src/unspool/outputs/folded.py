"""Folded stacks: a line for each call path, as flamegraph.pl and its kin read them."""

from collections.abc import Iterator

from unspool.frames import End
from unspool.memo import Memo
from unspool.profile.stacks import spelled
from unspool.profile.totals import Totals, roots_of


def _word(name: str) -> bytes:
    return b";" + name.replace(";", ":").encode(errors="backslashreplace")


def folded_lines(totals: Totals) -> Iterator[bytes]:
    words = [_word(function.label) for function in totals.functions]
    roots = Memo[tuple[End, str], bytes](lambda start: b"".join(map(_word, roots_of(*start))))
    # The lines can be hundreds of megabytes, so they are sorted and merged by a short form.
    ranks = {word: rank.to_bytes(4) for rank, word in enumerate(sorted(set(words)))}
    short = [ranks[word] for word in words]  # functions of two files can share a name
    lines: dict[bytes, tuple[bytes, bytes, int]] = {}
    for (comm, end, packed), weight in totals.paths.items():
        key = b"%b\0%b" % (start := roots[end, comm], spelled(packed, short))
        lines[key] = start, packed, weight + lines[key][2] if key in lines else weight
    for start, packed, weight in map(lines.__getitem__, sorted(lines)):
        stack = spelled(packed, words)
        yield from (start[1:], stack if start else stack[1:], b" %d\n" % weight)
