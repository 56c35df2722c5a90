"""A folder of named records in the cache, which many processes may read and add to at once.

Each addition is a new file, a *batch*, with a name that nobody else has. As each batch costs every
run a little, a writer that finds many *compacts* them: it writes their records as one more batch,
and only then deletes the batches that it has read. So every record is in some batch at all times.

Nothing is locked, appended to or overwritten. That holds up on NFS too, and no process waits for
another, which may have been stopped or killed. Two that compact at once only leave records twice.
"""

import errno
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from unspool import cache
from unspool.table.batch import Batch, write_batch

log = logging.getLogger(__name__)

# Makes one record of those that have a name, which come the latest first.
Merge = Callable[[str, Iterator[bytes]], bytes | None]

_SUFFIX = ".batch"
_MANY_BATCHES = 32
# A file of this name spares other writers the same compaction. With too many batches they pay it
# no heed, as the process that made it may be dead.
_COMPACTING, _TOO_MANY_BATCHES = "compacting", 128
_GONE = errno.ENOENT, errno.ESTALE
_LISTINGS = 8  # at most, by a reader whose batches are compacted as it reads them


def latest(name: str, records: Iterator[bytes]) -> bytes | None:
    return next(records, None)


class Records:
    """It holds at least what the folder held when first asked. That may be deleted at any time.

    A compaction applies `merge` to each name, and keeps no more than the latest `most_names`.
    """

    def __init__(self, path: Path, merge: Merge = latest, most_names: int | None = None) -> None:
        self._path, self._entry = path, cache.Entry(path)
        self._merge, self._most_names = merge, most_names
        self._known: list[Batch] | None = None

    def is_empty(self) -> bool:
        return not any(batch.names() for batch in self._batches())

    def named(self, name: str) -> Iterator[bytes]:
        """Those that are whole, the latest first. During a compaction, some may come twice."""
        for _ in range(_LISTINGS):
            is_stale = False
            for batch in self._batches():
                try:
                    if (data := batch.record(name)) is not None:
                        yield data
                except OSError as error:
                    is_stale |= error.errno in _GONE
            if not is_stale:
                return
            self._known = None

    def add(self, records: Mapping[str, bytes]) -> None:
        """A cache that cannot be written only costs time."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._entry.has_grown(write_batch(self._new_path(), records.items()))
            self._compact_if_due()
        except OSError as error:
            log.debug("cannot write %s: %s", self._path, error.strerror)

    def _new_path(self) -> Path:
        return self._path / f"{time.time_ns():016x}-{os.urandom(6).hex()}{_SUFFIX}"

    def _paths(self) -> list[Path]:
        """Of the batches, the latest first."""
        try:
            names = sorted((item.name for item in os.scandir(self._path)), reverse=True)
        except OSError:
            return []
        return [self._path / name for name in names if name.endswith(_SUFFIX)]

    def _batches(self) -> list[Batch]:
        if (batches := self._known) is None:
            batches = self._known = self._read_batches()
        return batches

    def _read_batches(self) -> list[Batch]:
        for _ in range(_LISTINGS):
            batches, is_stale = [], False
            for path in self._paths():
                try:
                    batches.append(Batch(path))
                except OSError as error:
                    is_stale |= error.errno in _GONE
            if not is_stale:
                break
        return batches

    def _compact_if_due(self) -> None:
        if (count := len(self._paths())) < _MANY_BATCHES:
            return
        mark = self._path / _COMPACTING
        try:
            mark.touch(exist_ok=False)
        except FileExistsError:
            if count < _TOO_MANY_BATCHES:
                return
        try:
            self._compact(_worth_rewriting(self._read_batches()))
        finally:
            mark.unlink(missing_ok=True)

    def _compact(self, batches: Sequence[Batch]) -> None:
        """If one has gone, another process has been quicker. The error then leaves all as it is."""
        write_batch(self._new_path(), islice(self._merged(batches), self._most_names))
        for batch in batches:
            batch.path.unlink(missing_ok=True)
        cache.drop_abandoned(self._path)

    def _merged(self, batches: Sequence[Batch]) -> Iterator[tuple[str, bytes]]:
        """A name at a time, so that little is in memory."""
        holders = dict[str, list[Batch]]()
        for batch in batches:
            for name in batch.names():
                holders.setdefault(name, []).append(batch)
        for name, holding in holders.items():
            records = (data for batch in holding if (data := batch.record(name)) is not None)
            if (merged := self._merge(name, records)) is not None:
                yield name, merged


def _worth_rewriting(batches: Sequence[Batch]) -> Sequence[Batch]:
    """All but one that is larger than the rest together, which would be copied for little gain."""
    half = sum(batch.size for batch in batches) / 2
    return [batch for batch in batches if batch.size <= half or not batch.names()]
