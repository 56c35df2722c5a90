"""A flame graph in one SVG file. It reads as a picture, and zooms and searches in a browser."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from html import escape
from string import Template
from typing import NamedTuple

from unspool.frames import printable
from unspool.outputs.scripts import asset, script
from unspool.profile.totals import Function, Totals
from unspool.profile.tree import WIDTH, Rooted

_ROW, _TOP, _BOTTOM = 17, 56, 30  # pixels
_NOMINAL_WIDTH = 1200  # for the labels that a viewer without scripts shows
_CHARACTER = 7.3
_NARROWEST = 1e-4  # of the whole: narrower boxes are left out


class Box(NamedTuple):
    node: bytes
    left: int
    weight: int


def laid_out(
    rooted: Rooted, children: Callable[[bytes], Iterable[bytes]], weight: Callable[[bytes], int]
) -> Iterator[Box]:
    """The root first."""
    root = Box(b"", 0, weight(b""))
    pending = [root]
    while pending:
        yield (box := pending.pop())
        left = box.left
        for node in sorted(children(box.node), key=rooted.function):
            child = Box(node, left, weight(node))
            if child.weight >= root.weight * _NARROWEST:
                pending.append(child)
            left += child.weight


def _colour(function: Function) -> str:
    shade = zlib.crc32(function.label.encode())
    if function.in_kernel:
        return f"#{110 + shade % 40:02x}{170 + (shade >> 8) % 40:02x}ea"
    return f"#f5{120 + shade % 100:02x}{50 + (shade >> 8) % 50:02x}"


def _fitted(label: str, share: float) -> str:
    room = int((share * _NOMINAL_WIDTH - 6) / _CHARACTER)
    if room < 3:
        return ""
    return label if len(label) <= room else label[: room - 1] + "…"


def flame_graph(totals: Totals, source: str) -> Iterator[str]:
    rooted = Rooted(totals.functions)
    tree = rooted.tree(totals)
    whole = tree.total(b"")

    def look(box: Box) -> tuple[str, str]:
        colour = _colour(rooted.function(box.node)) if rooted.is_function(box.node) else "#c8c8c8"
        return f"{box.weight:,} {totals.unit}, {box.weight / (whole or 1):.2%}", colour

    title = f"{source}: {whole:,} {totals.unit} of {totals.event}"
    yield drawn(title, rooted, list(laid_out(rooted, tree.children, tree.total)), look)


def drawn(
    title: str,
    rooted: Rooted,
    boxes: list[Box],
    look: Callable[[Box], tuple[str, str]],
    legend: str = "",
) -> str:
    """`look` gives a box's figures, for its tip, and its colour."""
    whole, deepest = boxes[0].weight or 1, max(len(box.node) for box in boxes) // WIDTH
    shapes = []
    for box in boxes:
        (node, left, weight), (figures, colour) = box, look(box)
        function = rooted.function(node)
        share, y = weight / whole, _TOP + (deepest - len(node) // WIDTH) * _ROW
        where = f" in {function.module}" if function.module else ""
        tip = f"{function.label}{where} ({figures})"
        shapes.append(
            f'<svg x="{left / whole:.4%}" y="{y}" width="{share:.4%}" height="{_ROW - 1}" '
            f'data-left="{left}" data-weight="{weight}" data-name="{escape(function.label)}">'
            f"<title>{escape(tip)}</title>"
            f'<rect width="100%" height="100%" fill="{colour}"/>'
            f'<text x="3" y="12">{escape(_fitted(function.label, share))}</text></svg>'
        )
    height = _TOP + (deepest + 1) * _ROW + _BOTTOM
    return Template(asset("flame.svg")).substitute(
        title=escape(printable(title)),
        legend=legend,
        height=height,
        status_y=height - 10,
        boxes="\n".join(shapes),
        style=asset("flame.css"),
        script=script("names.js", "flame.js"),
    )
