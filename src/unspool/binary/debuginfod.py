"""Fetching files by build-id from the servers in DEBUGINFOD_URLS."""

import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from unspool.files import cache_path, replacing

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30  # of silence from a server


class Debuginfod:
    def __init__(self) -> None:
        words = os.environ.get("DEBUGINFOD_URLS", "").split()
        self._servers = [url.rstrip("/") for url in words if url.startswith(("http:", "https:"))]

    def fetch(self, build_id: str, kind: Literal["executable", "debuginfo"]) -> Iterator[Path]:
        """Yields a local copy from each source in turn, until the caller is content with one."""
        if not self._servers:
            return
        path = cache_path("debuginfod-1", build_id, kind)
        yield path
        for server in list(self._servers):
            if self._download(server, f"{server}/buildid/{build_id}/{kind}", path):
                yield path

    def _download(self, server: str, url: str, path: Path) -> bool:
        from http.client import HTTPException, IncompleteRead
        from urllib.error import HTTPError
        from urllib.request import urlopen

        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as file:
                    shutil.copyfileobj(response, file)
                    if getattr(response, "length", 0):
                        raise IncompleteRead(b"", response.length)
        except HTTPError:
            return False
        except (OSError, HTTPException, ValueError) as error:
            log.warning("%s: %s; going on without this debuginfod server", server, error)
            self._servers.remove(server)
            return False
        return True
