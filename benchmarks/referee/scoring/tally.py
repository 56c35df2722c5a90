"""Counts verdicts."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ..inputs.samples import Sample
from .tailcalls import judge_tail_calls
from .verdict import OUTCOMES, Answer, Frame, TailCall, Verdict, judge

VERDICT_KEYS = (*OUTCOMES, "confidently_wrong")
TAIL_KEYS = ("tail_shown", "tail_invented", "tail_executed", "tail_restored")


class Failure(NamedTuple):
    sample: Sample
    answer: list[Frame]
    verdict: Verdict


class Invention(NamedTuple):
    """A tail-call frame for something that did not happen."""

    sample: Sample
    frame: Frame  # the callee's
    call: TailCall


@dataclass
class Tally:
    """The verdicts of one row at one level. Counts are by "samples", VERDICT_KEYS and TAIL_KEYS."""

    arch: str
    level: str
    judges_tail_calls: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    cases: dict[str, Counter[str]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    inventions: list[Invention] = field(default_factory=list)

    def share(self, key: str, of: str = "samples") -> float:
        """From 0 to 1; 0 if there is nothing to take a share of."""
        return self.counts[key] / self.counts[of] if self.counts[of] else 0.0

    def add(self, sample: Sample, answer: Answer) -> None:
        verdict = judge(sample.truth, answer)
        counts = Counter(["samples", verdict.outcome] + ["confidently_wrong"] * verdict.confident)
        if not answer or verdict.outcome != "exact":
            self.failures.append(Failure(sample, answer or [], verdict))
        elif self.judges_tail_calls:
            for index, (shown, invented, executed, restored) in judge_tail_calls(sample, answer):
                numbers = (shown, len(invented), executed, restored)
                counts.update(dict(zip(TAIL_KEYS, numbers, strict=True)))
                frame = answer[index]
                self.inventions += [Invention(sample, frame, frame.tail_calls[n]) for n in invented]
        self.counts.update(counts)
        self.cases.setdefault(sample.case.name, Counter()).update(counts)
