"""The vocabulary that every layer shares: a frame, how it was found, and why a stack ended."""

from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

_LAYOUT_MARKS = *range(0x2028, 0x202F), *range(0x2066, 0x206A)  # they break or reverse a line
# Names come from binaries and recordings. These must not reach a terminal or a page as they are.
_UNPRINTABLE = {
    code: f"\\x{code:02x}"
    for code in (*range(32), *range(127, 160), *_LAYOUT_MARKS, 0xFFFE, 0xFFFF)
}
# A byte of a path that is not UTF-8, as os.fsdecode gives it.
_UNPRINTABLE |= {0xDC00 + byte: f"\\x{byte:02x}" for byte in range(128, 256)}


class Kind(StrEnum):
    CALL = "call"
    INLINE = "inline"
    TAIL_CALL = "tail-call"
    SIGNAL = "signal"
    KERNEL = "kernel"
    PYTHON = "python"


class Method(StrEnum):
    """How a frame was found."""

    CONTEXT = "context"
    CFI = "cfi"
    EXIDX = "exidx"
    SIGNAL = "signal"
    CODE = "code"
    FRAME_POINTER = "frame-pointer"
    CALLCHAIN = "callchain"
    SCAN = "scan"
    STITCHED = "stitched"


class End(StrEnum):
    """Why a walk ended."""

    OUTERMOST = "outermost"
    STACK_TRUNCATED = "stack-truncated"
    MISSING_BINARY = "missing-binary"
    BINARY_MISMATCH = "binary-mismatch"
    UNREADABLE_MEMORY = "unreadable-memory"
    NO_RULE = "no-rule"
    BAD_FRAME = "bad-frame"
    TOO_DEEP = "too-deep"
    CALLCHAIN = "callchain"
    NO_STACK = "no-stack"
    GUESSED = "guessed"


class Frame(NamedTuple):
    """One frame of a stack. What is unknown is None."""

    address: int  # at run time: an interrupted pc, or else the return address
    kind: Kind
    method: Method
    function: str | None = None
    function_offset: int | None = None
    file: str | None = None
    line: int | None = None
    module: str | None = None
    build_id: str | None = None
    module_address: int | None = None  # `address` in the file's own addresses
    function_address: int | None = None  # where the function starts, likewise
    function_suffix: str | None = None  # ".cold" if that start is of such a part or clone of it

    @property
    def module_name(self) -> str:
        return _file_name(self.module or "")

    @property
    def label(self) -> str:
        """What text outputs call the function."""
        if self.function:
            return printable(self.function)
        place = self.module_address if self.function_address is None else self.function_address
        if place is not None:
            return f"{self.module_name}+{place:#x}"
        return f"[{self.module_name.strip('[]') or 'unknown'}]"


@lru_cache(1024)
def _file_name(path: str) -> str:
    return printable(path.rpartition("/")[2])


def printable(name: str) -> str:
    return name if name.isprintable() else name.translate(_UNPRINTABLE)
