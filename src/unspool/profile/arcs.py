"""A profile as a call graph: the cost of each source line, and of each call that it makes."""

from array import array
from collections import Counter, defaultdict
from typing import NamedTuple

from unspool.frames import End, Frame, Kind, printable
from unspool.profile.expansion import expanded, reentries
from unspool.profile.model import Profile
from unspool.profile.totals import packed, roots_of
from unspool.profile.weights import Weights


class Line(NamedTuple):
    function: int  # in CallGraph.functions
    file: str | None = None
    number: int | None = None
    inline: bool = False


Arc = tuple[int, int]  # the caller's line in CallGraph.lines, and the function that it calls


class Flow(NamedTuple):
    """One event's weights.

    A sample is in the `inclusive` cost of only the outermost arc into each function on its stack.
    So the arcs into a function add up to its total, however it recurs.
    """

    own: Counter[int]  # by line
    inclusive: Counter[Arc]
    crossing: Counter[Arc]  # a sample counts each time that the arc is on its stack
    entering: Counter[Arc]  # of the samples whose innermost real frame it leads to


class CallGraph:
    """Every stack hangs under its command and, if it was cut, the reason, as if they had called it.

    `stacks` are all that `flow` will be asked about.
    """

    def __init__(self, profile: Profile, stacks: list[int]) -> None:
        self._stacks = profile.stacks
        self.functions: list[tuple[str, str]] = []  # label, and the path of its module
        self.lines: list[Line] = []
        self._functions: dict[tuple[str, str], int] = {}
        self._lines: dict[Line, bytes] = {}
        self._pieces = [
            b"".join(map(self._line_of, reversed(frames))) for frames in profile.frames_in(stacks)
        ]
        self._reasons = [
            b"".join(self._root(name, "[cut]") for name in roots_of(end)) for end in End
        ]

    def _function(self, label: str, module_name: str, module: str) -> int:
        number = self._functions.setdefault((label, module_name), len(self.functions))
        if number == len(self.functions):
            self.functions.append((label, module))
        return number

    def _packed(self, line: Line) -> bytes:
        if line not in self._lines:
            self._lines[line] = packed(len(self.lines))
            self.lines.append(line)
        return self._lines[line]

    def _line_of(self, frame: Frame) -> bytes:
        function = self._function(frame.label, frame.module_name, printable(frame.module or ""))
        return self._packed(Line(function, frame.file, frame.line, frame.kind is Kind.INLINE))

    def _root(self, name: str, module: str) -> bytes:
        return self._packed(Line(self._function(name, module, module)))

    def flow(self, weights: Weights) -> Flow:
        commands = defaultdict[str, Counter[int]](Counter)
        for (_, _, comm), by_stack in weights.items():
            commands[printable(comm or "[program]")].update(by_stack)
        flow = Flow(Counter(), Counter(), Counter(), Counter())
        for comm, by_stack in commands.items():
            self._add(flow, self._root(comm, "[command]"), by_stack)
        return flow

    def _add(self, flow: Flow, root: bytes, weights: Counter[int]) -> None:
        roots = [root + reason for reason in self._reasons]
        back, lines, leaves = expanded(self._stacks, array("I", weights), self._pieces, roots)
        function_of = [line.function for line in self.lines]
        functions = array("I", map(function_of.__getitem__, lines))
        below = [0] * len(back)
        for node, weight in zip(leaves, weights.values(), strict=True):
            below[node] += weight
            flow.own[lines[node]] += weight
            while self.lines[lines[node]].inline:
                node -= back[node]
            if node:
                flow.entering[lines[node - back[node]], functions[node]] += weight
        again = reentries(back, functions)
        for node in range(len(back) - 1, 0, -1):
            parent, weight = node - back[node], below[node]
            below[parent] += weight
            arc = lines[parent], functions[node]
            flow.crossing[arc] += weight
            if not again[node]:
                flow.inclusive[arc] += weight
