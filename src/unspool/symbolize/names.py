"""What a place in a binary is called."""

from typing import NamedTuple

from unspool.binary.image import Binary
from unspool.code.analysis import Analysis
from unspool.code.plt import Plt
from unspool.rule import Place
from unspool.symbolize.demangle import function_name
from unspool.symbolize.lines import Source, lines_of


class Function(NamedTuple):
    name: str | None
    start: int | None


def function_at(binary: Binary, place: Place) -> Function:
    plt, address = binary.derived(Plt), place.lookup
    if entry := plt.entry_at(address):
        return Function(f"{function_name(entry.name)}@plt" if entry.name else None, entry.start)
    if section := plt.section_at(address):
        return Function(section.name, section.address)
    if symbol := binary.symbols.at(address):
        return Function(function_name(symbol.name), symbol.start)
    return Function(None, binary.derived(Analysis).function_start(place))


def sources_at(binary: Binary, address: int) -> list[Source]:
    """The inlined functions at `address`, innermost first, and then the real one."""
    return binary.derived(lines_of)(address) or [Source(None, None, None)]
