"""Callgrind's format, for KCachegrind and callgrind_annotate."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from unspool import __version__
from unspool.frames import printable
from unspool.profile.arcs import Arc, CallGraph, Flow
from unspool.profile.model import CALLS, INSTRUCTIONS, Profile
from unspool.profile.stored import stored_lines
from unspool.profile.weights import Weights, stacks_of

_UNKNOWN = "???"


class _Position(NamedTuple):
    file: str
    line: int


class _Record(NamedTuple):
    """A line's own costs, or those of its calls to one function."""

    line: int
    costs: list[int]
    callee: int | None = None
    calls: int = 0


class _Names:
    """Spells a name once, with a number that stands for it afterwards."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, name: str) -> str:
        if name in self._numbers:
            return f"({self._numbers[name]})"
        self._numbers[name] = len(self._numbers) + 1
        return f"({len(self._numbers)}) " + (rf"\x20{name[1:]}" if name[0] == " " else name)


def _distinct(name: str, taken: set[str], ending: str) -> str:
    while name in taken:
        name += ending
    taken.add(name)
    return name


def _file(path: str) -> str:
    """callgrind_annotate cuts its working directory from a caller's file but not from a callee's,
    and then takes them for two. No working directory begins with "/./"."""
    return printable(f"/.{path}" if path.startswith("/") else path)


class _Body:
    def __init__(self, graph: CallGraph, flows: list[Flow], calls: Counter[Arc] | None) -> None:
        """`calls` are None in a sampled profile."""
        self._graph, self._flows, self._calls = graph, flows, calls
        self._objects, self._files, self._names = _Names(), _Names(), _Names()
        self._own, self._arcs = defaultdict[int, set[int]](set), defaultdict[int, set[Arc]](set)
        self._recursive: set[int] = set()
        for flow in flows:
            for line in flow.own:
                self._own[graph.lines[line].function].add(line)
            self._recursive.update(
                callee
                for (line, callee), weight in flow.crossing.items()
                if weight > flow.inclusive[line, callee]
            )
        arcs = {arc for flow in flows for arc in flow.crossing}.union(calls or ())
        for line, callee in arcs:
            self._arcs[graph.lines[line].function].add((line, callee))
        self._used = sorted({*self._own, *self._arcs, *(callee for _, callee in arcs)})
        self._homes = self._find_homes()
        self._labels = self._find_labels()

    def _find_homes(self) -> dict[int, _Position]:
        """The file that most of a function's lines are in, and the first of them."""
        found = defaultdict[int, dict[str, list[int]]](lambda: defaultdict(list))
        for line in self._graph.lines:
            if line.file:
                found[line.function][line.file].append(line.number or 0)
        homes = dict.fromkeys(self._used, _Position(_UNKNOWN, 0))
        for function, files in found.items():
            file = max(files, key=lambda file: len(files[file]))
            homes[function] = _Position(_file(file), min(filter(None, files[file]), default=0))
        return homes

    def _find_labels(self) -> dict[int, str]:
        """callgrind_annotate knows a function by its file and name, whatever its module."""
        taken, labels = defaultdict[str, set[str]](set), {}
        for function in self._used:
            label, module = self._graph.functions[function]
            ending = f" ({module.rpartition('/')[2] or _UNKNOWN})"
            labels[function] = _distinct(label, taken[self._homes[function].file], ending)
        return labels

    def _position(self, line: int) -> _Position:
        function, file, number, _ = self._graph.lines[line]
        if file:
            return _Position(_file(file), number or 0)
        return _Position(self._homes[function].file, 0)

    def _calls_from(self, function: int) -> dict[tuple[_Position, int], list[Arc]]:
        """By where they are made, and by callee."""
        home, arcs = self._homes[function].file, sorted(self._arcs[function])
        # Each record must claim a call, so cost that came with none joins one that has some.
        counted = {to: line for line, to in arcs if self._calls and self._calls[line, to]}
        found = defaultdict[tuple[_Position, int], list[Arc]](list)
        for line, callee in arcs:
            has_calls = self._calls and self._calls[line, callee]
            position = self._position(line if has_calls else counted.get(callee, line))
            # callgrind_annotate totals a function's lines in another file by the calls that
            # they make, of which a recursive function has several on one stack.
            if position.file != home and function in self._recursive:
                position = _Position(home, 0)
            found[position, callee].append((line, callee))
        return found

    def _heading(self, function: int, keys: tuple[str, str, str]) -> str:
        _, module = self._graph.functions[function]
        names = (
            self._objects(module or _UNKNOWN),
            self._files(self._homes[function].file),
            self._names(self._labels[function]),
        )
        return "".join(f"{key}={name}\n" for key, name in zip(keys, names, strict=True))

    def _function(self, function: int) -> Iterator[str]:
        yield "\n" + self._heading(function, ("ob", "fl", "fn"))
        flows, home = self._flows, self._homes[function].file
        records = defaultdict[str, list[_Record]](list)
        for line in self._own[function]:
            file, number = self._position(line)
            records[file].append(_Record(number, [flow.own[line] for flow in flows]))
        counts = [flow.crossing for flow in flows] if self._calls is None else [self._calls]
        for ((file, number), callee), arcs in self._calls_from(function).items():
            calls = sum(count[arc] for count in counts for arc in arcs)
            costs = [sum(flow.inclusive[arc] for arc in arcs) for flow in flows]
            records[file].append(_Record(number, costs, callee, calls))
        for file in sorted(records, key=lambda file: (file != home, file)):
            if file != home:
                yield f"fi={self._files(file)}\n"
            for number, costs, called, calls in sorted(records[file], key=lambda r: r.line):
                if called is not None:
                    yield self._heading(called, ("cob", "cfi", "cfn"))
                    yield f"calls={max(calls, 1)} {self._homes[called].line}\n"
                yield f"{number} {' '.join(map(str, costs))}\n"
        if records.keys() - {home}:
            yield f"fe={self._files(home)}\n"

    def lines(self) -> Iterator[str]:
        for function in self._used:
            yield from self._function(function)


def callgrind_lines(profile: Profile, events: dict[str, Weights]) -> Iterator[str]:
    """An event is a column of costs, except for an exact profile's calls."""
    graph = CallGraph(profile, stacks_of(events))
    flows = {event: graph.flow(weights) for event, weights in events.items()}
    calls = None
    if profile.exact:
        flows = flows if flows.keys() - {CALLS} else {INSTRUCTIONS: graph.flow({}), **flows}
        calls = flows.pop(CALLS).entering if CALLS in flows else Counter[Arc]()
    yield f"# callgrind format\nversion: 1\ncreator: unspool {__version__}\n"
    yield f"cmd: {printable(profile.source)}\npositions: line\n"
    columns, taken = [], set[str]()
    for event in flows:
        word = re.sub(r"^(?![A-Za-z])", "e", re.sub(r"[^A-Za-z0-9]", "_", event))
        columns.append(
            _distinct("Ir" if profile.exact and event == INSTRUCTIONS else word, taken, "_")
        )
        yield f"event: {columns[-1]} : {printable(event)}\n"
    totals = " ".join(str(flow.own.total()) for flow in flows.values())
    yield f"events: {' '.join(columns)}\nsummary: {totals}\n"
    yield from _Body(graph, list(flows.values()), calls).lines()
    yield f"\ntotals: {totals}\n\n"
    yield from stored_lines(profile, events)
