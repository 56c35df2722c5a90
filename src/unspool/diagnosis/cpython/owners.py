"""Which thread each thread state belongs to.

Its anchors tell best. The tid that it records is of the process's own pid namespace, and can be
stale after a fork.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping

from unspool.diagnosis.cpython.placing import NativeFrames
from unspool.diagnosis.cpython.states import State
from unspool.diagnosis.process import Process


class Owners:
    def __init__(self, process: Process, anchors: Mapping[State, int | None]) -> None:
        """`anchors` has each state's innermost."""
        self._process, sp = process, process.arch.abi.stack_pointer
        self._by_anchor = {anchor: state for state, anchor in anchors.items() if anchor}
        self._anchors = sorted(self._by_anchor)
        threads = process.target.threads
        self._tid_by_sp = {t.registers[sp]: t.tid for t in threads if sp in t.registers}
        self._sps = sorted(self._tid_by_sp)
        self._by_tid: dict[int | None, list[State]] = {}
        for state, anchor in anchors.items():
            if (tid := self._tid_below(anchor) or state.tid) is not None:
                self._by_tid.setdefault(tid, []).append(state)

    def _tid_below(self, anchor: int | None) -> int | None:
        """Of the thread whose stack pointer is the nearest below it in the same mapping."""
        if not anchor or not (index := bisect_right(self._sps, anchor)):
            return None
        sp, region = self._sps[index - 1], self._process.region_at(anchor)
        return self._tid_by_sp[sp] if region and region.start <= sp else None

    def presumed(self, tid: int | None) -> list[State]:
        """A thread's, as far as can be told without its frames. Each is given only once."""
        return self._by_tid.pop(tid, [])

    def anchored_in(self, native: NativeFrames) -> list[State]:
        anchors, extent = self._anchors, native.extent
        within = anchors[bisect_left(anchors, extent.start) : bisect_left(anchors, extent.stop)]
        return [self._by_anchor[anchor] for anchor in within if native.span_at(anchor)]
