"""What unspool adds to a sample of its `perf` format, as docs/record.md defines it.

Users keep these files. A code is a position in the lists below: only ever add to their ends.
"""

from unspool.frames import End, Method
from unspool.rules.candidates import DEFAULT_METHODS, Methods

SIGNATURE = b"UNSP\x01"  # ends in the version
METHOD_CODES = (
    *("context", "cfi", "exidx", "signal", "code", "frame-pointer", "callchain", "scan"),
    "stitched",
)
END_CODES = (
    *("outermost", "stack-truncated", "missing-binary", "binary-mismatch", "unreadable-memory"),
    *("no-rule", "bad-frame", "too-deep", "callchain", "no-stack", "guessed"),
)
INTERRUPTED, TRAMPOLINE, TAIL_CALLS, ARM_CODE, THUMB_CODE = 1, 2, 4, 8, 16
RULED_OUT = 128


def ends_by_code() -> bytes:
    """The position in End of each code. A later release's counts as the end of a chain."""
    position = list(End).index
    return bytes(map(position, map(End, END_CODES))).ljust(256, bytes([position(End.CALLCHAIN)]))


def methods_by_code(allowed: Methods) -> bytes:
    """Likewise for Method. For one that is not allowed: RULED_OUT plus the position of the End."""
    table = bytearray([list(Method).index(Method.CALLCHAIN)] * 256)
    for position, method in enumerate(Method):
        if method in DEFAULT_METHODS and method not in allowed:
            end = End.STACK_TRUNCATED if method.value == "stitched" else End.NO_RULE
            position = RULED_OUT + list(End).index(end)
        table[METHOD_CODES.index(method)] = position
    return bytes(table)
