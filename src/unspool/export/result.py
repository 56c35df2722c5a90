from collections.abc import Iterable
from typing import NamedTuple

from unspool.export.description import Coverage


class Result(NamedTuple):
    """One file for another tool."""

    contents: Iterable[bytes]
    functions: int
    coverage: Coverage
