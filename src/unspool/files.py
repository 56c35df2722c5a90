"""Writing files whole or not at all, and the cache folder."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block succeeds."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb", buffering=1 << 18) as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cache_path(*parts: str) -> Path:
    """A place in the user's cache. Each kind of entry has a folder named with its version."""
    import platformdirs

    return platformdirs.user_cache_path("unspool").joinpath(*parts)


def store_in_cache(path: Path, data: bytes) -> None:
    """Writes a cache entry. A cache that cannot be written only costs time."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(data)
    except OSError as error:
        log.debug("cannot write %s: %s", path, error.strerror)
