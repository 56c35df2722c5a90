"""What earlier runs learned of single places in a binary: their Rules, names and lines."""

from typing import Any

from unspool.table.store import Store


class Answers(dict[str, dict[Any, Any]]):
    def __init__(self, store: Store) -> None:
        self._store, self.identity = store, store._file.key.text()

    def __missing__(self, name: str) -> dict[Any, Any]:
        table = self[name] = self._store.notes(name)
        return table
