"""The code of a block, where QEMU's log lists it with no bytes."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from unspool.arch import Arch

_LINE = re.compile(rb"^0x([0-9a-f]+):  ", re.M)
_OVERRUN = b"Disassembler disagrees", b"out of bounds"  # its last line has read past the block


class Listed(NamedTuple):
    address: int
    size: int
    text: bytes


class Copy(NamedTuple):
    """Where the bytes may be read."""

    path: str
    offset: int


def listed(text: bytes, unit: int) -> Listed | None:
    """Each line stands for `unit` bytes, though short instructions may end within the last."""
    if not (addresses := _LINE.findall(text)):
        return None
    is_short = any(words in text for words in _OVERRUN)
    return Listed(int(addresses[0], 16), unit * len(addresses) - unit // 2 * is_short, text)


def fetched(arch: Arch, block: Listed, copies: Iterable[Copy]) -> bytes | None:
    """From the first copy that is still there."""
    for copy in copies:
        try:
            with Path(copy.path).open("rb", buffering=0) as file:
                code = os.pread(file.fileno(), block.size, copy.offset)
        except (OSError, OverflowError):
            continue
        if len(code) == block.size:
            return code
    # A signal's trampoline is in no file, and the program may have ended just after it.
    for trampoline in arch.platform.trampolines:
        code = b"".join(trampoline.instructions)
        if len(code) == block.size and b",%d\n" % trampoline.number in block.text:
            return code
    return None
