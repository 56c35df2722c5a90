"""What each instruction of a trace cost, over the whole run.

An exact profile's stacks go down to the line. Stacks that went down to the instruction would be
ten times as many, so these figures are kept beside them, and no filter can narrow them.
"""

from typing import Any, NamedTuple


class Body(NamedTuple):
    """A function's machine code in one file. A clone or a `.cold` part is a body of its own."""

    module: str
    build_id: str | None
    start: int  # in the file's own addresses


class Count(NamedTuple):
    times: int  # that it ran
    own: int  # instructions: those times, and what a PLT stub ran for it
    total: int  # with all that it called, counted once under recursion
    recursions: int  # of its calls, those that the trace has folded into an earlier one


Counts = dict[Body, dict[int, Count]]  # then by address


def add_counts(sums: Counts, more: Counts) -> None:
    for body, by_address in more.items():
        known = sums.setdefault(body, {})
        for address, count in by_address.items():
            before = known.get(address, Count(0, 0, 0, 0))
            known[address] = Count._make(map(sum, zip(before, count, strict=True)))


def as_document(counts: Counts) -> list[dict[str, Any]]:
    """For a callgrind file. docs/exports.md describes it."""
    return [
        {
            "module": body.module,
            "build_id": body.build_id,
            "function_address": body.start,
            "addresses": list(by_address),
            "times": [count.times for count in by_address.values()],
            "self": [count.own for count in by_address.values()],
            "total": [count.total for count in by_address.values()],
            "recursions": [count.recursions for count in by_address.values()],
        }
        for body, by_address in counts.items()
    ]


def from_document(document: list[dict[str, Any]]) -> Counts:
    """Raises LookupError, TypeError or ValueError if it is damaged."""
    counts: Counts = {}
    for each in document:
        body = Body(each["module"], each["build_id"], each["function_address"])
        addresses = each["addresses"]
        figures = [each[key] for key in ("times", "self", "total", "recursions")]
        numbers = [body.start, *addresses, *(n for column in figures for n in column)]
        if not all(type(number) is int and 0 <= number < 1 << 64 for number in numbers):
            raise ValueError("a count is no whole number")
        rows = map(Count._make, zip(*figures, strict=True))
        counts[body] = dict(zip(addresses, rows, strict=True))
    return counts
