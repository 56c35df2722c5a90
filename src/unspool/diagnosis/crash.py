"""Why a thread crashed: who sent its signal, and which of its frames hold the evidence."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from unspool.diagnosis.faults import Faults
from unspool.diagnosis.process import Activation, Process
from unspool.frames import Frame, Kind
from unspool.modules.locate import VDSO
from unspool.profile.dying import bare_name, is_in_runtime_file, is_raising, kind_by_names
from unspool.sources.target import Thread
from unspool.stacks import Cause, CauseKind, Signal

_DEPTH = 64  # frames in which the evidence is looked for
_FAULTS = "SIGSEGV", "SIGBUS", "SIGILL", "SIGTRAP", "SIGFPE"
_RAISE_DEPTH = 5  # real frames from the system call to abort()
_OWN = "sent by the program itself"


class Diagnosis(NamedTuple):
    cause: Cause
    handlers: int = 0  # how many only passed the crash on


def diagnose(process: Process, thread: Thread, signal: Signal) -> Diagnosis:
    """A crash reporter catches a fault and then raises a signal itself, so these tell the same:

    store                       SIGSEGV from the kernel
    raise < report < [signal] < store    SIGSEGV or SIGABRT from the process itself
    """
    first, *interrupted = [*_parts(process.activations(thread.registers, _DEPTH))] or [[]]
    delivery = thread.delivery
    if delivery and delivery.code > 0:
        if signal.name not in _FAULTS:
            return Diagnosis(Cause(CauseKind.SIGNAL))
        fault = Faults(process, signal, first).raised(delivery.code)
        return Diagnosis(_through_names(process, fault, first))
    if delivery and delivery.sender is not None and delivery.sender != process.target.pid:
        sender = f"process {delivery.sender}" if delivery.sender else "another process"
        return Diagnosis(Cause(CauseKind.SIGNAL, f"sent by {sender}"))
    # A handler that raises its own signal while that is blocked dies once it has returned.
    if signal.name in _FAULTS and (cause := Faults(process, signal, first).shown()):
        return Diagnosis(_through_names(process, cause, first))
    if signal.name not in (*_FAULTS, "SIGABRT") or not _has_raised(process, first):
        is_own = delivery and delivery.sender
        return Diagnosis(Cause(CauseKind.SIGNAL, _OWN if is_own else None))

    handlers = 0
    for part in interrupted:
        if cause := Faults(process, signal, part).shown():
            return Diagnosis(_through_names(process, cause, part), handlers + 1)
        has_same_signal = signal.number in part[0].registers.values() or "abort" in _names(part)
        if not (has_same_signal and _has_raised(process, part)):
            if _only_raises(first):  # it passes on a signal that another has sent
                return Diagnosis(Cause(CauseKind.SIGNAL), handlers + 1)
            break
        first, handlers = part, handlers + 1
    return Diagnosis(_raised_on_purpose(process, signal, first), handlers)


def _parts(frames: Iterator[Activation]) -> Iterator[list[Activation]]:
    """The stack as its signal frames divide it."""
    divided = groupby(frames, lambda each: each.frame.kind is Kind.SIGNAL)
    return (list(part) for is_signal, part in divided if not is_signal)


def _frames(part: Sequence[Activation]) -> Iterator[Frame]:
    return chain.from_iterable(each.frames for each in part)


def _names(part: Sequence[Activation]) -> set[str]:
    """Of the innermost functions."""
    return {bare_name(frame) for frame in _frames(part[:_RAISE_DEPTH])}


def _only_raises(part: Sequence[Activation]) -> bool:
    return any(map(is_raising, _frames(part[:_RAISE_DEPTH]))) and "abort" not in _names(part)


def _has_raised(process: Process, part: Sequence[Activation]) -> bool:
    """A thread that sends itself a signal takes it as that system call returns 0.

    One that is killed is elsewhere, or in a call that has failed or is to be restarted.
    """
    if not part:
        return False
    if "abort" in _names(part):
        return True
    frames = list(_frames(part[:_RAISE_DEPTH]))
    calls, innermost = process.arch.platform.system_calls, part[0]
    if (
        innermost.registers.get(calls.result)
        or process.follows_system_call(innermost.frame.address) is False
    ):
        return False
    # A stripped C library still names the function that the program has called.
    in_library = (frame for frame in takewhile(is_in_runtime_file, frames) if frame.module != VDSO)
    is_named = all(frame.function for frame in frames) or any(f.function for f in in_library)
    return not is_named or any(map(is_raising, frames))


def _through_names(process: Process, cause: Cause, part: Sequence[Activation]) -> Cause:
    """musl's stack protector crashes on purpose, and Rust can end a panic with a trap."""
    if part and bare_name(part[0].frame).startswith("stack_chk_fail"):
        return Cause(CauseKind.SMASHED_STACK, "the stack protector found its canary overwritten")
    if cause.kind is CauseKind.ILLEGAL_INSTRUCTION:
        from unspool.diagnosis.rust import rust_panic

        return rust_panic(process, part) or cause
    return cause


def _raised_on_purpose(process: Process, signal: Signal, part: Sequence[Activation]) -> Cause:
    named = kind_by_names(_frames(part))
    if signal.name == "SIGFPE" and (named or process.arch.abi.division_raises):
        return Cause(CauseKind.ARITHMETIC, "integer division by zero")
    if signal.name != "SIGABRT":
        return Cause(CauseKind.SIGNAL, _OWN)
    from unspool.diagnosis.aborts import cause_of_abort

    return cause_of_abort(process, part, named)
