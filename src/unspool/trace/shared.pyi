from collections.abc import Callable
from mmap import mmap

SIZE: int  # in bytes
CAPACITY: int  # of a ring, in blocks

class Shared:
    def __init__(self, memory: mmap) -> None: ...
    def rings(self) -> list[tuple[int, int, int, bool]]:
        """The number, pid and tid of each that is in use, and whether its thread has ended."""
    def drain(self, number: int, follow: Callable[[memoryview], None]) -> int:
        """Shows `follow` what the ring holds, and returns how many words that was."""
    def free(self, number: int) -> None: ...
    def record(self, number: int) -> tuple[int, int, int, int, bytes]:
        """Its address, offset, file, instructions and bytes: see shared.h."""
    def close(self) -> int:
        """Lets what still runs go on untraced. Returns how many threads did so already."""
