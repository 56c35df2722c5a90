"""Time spent blocked: a sample taken as a thread left its CPU, weighted by how long it was away."""

from unspool.profile.model import Sample
from unspool.sources.tasks import Tasks

_SWITCH_OUT, _PREEMPTED = 1 << 13, 1 << 14  # in a switch record's `misc`


class Waits:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._waiting: dict[int | None, Sample] = {}  # by tid
        self._ended: set[int] = set()

    def begin(self, sample: Sample) -> None:
        """Leaves out the kernel's own threads, and the last switch of one that has ended."""
        pid, tid = sample.pid or -1, sample.tid or -1
        if tid > 0 and tid not in self._ended and self._tasks.processes[pid].mappings:
            self._waiting[sample.tid] = sample

    def switch(self, tid: int, misc: int, time: int) -> list[Sample]:
        if not misc & _SWITCH_OUT:
            return self._ending(tid, time)
        if misc & _PREEMPTED:  # it could have run on
            self._waiting.pop(tid, None)
        return []

    def fork(self, tid: int) -> None:
        self._ended.discard(tid)

    def exit(self, tid: int) -> None:
        self._ended.add(tid)
        self._waiting.pop(tid, None)

    def _ending(self, tid: int | None, time: int) -> list[Sample]:
        sample = self._waiting.pop(tid, None)
        if not sample or not sample.time_ns or time <= sample.time_ns:
            return []
        return [sample.replace(time_ns=time, period=time - sample.time_ns)]

    def unfinished(self, time: int) -> list[Sample]:
        """The waits that outlast the recording, up to its end."""
        return [sample for tid in list(self._waiting) for sample in self._ending(tid, time)]
