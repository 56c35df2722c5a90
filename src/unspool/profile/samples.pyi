from array import array
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

K = TypeVar("K")

class Task(NamedTuple):
    """What many samples have in common."""

    event: str
    pid: int | None
    tid: int | None
    comm: str | None

class Sample:
    """It cannot be changed."""

    pid: int | None
    tid: int | None
    comm: str | None
    time_ns: int | None
    cpu: int | None
    event: str
    period: int
    stack: int  # in the profile's StackTree

    def __init__(
        self,
        pid: int | None,
        tid: int | None,
        comm: str | None,
        time_ns: int | None,
        cpu: int | None,
        event: str,
        period: int,
        stack: int,
    ) -> None: ...
    @property
    def task(self) -> Task: ...
    def as_dict(self) -> dict[str, Any]: ...
    def replace(self, **changes: object) -> Sample: ...
    def with_stack(self, stack: int) -> Sample:
        """As `replace`, quickly enough for every sample."""

class Timeline:
    """Samples in columns, for an output that shows each one. The columns are only to be read."""

    tasks: list[Task]  # in the order of their first samples
    task_numbers: array[int]  # positions in `tasks`
    stacks: array[int]
    times: array[int]  # 0 for a sample that has none
    periods: list[int]

    def __len__(self) -> int: ...
    def add(self, samples: list[Sample]) -> None: ...
    def split(self, key: Callable[[Task], K]) -> dict[K, Timeline]:
        """By the key of each sample's task. The parts share `tasks`."""
    def time_range(self) -> range:
        """From the earliest sample to the latest. Empty if none has a time."""
    def in_order(self, default_time: int) -> Timeline:
        """Gives `default_time` to the samples that have none, and returns all sorted by time."""
