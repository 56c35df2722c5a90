from collections.abc import Callable

from unspool.analysis.starts import Starts
from unspool.arch import Arch
from unspool.arch.instruction import Instruction
from unspool.binary.image import Binary

class Decoder:
    arch: Arch
    def __init__(self, arch: Arch, read: Callable[[int, int], bytes]) -> None: ...
    def at(self, pointer: int) -> Instruction | None:
        """None for what cannot be an instruction."""

class FileDecoder(Decoder):
    def __init__(self, binary: Binary, starts: Starts) -> None: ...
    def code(self, address: int, size: int = ...) -> bytes:
        """Up to `size` bytes; none if `address` is not in code."""
    def with_its_branch(self, pointer: int) -> int: ...
    def is_indirect(self, call: Instruction) -> bool: ...
