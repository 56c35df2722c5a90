"""A flame graph in one SVG file. It reads as a picture, and zooms and searches in a browser."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from string import Template

from unspool.frames import printable
from unspool.outputs.flame_layout import Box, laid_out
from unspool.outputs.scripts import asset, script
from unspool.outputs.searching import Searched, search_index
from unspool.profile.totals import Function, Totals
from unspool.profile.tree import WIDTH, Rooted

_ROW, _LINE, _BOTTOM = 17, 18, 26  # pixels
_CONTROLS = 62  # the height of the search box, the key and the strip of matches
_NOMINAL_WIDTH = 1200  # for the labels that a viewer without scripts shows
_CHARACTER = 7.3
_NO_FUNCTION, _MATCH = "#c8c8c8", "#e070f0"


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
        colour = (
            _colour(rooted.function(box.node)) if rooted.is_function(box.node) else _NO_FUNCTION
        )
        return f"{box.weight:,} {totals.unit}, {box.weight / (whole or 1):.2%}", colour

    title = f"{source}: {whole:,} {totals.unit} of {totals.event}"
    key = {"user code": "#f5aa4b", "kernel": "#82beea", "command, or cut stack": _NO_FUNCTION}
    boxes = list(laid_out(rooted, tree.children, tree.total))
    yield drawn([title], rooted, boxes, look, key, [Searched(tree)])


def _key(colours: Mapping[str, str]) -> Iterator[str]:
    x = 10
    for meaning, colour in colours.items():
        yield f'<rect x="{x}" width="12" height="12" fill="{colour}"/>'
        yield f'<text x="{x + 16}" y="10">{meaning}</text>'
        x += round(len(meaning) * _CHARACTER) + 32


def drawn(
    headings: Sequence[str],
    rooted: Rooted,
    boxes: list[Box],
    look: Callable[[Box], tuple[str, str]],
    key: Mapping[str, str],
    runs: Sequence[Searched],
) -> str:
    """`look` gives a box's figures, for its tip, and its colour. `key` has colours by meaning."""
    whole, deepest = boxes[0].weight or 1, max(len(box.node) for box in boxes) // WIDTH
    title, *notes = (escape(printable(heading)) for heading in headings)
    controls_y = 10 + _LINE * len(headings)
    top = controls_y + _CONTROLS + _ROW  # the spare row is for marks above the highest boxes
    shapes = []
    for box in boxes:
        node, left, weight = box.node, box.left, box.weight
        figures, colour = look(box)
        function = rooted.function(node)
        share, y = weight / whole, top + (deepest - len(node) // WIDTH) * _ROW
        where = f" in {function.module}" if function.module else ""
        tip = f"{function.label}{where} ({figures})"
        shapes.append(
            f'<svg x="{left / whole:.4%}" y="{y}" width="{share:.4%}" height="{_ROW - 1}" '
            f'data-left="{left}" data-weight="{weight}" data-name="{escape(function.label)}">'
            f"<title>{escape(tip)}</title>"
            f'<rect width="100%" height="100%" fill="{colour}"/>'
            f'<text x="3" y="12">{escape(_fitted(function.label, share))}</text></svg>'
        )
    height = top + (deepest + 1) * _ROW + _BOTTOM
    return Template(asset("flame.svg")).substitute(
        title=title,
        notes="".join(
            f'<text x="10" y="{22 + _LINE * n}">{note}</text>' for n, note in enumerate(notes, 1)
        ),
        key="".join(_key({**key, "match": _MATCH})),
        height=height,
        header_height=controls_y + _CONTROLS,
        controls_y=controls_y,
        footer_y=height - _BOTTOM,
        footer_height=_BOTTOM,
        boxes="\n".join(shapes),
        index=search_index(rooted, boxes, runs),
        style=asset("flame.css"),
        script=script("names.js", "quantities.js", "flame_search.js", "flame.js"),
    )
