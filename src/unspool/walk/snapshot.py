"""One thread at one moment, and the means to walk it."""

import collections.abc
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unspool.errors import UnspoolError
from unspool.walk.mappings import Mapping

Read = Callable[[int, int], bytes]  # (address, size): those bytes, or fewer if some are missing
StrPath = str | os.PathLike[str]
Folders = StrPath | Sequence[StrPath]


def as_paths(folders: Folders | None) -> list[Path]:
    listed = [folders] if isinstance(folders, str | os.PathLike) else folders or ()
    return [Path(folder) for folder in listed]


def no_memory(address: int, size: int) -> bytes:
    raise UnspoolError("the snapshot", "its memory was left behind", "open its dump again")


@dataclass(frozen=True)
class Snapshot:
    """The registers, memory and mappings that a stack is unwound from.

    `arch` is a name such as "aarch64". `registers` are by name, and must hold the pc and the
    stack pointer. `memory(address, size)` returns bytes, and fewer than `size` where it has
    none. `mappings` are the executable ones; their files are looked for under `sysroot`.
    """

    arch: str
    registers: collections.abc.Mapping[str, int]
    memory: Read
    mappings: Sequence[Mapping]
    sysroot: Folders = ()
    debug_dir: Folders = ()
    _space: Any = field(default=None, repr=False, compare=False)  # of one that unspool took
    _walk: Any = field(default=None, repr=False, compare=False)  # likewise

    def __getstate__(self) -> dict[str, Any]:
        """One that unspool took is pickled without its memory, which is an open file or process."""
        return vars(without_memory(self) if self._space else self)

    def __copy__(self) -> "Snapshot":
        """Or else a copy would lose what pickling does."""
        return replace(self)


def without_memory(snapshot: Snapshot) -> Snapshot:
    """A plain value, which keeps no dump open."""
    return replace(snapshot, memory=no_memory, _space=None, _walk=None)
