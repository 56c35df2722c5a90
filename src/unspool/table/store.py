"""What the analysis of one binary found, kept on disk. Any entry may be deleted at any time."""

import hashlib
import json
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unspool import __version__
from unspool.binary.image import Binary
from unspool.files import cache_path, load_from_cache, store_in_cache
from unspool.table.form import Table


@cache
def can_read_code() -> bool:
    return find_spec("pypcode") is not None


@cache
def version_of(*packages: str) -> str:
    """Changes with their code and their libraries, so that no release reads another's entries."""
    top, digest = Path(__file__).parent.parent, hashlib.sha256(__version__.encode())
    paths = sorted(path for package in packages for path in (top / package).iterdir())
    for path in (top / "rule.py", top / "frames.py", *paths):
        if path.suffix in (".py", ".pyx"):
            digest.update(path.read_bytes())
    for library in ("pypcode", "pycxxfilt"):
        if (spec := find_spec(library)) and spec.origin:
            digest.update(f"{library} {Path(spec.origin).stat().st_mtime_ns}".encode())
    return digest.hexdigest()[:12]


def code_folder() -> str:
    return f"code-{version_of('arch', 'binary', 'table', 'analysis')}"


def identity(binary: Binary) -> str:
    """Symbols and FDEs steer the analysis, so the debug file is part of it."""
    return "-".join(elf.identity for elf in dict.fromkeys((binary.elf, binary.debug)))


def stays_as_opened(binary: Binary) -> Callable[[], bool]:
    """What is learned of a file that is rewritten meanwhile must not be kept under its identity."""
    tests = binary.elf.has_changed, binary.debug.has_changed
    return lambda: not any(has_changed() for has_changed in tests)


class Store:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    @cached_property
    def _folder(self) -> Path:
        return cache_path(code_folder(), identity(self._binary))

    def table(self, key: str, make: Callable[[], Table]) -> Table:
        return make()

    def get(self, name: str, compute: Callable[[], Any]) -> Any:
        """The entry, as JSON's types."""
        path = self._folder / name
        try:
            return json.loads(zlib.decompress(load_from_cache(path) or b""))
        except (ValueError, zlib.error):
            text = json.dumps(compute(), separators=(",", ":"))
            if stays_as_opened(self._binary)():
                store_in_cache(path, zlib.compress(text.encode(), 1))
            return json.loads(text)
