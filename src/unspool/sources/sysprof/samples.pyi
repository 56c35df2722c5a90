from unspool.profile.model import Sample
from unspool.profile.stacks import StackTree
from unspool.sources.sysprof.sideband import Sideband
from unspool.walk.walker import Walker

class SampleReader:
    def __init__(
        self, walker: Walker, stacks: StackTree, processes: Sideband, big_endian: bool
    ) -> None: ...
    @property
    def largest_copy(self) -> int: ...
    @property
    def stopped_early(self) -> int:
        """How many stacks are truncated though other copies are larger than theirs."""
    def from_copy(self, frame: bytes) -> Sample | None:
        """Unwinds a STACK_USER frame. None if it is damaged or lacks registers."""
    def from_chain(self, frame: bytes) -> Sample | None:
        """Takes a SAMPLE frame. None if it is damaged."""
