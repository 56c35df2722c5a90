"""A profile as the page reads it: tables in JSON and columns of numbers, compressed together.

Nothing is summed here, since the page sums anew for each choice of threads and time.
"""

import json
import struct
import sys
import zlib
from array import array
from collections.abc import Mapping
from itertools import accumulate, chain

from unspool.frames import End, Kind, Method, printable
from unspool.memo import Memo, numbering
from unspool.profile.model import OFF_CPU, Profile
from unspool.profile.tally import ByFunction
from unspool.profile.totals import Function


def _planes(column: "array[int]") -> list[bytes]:
    """The lowest byte of each number, then the next, and so on: this compresses far better."""
    data, size = column.tobytes(), column.itemsize
    planes = [data[n::size] for n in range(size)][:: 1 if sys.byteorder == "little" else -1]
    while planes and planes[-1] == bytes(len(column)):
        planes.pop()
    return planes


class Columns:
    """Reads the whole profile. assets/page/unpack.js is the other end."""

    def __init__(self, profile: Profile, by_period: bool) -> None:
        self._profile, self._by_period = profile, by_period
        self._functions: Memo[Function, int] = numbering()
        self._files: Memo[str | None, int] = numbering()
        timeline = profile.timeline()
        self._tasks, tree = timeline.tasks, profile.stacks.excerpt(timeline.stacks)
        weights = timeline.periods if profile.weighs_periods(by_period) else []
        self._columns = {
            "sampleTrack": timeline.task_numbers,
            "sampleTime": timeline.times,
            "sampleWeight": array("Q", weights),
            "nodeBack": tree.back,
            "nodeValue": tree.values,
            "sampleStack": tree.stacks,
        }
        self.steps = tree.steps  # in the order of their frames
        self._read_frames(tree.steps)

    @property
    def events(self) -> list[str]:
        return list(dict.fromkeys(task.event for task in self._tasks))

    @property
    def has_lines(self) -> bool:
        return any(self._columns["frameLine"])

    def _read_frames(self, steps: list[int]) -> None:
        function_of = ByFunction(lambda frame: self._functions[Function.of(frame)]).of
        by_step = list(map(self._profile.frames_of, steps))
        frames = list(chain.from_iterable(by_step))
        kinds, methods = ({value: n for n, value in enumerate(enum)} for enum in (Kind, Method))
        self._columns |= {
            "stepStart": array("I", accumulate(map(len, by_step), initial=0)),
            "frameFunction": array("I", map(function_of, frames)),
            "frameKind": array("B", [kinds[frame.kind] for frame in frames]),
            "frameMethod": array("B", [methods[frame.method] for frame in frames]),
            "frameFile": array("I", [self._files[frame.file] for frame in frames]),
            "frameLine": array("Q", [frame.line or 0 for frame in frames]),
        }

    def packed(self, events: list[str], about: Mapping[str, object]) -> bytes:
        """The page offers `events` in their order. `about` joins the tables."""
        planes = {name: _planes(column) for name, column in self._columns.items()}
        nameless = "" if self._profile.summed else "[unknown]"
        tables = {
            **about,
            "summed": self._profile.summed,
            "exact": self._profile.exact,
            "waiting": OFF_CPU,
            "events": [
                (printable(event), printable(self._profile.unit(event, self._by_period)))
                for event in events
            ],
            "tracks": [
                (printable(task.event), task.pid, task.tid, printable(task.comm or nameless))
                for task in self._tasks
            ],
            "functions": list(self._functions),
            "files": [file and printable(file) for file in self._files],
            "kinds": list(Kind),
            "methods": list(Method),
            "ends": list(End),
            "columns": [(name, len(self._columns[name]), len(planes[name])) for name in planes],
        }
        text = json.dumps(tables, separators=(",", ":")).encode()
        parts = struct.pack("<I", len(text)), text, *chain.from_iterable(planes.values())
        return zlib.compress(b"".join(parts), 1)
