"""Source lines and inline frames from DWARF."""

from importlib.util import find_spec
from typing import NamedTuple

from unspool.binary.image import Binary
from unspool.symbolize.external import Lookup, Source
from unspool.symbolize.index import begin_index

__all__ = ["Source", "index_ahead", "lines_of"]


class Lines(NamedTuple):
    at: Lookup
    lasting: bool = False  # the answers are whole, and depend on no other file or program


def lines_of(binary: Binary) -> Lines:
    if not binary.debug.has(".debug_info"):
        return Lines(no_lines, lasting=True)
    from unspool.symbolize.readers import read_lines  # which a run from the cache does not need

    return read_lines(binary)


def index_ahead(binary: Binary) -> None:
    """For a binary whose lines will be wanted. It takes seconds for a large one."""
    elf = binary.debug
    if elf.has(".debug_info") and not elf.has(".gnu_debugaltlink") and find_spec("symbolic"):
        begin_index(elf)


def no_lines(address: int) -> list[Source]:
    return []
