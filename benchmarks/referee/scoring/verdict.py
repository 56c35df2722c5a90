"""Compares an unwinder's answer with the truth."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..corpus import Truth

Outcome = Literal["exact", "short", "wrong", "missing"]
OUTCOMES: tuple[Outcome, ...] = ("exact", "short", "wrong", "missing")


class TailCall(NamedTuple):
    """A function that an unwinder says was entered and then left by a jump."""

    module: str | None
    start: int | None  # in the module's own addresses
    name: str | None = None


class Frame(NamedTuple):
    address: int
    method: str = ""
    tail_calls: tuple[TailCall, ...] = ()  # between it and its caller, innermost first


Answer = list[Frame] | None


class Verdict(NamedTuple):
    outcome: Outcome
    good: int  # how many of the answer's frames were right
    confident: bool = False  # wrong, and the first bad frame was not marked as a scan


def judge(truth: Truth, answer: Answer) -> Verdict:
    if not answer:
        return Verdict("missing", 0)
    good = 0
    for position, address in enumerate(truth.frames):
        if good == len(answer):
            return Verdict("short", good)
        if answer[good].address == address:
            good += 1
        elif position not in truth.trampolines:
            return Verdict("wrong", good, answer[good].method != "scan")
    return Verdict("exact", good)


def aligned(truth: Truth, answer: list[Frame]) -> Iterator[tuple[int, Frame]]:
    """The frames of an exact answer, each with its position in the truth."""
    good = 0
    for position, address in enumerate(truth.frames):
        if answer[good].address == address:
            yield position, answer[good]
            good += 1
