"""A flame graph in one SVG file. It reads as a picture, and zooms and searches in a browser."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from string import Template

from unspool.frames import printable
from unspool.outputs.scripts import asset, script
from unspool.profile.totals import Function, Totals

_ROW, _TOP, _BOTTOM = 17, 56, 30  # pixels
_NOMINAL_WIDTH = 1200  # for the labels that a viewer without scripts shows
_CHARACTER = 7.3
_NARROWEST = 1e-4  # of the whole: narrower boxes are left out


@dataclass(slots=True)
class _Node:
    weight: int = 0
    children: dict[Function, "_Node"] = field(default_factory=dict)


def _tree(totals: Totals) -> _Node:
    root = _Node()
    for path, weight in totals.paths.items():
        node = root
        node.weight += weight
        roots = [Function(name, "") for name in path.roots]
        for function in (*roots, *map(totals.functions.__getitem__, path.functions)):
            node = node.children.get(function) or node.children.setdefault(function, _Node())
            node.weight += weight
    return root


def _boxes(root: _Node) -> Iterator[tuple[Function, int, int, int]]:
    """The function, depth, left edge and weight of each box."""
    pending = [(Function("all", ""), root, 0, 0)]
    while pending:
        function, node, depth, left = pending.pop()
        yield function, depth, left, node.weight
        for callee in sorted(node.children):
            child = node.children[callee]
            if child.weight >= root.weight * _NARROWEST:
                pending.append((callee, child, depth + 1, left))
            left += child.weight


def _colour(function: Function) -> str:
    shade = zlib.crc32(function.label.encode())
    if not function.module:
        return "#c8c8c8"
    if function.in_kernel:
        return f"#{110 + shade % 40:02x}{170 + (shade >> 8) % 40:02x}ea"
    return f"#f5{120 + shade % 100:02x}{50 + (shade >> 8) % 50:02x}"


def _fitted(label: str, share: float) -> str:
    room = int((share * _NOMINAL_WIDTH - 6) / _CHARACTER)
    if room < 3:
        return ""
    return label if len(label) <= room else label[: room - 1] + "…"


def flame_graph(totals: Totals, source: str) -> Iterator[str]:
    root = _tree(totals)
    boxes, whole = list(_boxes(root)), root.weight or 1
    deepest = max(depth for _, depth, _, _ in boxes)
    shapes = []
    for function, depth, left, weight in boxes:
        share, y = weight / whole, _TOP + (deepest - depth) * _ROW
        where = f" in {function.module}" if function.module else ""
        tip = f"{function.label}{where} ({weight:,} {totals.unit}, {share:.2%})"
        shapes.append(
            f'<svg x="{left / whole:.4%}" y="{y}" width="{share:.4%}" height="{_ROW - 1}" '
            f'data-left="{left}" data-weight="{weight}" data-name="{escape(function.label)}">'
            f"<title>{escape(tip)}</title>"
            f'<rect width="100%" height="100%" fill="{_colour(function)}"/>'
            f'<text x="3" y="12">{escape(_fitted(function.label, share))}</text></svg>'
        )
    height = _TOP + (deepest + 1) * _ROW + _BOTTOM
    yield Template(asset("flame.svg")).substitute(
        title=escape(f"{printable(source)}: {root.weight:,} {totals.unit} of {totals.event}"),
        height=height,
        status_y=height - 10,
        boxes="\n".join(shapes),
        style=asset("flame.css"),
        script=script("names.js", "flame.js"),
    )
