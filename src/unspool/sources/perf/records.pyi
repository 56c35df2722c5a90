from unspool.errors import FormatError
from unspool.sources.perf.events import Event

class NoRecord(FormatError):
    """What lies where a record should begin is none."""

class RecordQueue:
    """The kernel's records, held until they can be taken in time order."""

    def __init__(self, big: bool) -> None: ...
    def add_event(self, event: Event) -> None: ...
    @property
    def latest(self) -> int:
        """The largest time seen."""
    @property
    def queued_bytes(self) -> int:
        """Bytes in the queue."""

class Splitter:
    """One stream of records, fed in chunks that may end anywhere."""

    def __init__(self, queue: RecordQueue) -> None: ...
    @property
    def latest(self) -> int:
        """The time of the last record."""
    @property
    def count(self) -> int:
        """How many records it has cut."""
    @property
    def inside_record(self) -> bool: ...
    def feed(self, chunk: bytes) -> None: ...
    def skip(self, count: int) -> None:
        """Leaves out the payload that follows the last record."""
    def take_rest(self) -> bytes:
        """After NoRecord: what was fed, from that place on.

        A sample just before it that ends in zeros may lie partly in the same hole. It is taken
        out of the queue, and comes first.
        """
    def next_tool_record(self) -> tuple[int, bytes] | None:
        """Queues the kernel's records up to one of perf's own. None when the chunk is used up."""
