"""One file of the cache, which a first byte picks. Whatever it holds, the stacks are the same."""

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


def _stacks(folder: Path, home: Path) -> list[unspool.Stack]:
    with patch.dict(os.environ, XDG_CACHE_HOME=str(home)):
        stacks = list(unspool.open(folder / "perf.data", sysroot=folder / "sysroot"))
    gc.collect()  # which saves the stores
    return stacks


@cache
def _cold(folder: Path) -> tuple[list[unspool.Stack], dict[Path, bytes]]:
    """The stacks, and the files that they leave."""
    shutil.rmtree(home := folder / "cold", ignore_errors=True)
    stacks = _stacks(folder, home)
    files = sorted(filter(Path.is_file, home.rglob("*")))
    return stacks, {path.relative_to(home): path.read_bytes() for path in files}


def seeds(folder: Path) -> Iterator[bytes]:
    program = chain("aarch64", folder, flags="-g", first=".cfi_sections")  # so, with no tables
    in_leaf(program).write(folder)
    files = _cold(folder)[1]
    assert {path.parts[1].partition("-")[0] for path in files} == {"digests", "size", "tables"}
    yield from (bytes([number]) + data for number, data in enumerate(files.values()))


def run(data: bytes, folder: Path) -> None:
    stacks, files = _cold(folder)
    chosen, data = list(files)[sum(data[:1]) % len(files)], data[1:]
    with TemporaryDirectory(dir=folder) as home:
        for path, contents in (files | {chosen: data}).items():
            Path(home, path).parent.mkdir(parents=True, exist_ok=True)
            Path(home, path).write_bytes(contents)
        assert _stacks(folder, Path(home)) == stacks
