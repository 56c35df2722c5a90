"""Folded stacks: a line for each call path, as flamegraph.pl and its kin read them."""

from collections.abc import Iterator

from unspool.frames import End
from unspool.memo import Memo
from unspool.profile.stacks import spelled
from unspool.profile.totals import Path, Totals


def _word(name: str) -> bytes:
    return b";" + name.replace(";", ":").encode(errors="backslashreplace")


def folded_lines(totals: Totals) -> Iterator[bytes]:
    words = [_word(function.label) for function in totals.functions]
    roots = Memo[tuple[str, End], bytes](
        lambda start: b"".join(map(_word, Path(*start, b"").roots))
    )
    lines: dict[bytes, int] = {}
    for path, weight in totals.paths.items():
        line = (roots[path[:2]] + spelled(path.packed, words))[1:]
        lines[line] = lines.get(line, 0) + weight  # functions of two files can share a name
    return (b"%b %d\n" % (line, lines[line]) for line in sorted(lines))
