"""The Firefox Profiler's processed format, with its names resolved."""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from unspool.frames import End, Frame, Kind, Method, printable
from unspool.memo import numbering
from unspool.outputs.firefox_frames import FrameRows
from unspool.outputs.numbers import json_indexes, json_milliseconds
from unspool.profile.expansion import expanded
from unspool.profile.model import Profile
from unspool.profile.samples import Task, Timeline
from unspool.profile.tally import ByFunction
from unspool.profile.totals import packed, roots_of

_VERSION, _GECKO_VERSION = 66, 32  # the profiler upgrades older versions as it loads them
_CATEGORIES = {"Other": "grey", "User": "yellow", "Kernel": "orange", "Cut stack": "red"}
_USER, _KERNEL, _CUT = 1, 2, 3
_LIBRARY = 1  # a type of resource
_INTERVAL_SAMPLES = 1000  # that the interval is judged by

Tracks = dict[Task, Timeline]  # a Task has a comm only where it has no tid
_encoded = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def tracks_by_event(profile: Profile) -> dict[str, Tracks]:
    def track_of(task: Task) -> Task:
        return task if task.tid is None else task._replace(comm=None)

    events = defaultdict[str, Tracks](dict)
    for task, samples in profile.timeline().split(track_of).items():
        events[task.event][task] = samples
    return dict(events)


def _json(value: object) -> Iterator[bytes]:
    """Bytes, as the value itself or as one of a dict's, are JSON already."""
    if isinstance(value, dict) and value:
        for n, (key, item) in enumerate(value.items()):
            yield b'%b"%b":' % (b"," if n else b"{", key.encode())
            yield from _json(item)
        yield b"}"
    else:
        yield value if isinstance(value, bytes) else _encoded(value).encode()


def _table(names: str, rows: Iterable[Sequence[object]], **constants: object) -> dict[str, Any]:
    """The format keeps a list for each column."""
    rows, keys = list(rows), names.split()
    columns = list(zip(*rows, strict=True)) or [()] * len(keys)
    table: dict[str, Any] = dict(zip(keys, columns, strict=True))
    for key, value in constants.items():
        table[key] = b"[%b]" % (f"{_encoded(value)},".encode() * len(rows)).removesuffix(b",")
    return table | {"length": len(rows)}


class _Tables:
    """Frames have lines but no addresses, which are of use only with a symbol server."""

    def __init__(self, steps: list[tuple[Frame, ...]]) -> None:
        self._functions: dict[tuple[str, str], int] = {}  # by label and module name
        self._libraries = numbering()
        self._library_of: dict[int, int] = {}
        self._function_of = ByFunction(self._function).of
        frames = list(chain.from_iterable(steps))
        functions = list(map(self._function_of, frames))
        files = Counter(zip(functions, map(attrgetter("file"), frames), strict=True))
        # A function can have but one.
        self._file_of = {n: file for (n, file), _ in reversed(files.most_common()) if file}
        self._frames = FrameRows(self._library_of, self._file_of, user=_USER, kernel=_KERNEL)
        self.pieces = self._frames.of_steps(steps, functions)
        self.roots = [b"".join(map(self._root, roots_of(end))) for end in End]

    def _function(self, frame: Frame) -> int:
        number = self._functions.setdefault((frame.label, frame.module_name), len(self._functions))
        if frame.module:
            self._library_of.setdefault(number, self._libraries[frame.module, frame.build_id])
        return number

    def _root(self, name: str) -> bytes:
        function = self._function_of(Frame(0, Kind.CALL, Method.CALLCHAIN, name))
        return packed(self._frames.of_root(function, _CUT))

    def libraries(self) -> list[dict[str, str | None]]:
        return [
            dict.fromkeys(("name", "debugName"), printable(path.rpartition("/")[2]))
            | dict.fromkeys(("path", "debugPath"), printable(path))
            | {"arch": None, "breakpadId": "", "codeId": build_id}
            for path, build_id in self._libraries
        ]

    def shared(self) -> dict[str, Any]:
        string, source = numbering(), numbering()
        names = [string[label] for label, _ in self._functions]
        functions = [
            (name, self._library_of.get(n, -1), source[file] if file else None)
            for n, name in enumerate(names)
            for file in [self._file_of.get(n)]
        ]
        resources = [(n, string[library["name"]]) for n, library in enumerate(self.libraries())]
        symbols = [(library, start, names[n]) for library, start, n in self._frames.symbols]
        return {
            "frameTable": _table(
                "func category line inlineDepth nativeSymbol",
                self._frames.rows,
                address=-1,
                subcategory=0,
                innerWindowID=0,
                **dict.fromkeys(("column", "originalLocation")),
            ),
            "funcTable": _table(
                "name resource source",
                functions,
                **dict.fromkeys(("isJS", "relevantForJS"), False),
                **dict.fromkeys(("lineNumber", "columnNumber", "originalLocation")),
            ),
            "resourceTable": _table("lib name", resources, host=None, type=_LIBRARY),
            "nativeSymbols": _table("libIndex address name", symbols, functionSize=None),
            "sources": _table(
                "filename",
                [(string[printable(file)],) for file in source],
                **dict.fromkeys(("startLine", "startColumn"), 1),
                **dict.fromkeys(("id", "sourceMapURL", "content")),
            ),
            "sourceLocationTable": _table("source line column", []),
            "stringArray": list(string),
        }


