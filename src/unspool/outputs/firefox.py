"""The Firefox Profiler's processed format, with its names resolved."""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from unspool.frames import End, Frame, Kind, Method, printable
from unspool.memo import numbering
from unspool.profile.expansion import expanded
from unspool.profile.model import Profile, Sample
from unspool.profile.totals import packed, roots_of

_VERSION, _GECKO_VERSION = 66, 32  # the profiler upgrades older versions as it loads them
_CATEGORIES = {"Other": "grey", "User": "yellow", "Kernel": "orange", "Cut stack": "red"}
_USER, _KERNEL, _CUT = 1, 2, 3
_LIBRARY = 1  # a type of resource

Tracks = dict[tuple[int | None, int | None, str | None], list[Sample]]  # by pid, tid, else comm


def tracks_by_event(profile: Profile) -> dict[str, Tracks]:
    events = defaultdict[str, Tracks](lambda: defaultdict(list))
    for batch in profile.batches():
        for sample in batch:
            pid, tid, comm = sample[:3]
            events[sample.event][pid, tid, comm if tid is None else None].append(sample)
    return dict(events)


def _table(names: str, rows: Iterable[Sequence[object]], **constants: object) -> dict[str, Any]:
    """The format keeps a list for each column."""
    rows, keys = list(rows), names.split()
    columns = list(zip(*rows, strict=True)) or [()] * len(keys)
    table: dict[str, Any] = dict(zip(keys, columns, strict=True))
    return table | {key: [v] * len(rows) for key, v in constants.items()} | {"length": len(rows)}


class _Tables:
    """Frames have lines but no addresses, which are of use only with a symbol server."""

    def __init__(self, steps: list[tuple[Frame, ...]]) -> None:
        self._frames, self._symbols, self._libraries = numbering(), numbering(), numbering()
        self._functions = numbering()  # by label and module name
        self._library_of: dict[int, int] = {}
        self._named: dict[tuple[str | None, str | None], int] = {}
        functions = [[self._function(frame) for frame in frames] for frames in steps]
        files = Counter(
            (function, frame.file)
            for numbers, frames in zip(functions, steps, strict=True)
            for function, frame in zip(numbers, frames, strict=True)
            if frame.file
        )
        self._file_of = dict(key for key, _ in reversed(files.most_common()))  # it can have but one
        self.pieces = list(map(self._piece, functions, steps))
        self.roots = [b"".join(map(self._root, roots_of(end))) for end in End]

    def _function(self, frame: Frame) -> int:
        if (number := self._named.get((frame.function, frame.module))) is None:
            number = self._functions[frame.label, frame.module_name]
            if frame.module:
                self._library_of.setdefault(number, self._libraries[frame.module, frame.build_id])
            if frame.function:
                self._named[frame.function, frame.module] = number
        return number

    def _root(self, name: str) -> bytes:
        function = self._function(Frame(0, Kind.CALL, Method.CALLCHAIN, name))
        return packed(self._frames[function, _CUT, None, 0, None])

    def _piece(self, functions: list[int], frames: tuple[Frame, ...]) -> bytes:
        numbers, depth, symbol = array("I"), 0, None
        for function, frame in zip(functions[::-1], frames[::-1], strict=True):
            if frame.kind is Kind.INLINE:
                depth += 1
            else:
                depth, library = 0, self._library_of.get(function)
                start = (frame.function_address or 0) & 0x7FFF_FFFF
                symbol = None if library is None else self._symbols[library, start, function]
            line = frame.line if frame.file == self._file_of.get(function) else None
            category = _KERNEL if frame.kind is Kind.KERNEL else _USER
            numbers.append(self._frames[function, category, line, depth, symbol])
        return bytes(numbers)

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
        symbols = [(library, start, names[n]) for library, start, n in self._symbols]
        return {
            "frameTable": _table(
                "func category line inlineDepth nativeSymbol",
                self._frames,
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


def _times(samples: list[Sample], start: int, end: int) -> list[float]:
    """In milliseconds, having sorted the samples.

    Those with no time come at the recording's `end`. If none has a time, they are 1 ms apart.
    """
    if not end:
        return list(range(len(samples)))
    samples.sort(key=lambda sample: sample.time_ns or end)
    return [((sample.time_ns or end) - start) // 1000 / 1000 for sample in samples]


def _interval(times: list[float]) -> float:
    gaps = sorted(later - earlier for earlier, later in pairwise(times[:1000]))
    return max(round(gaps[len(gaps) // 2], 3), 0.001) if gaps else 1


def _weights(
    profile: Profile, event: str, samples: list[Sample], by_period: bool
) -> dict[str, Any]:
    if profile.weighs_nanoseconds(event, by_period):
        return {"weightType": "tracing-ms", "weight": [sample.period / 1e6 for sample in samples]}
    weights = [sample.period for sample in samples] if profile.weighs_periods(by_period) else None
    return {"weightType": "samples", "weight": weights}


def firefox_json(profile: Profile, events: dict[str, Tracks], by_period: bool) -> bytes:
    """Each thread has a track for each event, since events are never added up."""
    tracks = [
        (event, pid, tid, samples)
        for event, by_thread in events.items()
        for (pid, tid, _), samples in (by_thread or {(None, None, None): []}).items()
    ]
    known = [sample.time_ns for *_, samples in tracks for sample in samples if sample.time_ns]
    start, end = min(known, default=0), max(known, default=0)
    times = [_times(samples, start, end) for *_, samples in tracks]
    stacks = array("I", [sample.stack for *_, samples in tracks for sample in samples])
    tables = _Tables(profile.frames_in(stacks))
    back, frames, leaves = expanded(profile.stacks, stacks, tables.pieces, tables.roots)
    commands = [printable(s[-1].comm or "[unknown]") if s else "[no samples]" for *_, s in tracks]
    processes: dict[int | None, str] = {}
    for (_, pid, tid, _), command in zip(tracks, commands, strict=True):
        if pid == tid or pid not in processes:
            processes[pid] = command
    threads: list[dict[str, Any]] = []
    done, seen = 0, Counter[int | None]()
    for (event, pid, tid, samples), command, when in zip(tracks, commands, times, strict=True):
        nodes, done = leaves[done : done + len(samples)], done + len(samples)
        seen[tid] += 1
        threads.append(
            {
                "name": f"{command} ({printable(event)})" if len(events) > 1 else command,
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
                    "stack": [None if node < 0 else node for node in nodes],
                    "time": when,
                    **_weights(profile, event, samples, by_period),
                    "length": len(samples),
                },
            }
        )
    meta = {
        "product": printable(profile.source),
        "importedFrom": "unspool",
        "interval": _interval(max(times, key=len)),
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
    tree = {"frame": frames.tolist(), "prefixOffset": back.tolist(), "length": len(back)}
    shared = tables.shared() | {"stackTable": tree}
    document = {"meta": meta, "libs": tables.libraries(), "shared": shared, "threads": threads}
    return json.dumps(document, separators=(",", ":"), check_circular=False).encode()
