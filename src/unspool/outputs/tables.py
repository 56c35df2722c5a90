"""Tables for a terminal."""

from collections.abc import Iterator, Sequence

Row = Sequence[str | None]


def share(part: float, whole: float) -> str:
    return f"{part / (whole or 1):7.2%}"


def aligned(rows: Sequence[Row], texts: int = 1) -> Iterator[str]:
    """Figures, then `texts` columns of text. A column of None is left out, and () is a gap."""
    cells = [[cell for cell in row if cell is not None] for row in rows]
    widths = [max(map(len, column)) for column in zip(*filter(None, cells), strict=True)]
    formats = [f"{{:{'><'[n >= len(widths) - texts]}{width}}}" for n, width in enumerate(widths)]
    line = "  ".join([*formats[:-1], "{}"])
    return (f"{line.format(*row).rstrip() if row else ''}\n" for row in cells)
