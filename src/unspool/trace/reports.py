"""What the compiled modules tell of the plugin's memory, and of the tracker's tree."""

from typing import NamedTuple


class Ring(NamedTuple):
    number: int
    pid: int
    tid: int
    has_ended: bool  # its thread


class Record(NamedTuple):
    """Of a block or a file: see shared.h."""

    address: int
    offset: int
    file: int
    instructions: int
    data: bytes


class CallPath(NamedTuple):
    """A node of the tree."""

    parent: int
    origin: int  # the block that made the call
    entry: int  # the block that it reached
    function: int
    calls: int
    by_jump: bool  # its parent has left by a tail call


class StackEntry(NamedTuple):
    function: int
    block: int  # the latest that it ran
    has_left: bool  # by a tail call
