"""Shows the stacks in a log as `stack` shows those of dumps."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from unspool.diagnosis.logged import with_cause
from unspool.outputs.threads import View
from unspool.profile.signature import Buckets
from unspool.sources.dump.opening import is_archive, is_dump
from unspool.sources.log.entries import entries_in, pieces_of
from unspool.sources.log.naming import LogNamer
from unspool.sources.log.places import Places
from unspool.sources.log.stacks import Collector, LoggedStack
from unspool.sources.threads import Unwinder, code_at_fault
from unspool.sources.unwinding import Unwinding

_JUDGED_BY = 4096  # bytes


def logged_stacks(path: Path, name: str, namer: LogNamer) -> Iterator[LoggedStack]:
    batches = entries_in(pieces_of(path, name), name, namer.places.warn)
    return Collector(name, namer).stacks(chain.from_iterable(batches))


def stacks_if_log(
    path: Path, unwinder: Unwinder, unwinding: Unwinding, exe: Path | None
) -> Iterator[LoggedStack] | None:
    """None unless it is a file of text with a stack in it. A console's can have a few NULs."""
    try:
        if str(path) == "-" or not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(_JUDGED_BY)
    except OSError:
        return None
    if is_dump(start) or is_archive(start) or 4 * start.count(0) >= len(start):
        return None
    namer = LogNamer(Places(unwinder, exe, []), unwinding.lines, unwinding.tail_calls)
    found = logged_stacks(path, str(path), namer)
    return chain([first], found) if (first := next(found, None)) else None


def shown(
    logged: LoggedStack, view: View, buckets: Buckets | None, disassemble: bool = False
) -> Iterator[str]:
    """With `buckets` it is counted there instead, unless it is not of the thread that crashed."""
    stack = with_cause(logged.stack, logged.arch)
    if buckets is None:
        has_registers = stack.snapshot and stack.snapshot.registers
        fault = code_at_fault(stack) if disassemble and has_registers else None
        return view.threads(logged.arch, [stack], fault)
    if not logged.is_bystander:
        buckets.add(stack)
    return iter(())
