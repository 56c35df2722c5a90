"""Arrows from each branch to its target, in a margin beside the instructions."""

from collections import defaultdict
from typing import NamedTuple

MOST_LANES = 6
_LONGEST = 120  # rows: no reader can follow a longer line


class _Arrow(NamedTuple):
    """All the branches to one target share it."""

    first: int
    last: int
    target: int
    origins: set[int]


def _in_lanes(jumps: dict[int, int]) -> list[list[_Arrow]]:
    """Short arrows lie nearest to the code, so that loops nest. One with no room is left out."""
    origins = defaultdict[int, set[int]](set)
    for origin, target in jumps.items():
        if abs(target - origin) <= _LONGEST:
            origins[target].add(origin)
    arrows = [_Arrow(min(to, *rows), max(to, *rows), to, rows) for to, rows in origins.items()]
    lanes, taken = (
        [list[_Arrow]() for _ in range(MOST_LANES)],
        [set[int]() for _ in range(MOST_LANES)],
    )
    for arrow in sorted(arrows, key=lambda arrow: (arrow.last - arrow.first, arrow.target)):
        rows = range(arrow.first, arrow.last + 1)
        for lane, used in zip(lanes, taken, strict=True):
            if used.isdisjoint(rows):
                lane.append(arrow)
                used.update(rows)
                break
    return [lane for lane in lanes if lane]


def lane_of_each(jumps: dict[int, int]) -> dict[int, int]:
    """By the row of a branch that gets a line. Lane 0 is nearest to the code."""
    lanes = enumerate(_in_lanes(jumps))
    return {row: number for number, lane in lanes for arrow in lane for row in arrow.origins}


def margins(count: int, jumps: dict[int, int]) -> list[str]:
    """For `count` rows, given the row that each branch goes to.

    Every branch has a mark for its direction and every target an arrowhead, even where no line
    joins them:

        ╭─>  add  r0, r1
        │    cmp  r0, r2
        ╰─↑  bne  1a4
    """
    if not jumps:
        return [""] * count
    lanes = _in_lanes(jumps)
    width = len(lanes) + 2
    cells = [[" "] * width for _ in range(count)]
    for number, lane in enumerate(lanes):
        column = len(lanes) - 1 - number
        for arrow in lane:
            for row in range(arrow.first, arrow.last + 1):
                cells[row][column] = "│"
            for row in {arrow.target, *arrow.origins}:
                corner = "╭" if row == arrow.first else "╰" if row == arrow.last else "├"
                across = (cell.translate(_CROSSED) for cell in cells[row][column + 1 :])
                cells[row][column:] = corner, *across
    for origin, target in jumps.items():
        cells[origin][-1] = "↓" if target > origin else "↑"
    for target in jumps.values():
        cells[target][-2 if target in jumps else -1] = ">"
    return ["".join(row) for row in cells]


_CROSSED = str.maketrans(" │╭╰├", "─┼┬┴┼")
