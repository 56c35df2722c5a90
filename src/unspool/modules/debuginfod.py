"""Fetching files by build-id from the servers in DEBUGINFOD_URLS, as elfutils' client does."""

import contextlib
import logging
import os
import re
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from unspool import cache
from unspool.memo import Memo

log = logging.getLogger(__name__)

_MISS_SECONDS = 600  # before a server is asked again for what it lacked, or after a failure


def _shared_cache() -> Path:
    """That of gdb, perf and elfutils, which we only read."""
    given = os.environ.get("DEBUGINFOD_CACHE_PATH")
    return Path(given) if given else cache.folder().with_name("debuginfod_client")


def _entry(build_id: str) -> cache.Entry:
    return cache.Entry(cache.folder() / "debuginfod-1" / build_id)


def _is_recent(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return 0 <= time.time() - path.stat().st_mtime < _MISS_SECONDS
    return False


def _note_miss(entry: cache.Entry, path: Path) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        entry.has_grown(0)


class Debuginfod:
    def __init__(self, listed: str | None = None) -> None:
        """`listed` takes the place of DEBUGINFOD_URLS."""
        words = (listed or os.environ.get("DEBUGINFOD_URLS", "")).split()
        urls = (word.rstrip("/") for word in words if not word.startswith("ima:"))
        self._servers = list(
            dict.fromkeys(url if "://" in url else f"http://{url}" for url in urls)
        )
        self._resting: dict[str, float] = {}  # those that have failed, until when
        self._reported: set[str] = set()
        self._entries = Memo[str, cache.Entry](_entry)

    def fetch(self, build_id: str, kind: Literal["executable", "debuginfo"]) -> Iterator[Path]:
        """Yields a local copy from each source in turn, until the caller is content with one."""
        return self._copies(build_id, kind, kind)

    def fetch_source(self, build_id: str, path: str) -> Iterator[Path]:
        """Likewise for a source file, by the path that the build's debug information has."""
        from hashlib import sha256
        from urllib.parse import quote

        if path.startswith("/"):  # a server knows no other
            name = f"source-{sha256(os.fsencode(path)).hexdigest()[:32]}"
            yield from self._copies(build_id, f"source{quote(os.fsencode(path))}", name)

    def _copies(self, build_id: str, wanted: str, name: str) -> Iterator[Path]:
        """`wanted` is the end of the URL, and `name` that of our copy."""
        if not self._servers or not re.fullmatch("[0-9a-f]{2,128}", build_id):
            return
        if len(build_id) == 40:  # older perfs pad a short one
            build_id = re.sub("(?<=.)(0{8})+$", "", build_id)
        path = self._entries[build_id].path / name
        yield path
        yield _shared_cache() / build_id / name
        now = time.monotonic()
        for server in [each for each in self._servers if now >= self._resting.get(each, now)]:
            if server.startswith("file://"):
                yield Path(f"{server.removeprefix('file://')}/buildid/{build_id}/{wanted}")
            elif self._download(server, wanted, build_id, path):
                yield path

    def _download(self, server: str, wanted: str, build_id: str, path: Path) -> bool:
        from unspool.modules import download

        entry, url = self._entries[build_id], f"{server}/buildid/{build_id}/{wanted}"
        kind = wanted.partition("/")[0]
        miss = path.with_suffix(f".missing-{zlib.crc32(os.fsencode(server)):08x}")
        if _is_recent(miss):
            return False
        name = re.sub("//[^/]*@", "//", server)  # without a password
        try:
            entry.has_grown(download.download(url, None if kind == "source" else build_id, path))
            return True
        except download.Absent:
            _note_miss(entry, miss)
        except download.Refused as error:
            if server not in self._reported:
                self._reported.add(server)
                log.warning("%s: the %s of build-id %s %s", name, kind, build_id, error)
        except download.Unusable as error:
            log.warning("%s: %s; going on without this debuginfod server", name, error)
            self._resting[server] = time.monotonic() + _MISS_SECONDS
        return False
