"""One entry of the cache, which a first byte picks. Whatever it holds, the stacks are the same."""

import gc
import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import unspool
from tests.support.chain import chain, in_leaf
from unspool.files import load_from_cache


def _stacks(folder: Path, home: Path) -> list[unspool.Stack]:
    with patch.dict(os.environ, XDG_CACHE_HOME=str(home)):
        return list(unspool.open(folder / "perf.data", sysroot=folder / "sysroot"))


@cache
def _cold(folder: Path) -> tuple[list[unspool.Stack], dict[Path, bytes]]:
    """The stacks, and the entries that they leave."""
    shutil.rmtree(home := folder / "cold", ignore_errors=True)
    stacks = _stacks(folder, home)
    gc.collect()  # which writes the answers for single places
    files = sorted(filter(Path.is_file, home.rglob("*")))
    return stacks, {path.relative_to(home): path.read_bytes() for path in files}


def seeds(folder: Path) -> Iterator[bytes]:
    program = chain("aarch64", folder, flags="-g", first=".cfi_sections")  # so, with no tables
    in_leaf(program).write(folder)
    entries = _cold(folder)[1]
    assert {path.parts[1].partition("-")[0] for path in entries} == {"code", "places"}
    yield from (bytes([number]) + data for number, data in enumerate(entries.values()))


def run(data: bytes, folder: Path) -> None:
    stacks, entries = _cold(folder)
    chosen, data = list(entries)[sum(data[:1]) % len(entries)], data[1:]
    # The answers for places would stand in for the other entries.
    kept = {path: entry for path, entry in entries.items() if "places" not in path.parts[1]}
    with TemporaryDirectory(dir=folder) as home:
        for path, entry in (kept | {chosen: data}).items():
            Path(home, path).parent.mkdir(parents=True, exist_ok=True)
            Path(home, path).write_bytes(entry)
        if data not in entries.values() and load_from_cache(Path(home, chosen)):
            return  # the fuzzer has forged a checksum, which damage does not
        with patch("unspool.table.answers._store", lambda *_: None):
            assert _stacks(folder, Path(home)) == stacks
