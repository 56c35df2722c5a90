"""Why a thread crashed and what it waits for, as text or for JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from unspool.frames import printable
from unspool.stacks import CauseKind, Stack, Wait

_WORDS = {CauseKind.EXCEPTION: "uncaught exception", CauseKind.SIGNAL: "a signal"}


def diagnosis_as_json(stack: Stack) -> dict[str, Any]:
    cause, wait = stack.cause, stack.waits_for
    return {
        "cause": cause._asdict() if cause else None,
        "waits_for": wait._asdict() | {"lock": hex(wait.lock)} if wait else None,
    }


def diagnosis_lines(stack: Stack) -> Iterator[str]:
    """For under a thread's heading."""
    if cause := stack.cause:
        words = _WORDS.get(cause.kind) or cause.kind.replace("-", " ")
        message = cause.message or (
            "nothing shows a fault" if cause.kind is CauseKind.SIGNAL else ""
        )
        yield printable(f"  Cause: {words}" + f": {message}" * bool(message))
    if stack.waits_for:
        yield f"  Waits for {_held(stack.waits_for)}"


def _held(wait: Wait) -> str:
    mutex = f"the mutex {printable(wait.name)} at" if wait.name else "the mutex at"
    holder = f"which thread {wait.owner} holds" if wait.owner else "which records no owner"
    return f"{mutex} {wait.lock:#x}, {holder}"


def deadlock_lines(stacks: Sequence[Stack]) -> Iterator[str]:
    """A paragraph for each cycle of threads that wait for each other."""
    waits = {stack.tid: stack.waits_for for stack in stacks if stack.tid and stack.waits_for}
    while waits:
        tid: int | None = next(iter(waits))
        chain: dict[int, Wait] = {}
        while tid and tid in waits:
            chain[tid] = waits.pop(tid)
            tid = chain[tid].owner
        if tid in chain:  # those before it only wait for the cycle
            cycle = list(chain)[list(chain).index(tid) :]
            yield f"Deadlock of {len(cycle)} thread{'s' * (len(cycle) > 1)}:"
            yield from (f"  {each} waits for {_held(chain[each])}" for each in cycle)
            yield ""
