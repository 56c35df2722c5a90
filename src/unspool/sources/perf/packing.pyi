from collections.abc import Callable

from unspool.profile.model import Sample
from unspool.profile.stacks import StackTree
from unspool.walk.walker import Walker

class Packer:
    """Gathers whole records into pieces that each fit one compressed record."""

    big: bool
    cpus: int
    def __init__(
        self,
        stacks: StackTree,
        walker: Walker,
        layout_of: Callable[[Sample], tuple[int, int]],  # its event's fields and id
        flush_to: Callable[[bytes], None],
    ) -> None: ...
    def add_samples(self, samples: list[Sample]) -> None: ...
    def add_record(self, record: bytes) -> None: ...
    def flush(self) -> None: ...
