"""The strings and imports that a function uses, by which one with no name can be recognised."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unspool.analysis.constants import Address, addresses_made
from unspool.analysis.listing import Line
from unspool.modules.analysed import AnalysedBinary

_LONGEST_STRING = 1 << 12
_SHORTEST_STRING = 2
_SHORTEST_DOUBTFUL = 4
_SPACING = str.maketrans("\t\n\r\x1b", "    ")


class Uses(NamedTuple):
    strings: list[str]
    imports: list[str]


def uses_of(binary: AnalysedBinary, lines: Sequence[Line]) -> Uses:
    """Each in the order of its first use. `lines` is a function's listing."""
    strings = (_string_at(binary, each) for each in addresses_made(binary.analysis, lines))
    return Uses(list(dict.fromkeys(filter(None, strings))), list(dict.fromkeys(_imports(lines))))


def _imports(lines: Sequence[Line]) -> Iterator[str]:
    for line in lines:
        if line.target and line.target.endswith(("@plt", "@got")):
            yield line.target.rpartition("@")[0]


def _string_at(binary: AnalysedBinary, made: Address) -> str | None:
    segment = binary.segment_at(made.address)
    if not segment or segment.writable:
        return None
    content, end, _ = binary.read(made.address, _LONGEST_STRING).partition(b"\0")
    text = content.decode(errors="surrogateescape")
    if not end or len(text) < _SHORTEST_STRING or not text.translate(_SPACING).isprintable():
        return None
    return text
