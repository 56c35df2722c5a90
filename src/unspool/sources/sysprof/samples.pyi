from typing import Protocol

from unspool.profile.model import Sample
from unspool.profile.stacks import StackTree
from unspool.sources.tasks import Tasks
from unspool.walk.space import AddressSpace
from unspool.walk.walker import Walker

class _Processes(Protocol):
    tasks: Tasks
    leaders: dict[int, int]
    def view(self, pid: int, count: int, abi: int) -> tuple[AddressSpace, bytes] | None: ...
    def space(self, pid: int, pc: int) -> AddressSpace: ...
    def consult_proc(self, pid: int, pc: int, sp: int | None, failure: int | None) -> bool: ...

class SampleReader:
    def __init__(
        self, walker: Walker, stacks: StackTree, processes: _Processes, big_endian: bool
    ) -> None: ...
    @property
    def largest_copy(self) -> int: ...
    def from_copy(self, frame: bytes) -> Sample | None:
        """Unwinds a STACK_USER frame. None if it is damaged or lacks registers."""
    def from_chain(self, frame: bytes) -> Sample | None:
        """Takes a SAMPLE frame. None if it is damaged."""
