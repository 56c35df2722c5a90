from collections.abc import Callable
from mmap import mmap

from unspool.trace.reports import Record, Ring

SIZE: int  # in bytes
CAPACITY: int  # of a ring, in blocks

class Shared:
    def __init__(self, memory: mmap) -> None: ...
    def rings(self) -> list[Ring]:
        """Those that are in use."""
    def drain(self, number: int, follow: Callable[[memoryview], None]) -> int:
        """Shows `follow` what the ring holds, and returns how many words that was."""
    def free(self, number: int) -> None: ...
    def record(self, number: int) -> Record: ...
    def close(self) -> int:
        """Lets what still runs go on untraced. Returns how many threads did so already."""
