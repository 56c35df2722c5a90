"""One short summary of any number of recordings, in which each piece of advice is given once."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from unspool.frames import End
from unspool.origins import as_given
from unspool.reports import summary
from unspool.reports.naming_advice import advice_on_names
from unspool.reports.summary import FILES_LISTED, FILES_NAMED, Diagnosis, abridged
from unspool.sources.recording import Recording, SampledRecording

_FIGURE = re.compile(r"[0-9][0-9,.]*")
_REMARKS_SHOWN = 4


@dataclass
class Findings:
    """What a recording's summary is made of. It travels from a worker."""

    source: str
    remarks: list[str]
    ends: Counter[End] = field(default_factory=Counter)  # none unless it was unwound
    advice: dict[End, str] = field(default_factory=dict)
    blamed: dict[End, Counter[str]] = field(default_factory=dict)  # stacks, by a file's problem
    problems: list[str] = field(default_factory=list)
    scanned: int = 0
    lost: int = 0
    loss_advice: str = ""

    @classmethod
    def of(cls, recording: Recording) -> Self:
        """Once it has been read."""
        found = cls(recording.name, list(recording.remarks()))
        if not isinstance(recording, SampledRecording):
            return found
        found.remarks[:0] = advice_on_names(recording)
        for end, steps in summary.last_steps(recording).items():
            found.ends[end] = steps.total()
            if end is End.OUTERMOST:
                continue
            if advice := summary.advice_on(recording, end, steps):
                found.advice[end] = advice
            blamed = summary.files_to_blame(recording, end, steps)
            found.blamed[end] = Counter({as_given(problem): n for problem, n in blamed.items()})
        found.problems = list(map(as_given, summary.file_problems(recording)))
        found.scanned = summary.count_scanned(recording)
        found.lost, found.loss_advice = recording.lost, recording.loss_advice
        return found


class _Advice(NamedTuple):
    stacks: int
    text: str


class _Remark(NamedTuple):
    source: str
    text: str


class AllFindings:
    """`reworded` gives the paths in a worker's message as the user gave them."""

    def __init__(self, reworded: Callable[[str], str]) -> None:
        self._reworded = reworded
        self._ends, self._problems = Counter[End](), Counter[str]()
        self._advice: dict[End, _Advice] = {}  # of the recording with most such stacks
        self._blamed = defaultdict[End, Counter[str]](Counter)
        self._scanned, self._lost, self._loss_advice = 0, 0, ""
        # By their words without their figures: the first of each kind, and how many there are.
        self._remarks: dict[str, _Remark] = {}
        self._alike = Counter[str]()

    def add(self, found: Findings) -> None:
        self._ends.update(found.ends)
        self._problems.update(map(self._reworded, found.problems))
        for end, text in found.advice.items():
            if end not in self._advice or found.ends[end] > self._advice[end].stacks:
                self._advice[end] = _Advice(found.ends[end], text)
        for end, blamed in found.blamed.items():
            self._blamed[end].update({self._reworded(each): n for each, n in blamed.items()})
        self._scanned += found.scanned
        if found.lost:
            self._lost, self._loss_advice = self._lost + found.lost, found.loss_advice
        for text in found.remarks:
            self._remarks.setdefault(kind := _FIGURE.sub("", text), _Remark(found.source, text))
            self._alike[kind] += 1

    def _files(self, end: End) -> list[str]:
        return [problem for problem, _ in self._blamed[end].most_common()]

    def _other_lines(self) -> Iterable[str]:
        yield from summary.loss_lines(self._lost, self._loss_advice)
        for kind, count in self._alike.most_common(_REMARKS_SHOWN):
            source, text = self._remarks[kind]
            yield f"{source}{f' (and {count - 1:,} more like it)' * (count > 1)}: {text}"
        if (more := len(self._alike) - _REMARKS_SHOWN) > 0:
            yield f"{more:,} more remarks are in the summaries of single recordings"

    def diagnosis(self, heading: str, remarks: list[str]) -> Diagnosis:
        """The summary begins with `heading`. It and the notes end in `remarks`."""
        problems = [problem for problem, _ in self._problems.most_common()]
        others, lines, blamed = [*self._other_lines(), *remarks], [heading], []
        if self._ends:
            lines += summary.stack_lines(self._ends, self._scanned)
        cut = [end for end, _ in self._ends.most_common() if end is not End.OUTERMOST]
        if cut:
            blamed = self._files(cut[0])
            lines += [f"{cut[0]}: {self._advice[cut[0]].text}"] if cut[0] in self._advice else []
        advice: dict[End, list[str]] = {
            end: list(abridged(self._files(end), FILES_LISTED)) for end in cut
        }
        for end, each in self._advice.items():
            advice[end].insert(0, each.text)
        return Diagnosis(
            summary=[*lines, *abridged(blamed + problems, FILES_NAMED), *others],
            advice=advice,
            notes=[*abridged(problems, FILES_LISTED), *others],
        )
