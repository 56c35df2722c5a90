"""Finding a binary's Breakpad symbol file among the debug directories."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from unspool import limits
from unspool.arch import Arch
from unspool.binary.breakpad import HEADER_SIZE, Header, SymbolFile, header_of, module_id

log = logging.getLogger(__name__)


class SymbolStores:
    """A store has each file at NAME/ID/NAME.sym. One that lies elsewhere is found by its header."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._opened: dict[Path, SymbolFile | None] = {}

    def find(self, name: str, build_id: str, arch: Arch) -> SymbolFile | None:
        wanted = module_id(build_id)
        for path in self._candidates(name, wanted):
            header = _header(path)
            if header and header.identifier == wanted and _fits(header, build_id, arch):
                if path not in self._opened:
                    self._opened[path] = _read(path, arch)
                return self._opened[path]
        return None

    def _candidates(self, name: str, identifier: str) -> Iterator[Path]:
        yield from (folder / name / identifier / f"{name}.sym" for folder in self._folders)
        yield from self._by_identifier.get(identifier, ())

    @cached_property
    def _by_identifier(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for top in self._folders:
            for folder, _, names in sorted(os.walk(top)):
                for path in (Path(folder, name) for name in sorted(names) if name.endswith(".sym")):
                    if header := _header(path):
                        index.setdefault(header.identifier, []).append(path)
        return index


def _fits(header: Header, build_id: str, arch: Arch) -> bool:
    """The identifier has only 16 bytes of the build-id. perf pads one that is short of 20."""
    shared = min(len(build_id), len(header.build_id or ""))
    is_same_build = build_id[:shared] == (header.build_id or "")[:shared]
    return is_same_build and header.machine.startswith(arch.platform.breakpad.machine)


def _header(path: Path) -> Header | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return header_of(file.read(HEADER_SIZE))
    except (OSError, ValueError):  # or a name that no file can have
        return None


def _read(path: Path, arch: Arch) -> SymbolFile | None:
    try:
        limits.SYMBOL_FILE.check(path.stat().st_size)
        return SymbolFile(str(path), path.read_bytes(), arch.code_mask)
    except (OSError, limits.PastLimit) as error:
        log.warning("%s: left out, as %s", path, getattr(error, "strerror", error))
        return None