class _Track(NamedTuple):
    task: Task
    samples: Timeline

    @property
    def command(self) -> str:
        """The latest, as a thread may be renamed."""
        if not (samples := self.samples):
            return "[no samples]"
        return printable(samples.tasks[samples.task_numbers[-1]].comm or "[unknown]")


def _tracks(events: dict[str, Tracks]) -> tuple[list[_Track], int | None]:
    """Each in the order of time, and the time of the first sample if any has one.

    Samples with no time come at the recording's end.
    """
    tracks = [
        _Track(task, samples)
        for event, by_task in events.items()
        for task, samples in (by_task or {Task(event, None, None, None): Timeline()}).items()
    ]
    if not (spans := [span for track in tracks if (span := track.samples.time_range())]):
        return tracks, None
    start, last = min(span.start for span in spans), max(span.stop for span in spans) - 1
    return [_Track(track.task, track.samples.in_order(last)) for track in tracks], start


def _times(samples: Timeline, start: int | None) -> bytes:
    """If no sample has a time, they are 1 ms apart."""
    if start is None:
        return json_indexes(array("i", range(len(samples))))
    return json_milliseconds(samples.times, start)


def _interval(samples: Timeline, start: int | None) -> float:
    if start is None:
        return 1
    times = [(time - start) // 1000 / 1000 for time in samples.times[:_INTERVAL_SAMPLES]]
    gaps = sorted(later - earlier for earlier, later in pairwise(times))
    return max(round(gaps[len(gaps) // 2], 3), 0.001) if gaps else 1


def _weights(profile: Profile, track: _Track, by_period: bool) -> dict[str, Any]:
    periods = track.samples.periods
    if profile.weighs_nanoseconds(track.task.event, by_period):
        return {"weightType": "tracing-ms", "weight": [period / 1e6 for period in periods]}
    weights = periods if profile.weighs_periods(by_period) else None
    return {"weightType": "samples", "weight": weights}


def firefox_json(profile: Profile, events: dict[str, Tracks], by_period: bool) -> bytes:
    """Each thread has a track for each event, since events are never added up."""
    tracks, start = _tracks(events)
    stacks = array("I", b"".join(track.samples.stacks for track in tracks))
    tables = _Tables(profile.frames_in(stacks))
    tree = expanded(profile.stacks, stacks, tables.pieces, tables.roots)
    processes: dict[int | None, str] = {}
    for track in tracks:
        if track.task.pid == track.task.tid or track.task.pid not in processes:
            processes[track.task.pid] = track.command
    threads: list[bytes] = []
    done, seen = 0, Counter[int | None]()
    for track in tracks:
        event, pid, tid, count = (
            track.task.event,
            track.task.pid,
            track.task.tid,
            len(track.samples),
        )
        nodes, done = tree.leaves[done : done + count], done + count
        seen[tid] += 1
        thread: dict[str, object] = {
            "name": f"{track.command} ({printable(event)})" if len(events) > 1 else track.command,
            "processName": processes[pid],
            "processType": "default",
            "pid": str(pid or 0),
            "tid": (tid or 0) if seen[tid] == 1 else f"{tid or 0}.{seen[tid]}",
            "isMainThread": pid == tid and seen[tid] == 1,
            **dict.fromkeys(("processStartupTime", "registerTime"), 0),
            **dict.fromkeys(("processShutdownTime", "unregisterTime")),
            "pausedRanges": [],
            "markers": _table("data name startTime endTime phase category", []),
            "samples": {
                "stack": json_indexes(nodes),
                "time": _times(track.samples, start),
                **_weights(profile, track, by_period),
                "length": count,
            },
        }
        threads.append(b"".join(_json(thread)))
    meta = {
        "product": printable(profile.source),
        "importedFrom": "unspool",
        "interval": _interval(max((track.samples for track in tracks), key=len), start),
        **dict.fromkeys(("startTime", "processType"), 0),
        "stackwalk": 1,
        "version": _GECKO_VERSION,
        "preprocessedProfileVersion": _VERSION,
        "categories": [
            {"name": name, "color": color, "subcategories": ["Other"]}
            for name, color in _CATEGORIES.items()
        ],
        "markerSchema": [],
        **dict.fromkeys(("symbolicated", "symbolicationNotSupported"), True),
        **dict.fromkeys(("usesOnlyOneStackType", "sourceCodeIsNotOnSearchfox"), True),
    }
    stack_table = {
        "frame": json_indexes(tree.items),
        "prefixOffset": json_indexes(tree.back),
        "length": len(tree.back),
    }
    document = {
        "meta": meta,
        "libs": tables.libraries(),
        "shared": tables.shared() | {"stackTable": stack_table},
        "threads": b"[%b]" % b",".join(threads),
    }
    return b"".join(_json(document))
