"""Folded stacks: a line for each call path, as flamegraph.pl and its kin read them."""

from collections.abc import Iterator

from unspool.frames import End
from unspool.memo import Memo
from unspool.profile.stacks import spelled
from unspool.profile.totals import Path, Totals, roots_of


def _word(name: str) -> bytes:
    return b";" + name.replace(";", ":").encode(errors="backslashreplace")


def folded_lines(totals: Totals) -> Iterator[bytes]:
    words = [_word(function.label) for function in totals.functions]
    roots = Memo[tuple[End, str], bytes](lambda start: b"".join(map(_word, roots_of(*start))))
    # The lines can be hundreds of megabytes, so they are sorted and merged by a short form.
    ranks = {word: rank.to_bytes(4) for rank, word in enumerate(sorted(set(words)))}
    short = [ranks[word] for word in words]  # functions of two files can share a name
    paths: dict[bytes, Path] = {}
    weights: dict[bytes, int] = {}
    for path, weight in totals.paths.items():
        key = b"%b\0%b" % (roots[path.end, path.comm], spelled(path.packed, short))
        paths[key], weights[key] = path, weights.get(key, 0) + weight
    for key in sorted(paths):
        path = paths[key]
        stack = roots[path.end, path.comm] + spelled(path.packed, words)
        yield stack.removeprefix(b";")
        yield b" %d\n" % weights[key]
