"""Prints tallies, with their failures explained."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import TypeVar

from ..corpus import Case
from .tally import TAIL_KEYS, VERDICT_KEYS, Failure, Invention, Tally

_T = TypeVar("_T")
_HEADING = "arch      level     samples   exact%   short%   wrong% missing%  confidently wrong%"
_TAIL_HEADING = "  tail calls shown  invented  restored%"


def spread(items: list[_T], count: int) -> list[_T]:
    """Up to count items, evenly spaced, since neighbours tend to share a cause."""
    count = min(count, len(items))
    return [items[n * len(items) // count] for n in range(count)]


def describe(case: Case, address: int, is_return: bool = False) -> str:
    module = case.module_at(address - is_return)
    if module is None:
        return f"{address:#x}"
    at = address - module.bias
    text = f"{address:#x} {module.path.rpartition('/')[2]}+{at:#x}"
    function = case.symbols(module).at(at - is_return)
    return f"{text} {function.name}+{at - function.address:#x}" if function else text


def _stacks(failure: Failure) -> tuple[list[str], list[str]]:
    """The true stack and the answer."""
    case, truth = failure.sample.case, failure.sample.truth
    expected = [describe(case, address, n > 0) for n, address in enumerate(truth.frames)]
    got = [
        f"{describe(case, frame.address, n > 0)} [{frame.method}]".removesuffix(" []")
        for n, frame in enumerate(failure.answer[: len(expected)])
    ]
    for position in truth.trampolines:
        expected[position] += " (trampoline, optional)"
    return expected, got


def _failure_object(failure: Failure) -> dict[str, object]:
    expected, got = _stacks(failure)
    return {
        "sample": failure.sample.label,
        "time_ns": failure.sample.time_ns,
        "outcome": failure.verdict.outcome,
        "good_frames": failure.verdict.good,
        "expected": expected,
        "got": got,
    }


def _invention_object(invention: Invention) -> dict[str, object]:
    sample, frame, call = invention
    case, record = sample.case, sample.case.records[sample.number]
    position = record.truth.frames.index(frame.address)
    trail = case.trail(record.trails[position]) if record.trails else []
    start = "?" if call.start is None else f"{call.start:#x}"
    return {
        "sample": sample.label,
        "time_ns": sample.time_ns,
        "shown": f"{call.module}+{start} {call.name or ''}".rstrip(),
        "above": describe(case, frame.address, position > 0),
        "entered": " > ".join(describe(case, address) for address in trail),
    }


def as_json(tally: Tally, failures: int = 0) -> str:
    def numbers(counts: Counter[str]) -> dict[str, int]:
        keys = ("samples", *VERDICT_KEYS, *(TAIL_KEYS if tally.judges_tail_calls else ()))
        return {key: counts[key] for key in keys}

    row = {
        "arch": tally.arch,
        "level": tally.level,
        **numbers(tally.counts),
        "cases": {name: numbers(counts) for name, counts in tally.cases.items()},
        "failures": [_failure_object(failure) for failure in spread(tally.failures, failures)],
    }
    if tally.judges_tail_calls:
        row["inventions"] = [_invention_object(i) for i in spread(tally.inventions, failures)]
    return json.dumps(row)


def heading(tail_calls: bool) -> str:
    return _HEADING + _TAIL_HEADING * tail_calls


def _failure_lines(failure: Failure) -> Iterator[str]:
    sample, _, verdict = failure
    expected, got = _stacks(failure)
    yield f"  {verdict.outcome}: {sample.label}, time_ns {sample.time_ns}, pc {expected[0]}"
    width = max(map(len, expected))
    rows = zip_longest(["expected", *expected], ["got", *got], fillvalue="-")
    for n, (want, have) in enumerate(rows, -1):
        yield f"    {'>' if n == verdict.good else ' '} {want:{width}} | {have}"


def _invention_lines(invention: Invention) -> Iterator[str]:
    detail = _invention_object(invention)
    yield f"  invented tail call: {detail['sample']}, time_ns {detail['time_ns']}"
    for key in ("shown", "above", "entered"):
        yield f"      {key:8}{detail[key]}"


def as_text(tally: Tally, failures: int = 0) -> str:
    """The tally's line of the table, then up to so many failures and as many inventions."""
    counts = tally.counts
    row = f"{tally.arch:10}{tally.level:9}{counts['samples']:8}"
    row += "".join(f"{100 * tally.share(key):9.3f}" for key in VERDICT_KEYS[:-1])
    row += f"{100 * tally.share('confidently_wrong'):20.3f}"
    if tally.judges_tail_calls:
        restored = 100 * tally.share("tail_restored", of="tail_executed")
        row += f"{counts['tail_shown']:18}{counts['tail_invented']:10}{restored:11.1f}"
    lines = [row]
    for failure in spread(tally.failures, failures):
        lines += _failure_lines(failure)
    for invention in spread(tally.inventions, failures):
        lines += _invention_lines(invention)
    return "\n".join(lines)
