"""One thread at one moment, and the means to walk it."""

import collections.abc
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from unspool.walk.mappings import Mapping

Read = Callable[[int, int], bytes]  # (address, size): those bytes, or fewer if some are missing
StrPath = str | os.PathLike[str]
Folders = StrPath | Sequence[StrPath]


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
