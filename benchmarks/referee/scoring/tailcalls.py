"""Judges the tail-call frames of an answer against the jumps that really ran."""

from collections.abc import Iterator
from typing import NamedTuple

from ..corpus import Case
from ..inputs.samples import Sample
from .verdict import Frame, TailCall, aligned

_ELFV2_LOCAL_ENTRY = 8  # a call from the same file skips the two instructions that set r2


class TailVerdict(NamedTuple):
    """Of one activation, in run-time addresses."""

    shown: int
    invented: list[int]  # positions among the frames shown
    executed: int  # named functions that were left for another named function
    restored: int  # how many of those were shown


def judge_trail(
    entered: list[int], named: set[int], current: int | None, shown: list[int | None]
) -> TailVerdict:
    """Compares the function starts shown, innermost first, with the addresses entered, in order.

    named holds those of entered that start a named function. current is the start of the function
    that now runs in the activation, if that has a name: its last entry was not left by a jump.
    """
    earlier = entered[::-1]
    if current in earlier:
        earlier = earlier[earlier.index(current) + 1 :]
        executed = {start for start in earlier if start in named}
    else:
        executed = set([start for start in entered if start in named][:-1])
    invented, true = [], set()
    for position, start in enumerate(shown):
        if start in earlier:
            earlier = earlier[earlier.index(start) + 1 :]
            true.add(start)
        else:
            invented.append(position)
    return TailVerdict(len(shown), invented, len(executed), len(executed & true))


def _owner(case: Case, address: int) -> int | None:
    module = case.module_at(address)
    start = case.symbols(module).owner(address - module.bias) if module else None
    return module.bias + start if module and start is not None else None


def _canonical(case: Case, address: int) -> int:
    """A PPC64 ELFv2 function's two entry points are one start."""
    if case.arch.name == "ppc64le" and _owner(case, address) == address - _ELFV2_LOCAL_ENTRY:
        return address - _ELFV2_LOCAL_ENTRY
    return address


def _start(case: Case, call: TailCall, entered: list[int]) -> int | None:
    module = next((m for m in case.modules if m.path == call.module), None)
    if module is None or call.start is None:
        return None
    start = _canonical(case, module.bias + call.start & case.arch.code_mask)
    if case.arch.name == "ppc64le" and start not in entered and _owner(case, start) is None:
        return start + _ELFV2_LOCAL_ENTRY
    return start


def judge_tail_calls(sample: Sample, answer: list[Frame]) -> Iterator[tuple[int, TailVerdict]]:
    """For each frame of an exact answer up to main, its position in the answer and a verdict."""
    case, record = sample.case, sample.case.records[sample.number]
    if record.trails is None or case.hops is None:
        return
    frames, trampolines = record.truth
    for index, (position, frame) in enumerate(aligned(record.truth, answer)):
        latest = record.trails[position]
        if position == len(frames) - 1 or (
            case.hops[latest].before is None and not frame.tail_calls
        ):
            continue
        entered = [_canonical(case, address) for address in case.trail(latest)]
        named = {address for address in entered if _owner(case, address) == address}
        interrupted = position == 0 or position - 1 in trampolines
        current = _owner(case, frame.address - (not interrupted))
        shown = [_start(case, call, entered) for call in frame.tail_calls]
        yield index, judge_trail(entered, named, current, shown)
