"""What has been learned of one binary, kept in the cache under the digest of its contents."""

import io
import marshal
import os
import sys
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from unspool import __version__
from unspool.binary.image import Binary
from unspool.cache import can_be_written
from unspool.cache import folder as cache_folder
from unspool.table.digest import Digest
from unspool.table.form import Table
from unspool.table.records import Records, latest
from unspool.table.serial import TableWriter, table_from_bytes

T = TypeVar("T")
Notes = dict[Any, Any]

_PACKAGES = "", "native", "arch", "binary", "table", "analysis", "rules", "symbolize", "walk"
_CODE = ".py", ".so"
_NOTES = "notes "  # how the names of their records begin
_MOST_UNSAVED = 4 << 20  # bytes of records, before they are written out
_MOST_NOTES = 16 << 20  # bytes of one name, so that a short run does not pay for many long ones


@cache
def store_folder() -> str:
    """Its name changes with the code that fills it."""
    folders = [Path(__file__).parent.parent / package for package in _PACKAGES]
    demangler = find_spec("pycxxfilt")
    # Sizes stand for its version, which would take long to ask for.
    sizes = [
        item.stat().st_size
        for folder in (demangler and demangler.submodule_search_locations) or ()
        for item in os.scandir(folder)
        if item.name.endswith(_CODE)
    ]
    checksum = checksum_of_code(folders)
    checksum = zlib.crc32(f"{sys.implementation.cache_tag} {sum(sizes)}".encode(), checksum)
    return f"tables-{__version__}-{checksum:08x}"


def checksum_of_code(folders: Iterable[Path]) -> int:
    """Times would not do: pip sets new ones at each install, and an image may fix them all."""
    checksum = 0
    for folder in folders:
        for path in sorted(item.path for item in os.scandir(folder) if item.name.endswith(_CODE)):
            with io.FileIO(path) as file:
                checksum = zlib.crc32(file.readall(), checksum)
    return checksum


class Store:
    """All but Tables must be of Python's own types: no NamedTuple, no enum.

    What is new is saved by `save`, when the Store is dropped, and at exit. A run that is killed
    loses what it has not saved.
    """

    def __init__(self, binary: Binary) -> None:
        self._file, self._writer = _File(binary), TableWriter()
        weakref.finalize(self, self._file.save)

    def table(self, key: str, make: Callable[[], Table]) -> Table:
        """The caller keeps the Table, and does not ask again."""
        name = f"table {key}"
        for data in self._file.saved(name):
            return table_from_bytes(data)
        table = make()
        self._file.add(name, self._writer.to_bytes(table))
        return table

    def get(self, name: str, compute: Callable[[], T]) -> T:
        """Likewise for any other value."""
        if not (data := next(self._file.saved(name), None)):
            value: Any = compute()
            data = marshal.dumps(value)
            self._file.add(name, data)
        found: T = marshal.loads(data)
        return found

    def notes(self, name: str, about: "Store | None" = None) -> Notes:
        """A dict that keeps what is added to it while the Store lives. No item may be changed.

        If the items depend on a second binary too, `about` is the Store of that.
        """
        return self._file.notes(_Topic(name, about._file.key if about else None))

    def save(self) -> None:
        """Writes what is new since the last call. If nothing is, it makes no system call."""
        self._file.save()


class _Key:
    """Symbols and FDEs steer the analysis, so the debug file is a part of it.

    So is a Breakpad file, whose names and Rules are noted, and so are the symbols from listings.
    """

    def __init__(self, binary: Binary, cache: Path) -> None:
        self._arch, self._others = binary.arch.name, list[str]()
        if symbols := binary.symbol_file:
            self._others.append(f"{len(symbols.data):x}.{zlib.crc32(symbols.data):x}")
        if listed := binary.listed:
            self._others.append(listed.digest)
        self._digests = [Digest(elf, cache) for elf in dict.fromkeys((binary.elf, binary.debug))]
        self.is_new = any(digest.is_new for digest in self._digests)

    def text(self) -> str:
        """It can take a while. If the key `is_new`, nothing is stored under it yet."""
        return "-".join([self._arch, *(digest.text() for digest in self._digests), *self._others])

    def holds(self) -> bool:
        return all(digest.holds() for digest in self._digests)


class _Topic(NamedTuple):
    name: str
    about: _Key | None

    def record_name(self) -> str:
        return f"{_NOTES}{self.name} {self.about.text() if self.about else ''}"


def _latest_notes(records: Iterable[bytes]) -> Notes:
    """As many as there is room for."""
    notes: Notes = {}
    room = _MOST_NOTES
    for data in records:
        notes |= marshal.loads(data)
        if (room := room - len(data)) < 0:
            break
    return notes


def _merged(name: str, records: Iterator[bytes]) -> bytes | None:
    """Notes add up. Any other record is the same whoever has made it."""
    if not name.startswith(_NOTES):
        return latest(name, records)
    notes: Notes = {}
    for data in records:  # all of them, as workers note much the same
        notes |= marshal.loads(data)
    if len(data := marshal.dumps(notes)) > _MOST_NOTES:
        return marshal.dumps(dict(islice(notes.items(), len(notes) * _MOST_NOTES // len(data))))
    return data


class _File:
    """The part of a Store that outlives it, until it has been saved."""

    def __init__(self, binary: Binary) -> None:
        self._cache = cache_folder()
        self.key = _Key(binary, self._cache)
        self._unsaved, self._unsaved_size = dict[str, bytes](), 0
        self._notes, self._saved_counts = dict[_Topic, Notes](), dict[_Topic, int]()

    @cached_property
    def _records(self) -> Records:
        return Records(self._cache / store_folder() / self.key.text(), _merged)

    def saved(self, name: str) -> Iterator[bytes]:
        return iter(()) if self.key.is_new else self._records.named(name)

    def add(self, name: str, data: bytes) -> None:
        self._unsaved[name] = data
        self._unsaved_size += len(data)
        if self._unsaved_size > _MOST_UNSAVED:
            self._write()

    def notes(self, topic: _Topic) -> Notes:
        if (notes := self._notes.get(topic)) is None:
            is_new = self.key.is_new or (topic.about and topic.about.is_new)
            notes = {} if is_new else _latest_notes(self._records.named(topic.record_name()))
            self._saved_counts[topic] = len(notes)
            self._notes[topic] = notes
        return notes

    def save(self) -> None:
        added = self._take_new_notes()
        if added and can_be_written(self._cache):  # or else the digests that name them are spared
            new = dict[str, Notes]()  # two copies of one file are two topics, with one name
            for topic, notes in added.items():
                name = topic.record_name()
                if not topic.about or topic.about.holds():
                    new[name] = new[name] | notes if name in new else notes
            self._unsaved |= {name: marshal.dumps(notes) for name, notes in new.items()}
        self._write()

    def _take_new_notes(self) -> dict[_Topic, Notes]:
        """A dict keeps its order, so the new notes are its last items."""
        added = {}
        for topic, notes in list(self._notes.items()):  # another thread may be adding to them
            if (count := len(notes)) > (saved := self._saved_counts[topic]):
                self._saved_counts[topic] = count
                # No copy if it can be helped: marshal is slower at what has two references.
                added[topic] = dict(islice(notes.items(), saved, count)) if saved else notes
        return added

    def _write(self) -> None:
        unsaved, self._unsaved, self._unsaved_size = self._unsaved, {}, 0
        if unsaved and can_be_written(self._cache):
            records = self._records  # first, as it may read the file for its digest
            if self.key.holds():
                records.add(unsaved)
