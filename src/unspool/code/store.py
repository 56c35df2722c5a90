"""What the analysis of one binary found, kept on disk. Any entry may be deleted at any time."""

import hashlib
import json
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unspool.binary.image import Binary
from unspool.files import cache_path, store_in_cache


@cache
def can_read_code() -> bool:
    return find_spec("pypcode") is not None


@cache
def _version() -> str:
    """Changes with the analysis and with the lifter, so that no release reads another's entries."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    sources = [path for part in ("arch", "binary", "code") for path in package.glob(f"{part}/*.py")]
    if (spec := find_spec("pypcode")) and spec.origin:
        sources += Path(spec.origin).parent.glob("__version__.py")
    for path in (package / "rule.py", *sorted(sources)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class Store:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    @cached_property
    def _folder(self) -> Path:
        """Symbols and FDEs steer the analysis, so the debug file is part of the key."""
        files = dict.fromkeys((self._binary.elf, self._binary.debug))
        return cache_path(f"code-{_version()}", "-".join(elf.identity for elf in files))

    def get(self, name: str, compute: Callable[[], Any]) -> Any:
        """The entry, as JSON's types. zlib's checksum finds one that is damaged."""
        path = self._folder / name
        try:
            return json.loads(zlib.decompress(path.read_bytes()))
        except (OSError, ValueError, zlib.error):
            text = json.dumps(compute(), separators=(",", ":"))
            store_in_cache(path, zlib.compress(text.encode(), 1))
            return json.loads(text)
