"""What earlier runs learned of single places in a binary: their Rules, names and lines.

Profiles of one program meet mostly the same addresses, and an answer is read back in a twentieth
of the time that it takes to work out.
"""

import marshal
import sys
import weakref
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from unspool.binary.image import Binary
from unspool.files import cache_path, load_from_cache, store_in_cache
from unspool.table.store import identity, stays_as_opened, version_of

Table = dict[Any, Any]  # of numbers, strings, None and plain tuples of them

_MOST_KEPT = 200_000  # of one kind, so that a run with few questions does not pay for long ones


class Answers(dict[str, Table]):
    """A binary's tables, by name. They are written back when it is dropped, or at exit."""

    def __init__(self, binary: Binary) -> None:
        self._tables: dict[str, Table] = {}
        self.identity = identity(binary)
        if binary.elf.path:
            version = version_of(
                "arch", "binary", "table", "analysis", "rules", "symbolize", "walk"
            )
            path = cache_path(f"places-{version}-{sys.implementation.cache_tag}", self.identity)
            if data := load_from_cache(path):
                self._tables = marshal.loads(data)
            weakref.finalize(
                self, _store, path, self._tables, _size(self._tables), stays_as_opened(binary)
            )

    def __missing__(self, name: str) -> Table:
        table = self[name] = self._tables.setdefault(name, {})
        return table


def _size(tables: dict[str, Table]) -> int:
    return sum(map(len, tables.values()))


def _store(
    path: Path, tables: dict[str, Table], size_when_read: int, holds: Callable[[], bool]
) -> None:
    if _size(tables) > size_when_read and holds():
        latest = {
            name: dict(islice(table.items(), max(len(table) - _MOST_KEPT, 0), None))
            for name, table in tables.items()
        }
        store_in_cache(path, marshal.dumps(latest))
