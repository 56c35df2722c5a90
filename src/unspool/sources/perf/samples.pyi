from typing import Protocol

from unspool.profile.model import Sample
from unspool.profile.stacks import StackTree
from unspool.sources.perf.records import RecordQueue
from unspool.sources.perf.waits import Waits
from unspool.sources.tasks import Tasks
from unspool.walk.space import AddressSpace
from unspool.walk.walker import Walker

class _Listener(Protocol):
    waits: Waits
    @property
    def guest_space(self) -> AddressSpace: ...
    def take_record(self, kind: int, record: bytes, time: int, batch: list[Sample]) -> None:
        """Any record of the kernel's but a sample. It may add to the batch so far."""
    def space(self, pid: int, time: int, abi: int, register_mask: int) -> AddressSpace: ...

class SampleReader:
    stored_methods: bytes  # notes.methods_by_code
    spaces: list[AddressSpace] | None  # if set, it gets each sample's, and nothing is unwound
    def __init__(
        self, walker: Walker, stacks: StackTree, tasks: Tasks, listener: _Listener
    ) -> None: ...
    @property
    def damaged(self) -> int:
        """How many samples were too short for their fields."""
    @property
    def stopped_early(self) -> int:
        """How many stacks are truncated though their copy had room for more."""
    def drain(self, queue: RecordQueue, until: int, keep: int) -> list[Sample]:
        """Takes the records up to the time `until`, and more until `keep` bytes are left."""
