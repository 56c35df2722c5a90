"""Why a thread crashed: who sent its signal, and which of its frames hold the evidence."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from unspool.diagnosis.faults import evident_fault, reported_fault
from unspool.diagnosis.process import Activation, Process
from unspool.diagnosis.stopped import Stopped
from unspool.frames import Frame, Kind
from unspool.modules.locate import VDSO
from unspool.profile.dying import bare_name, is_in_runtime_file, is_raising, kind_by_names
from unspool.sources.target import Thread
from unspool.stacks import Cause, CauseKind, Signal

Part = Sequence[Activation]  # of a stack, between two signal frames

_DEPTH = 64  # frames in which the evidence is looked for
_FAULTS = "SIGSEGV", "SIGBUS", "SIGILL", "SIGTRAP", "SIGFPE"
_RAISE_DEPTH = 5  # real frames from the system call to abort()


class Diagnosis(NamedTuple):
    cause: Cause
    handlers: int = 0  # how many only passed the crash on


def diagnose(process: Process, thread: Thread, signal: Signal) -> Diagnosis:
    """A crash reporter catches a fault and then raises a signal itself, so these tell the same:

    store                                SIGSEGV from the kernel
    raise < report < [signal] < store    SIGSEGV or SIGABRT from the process itself
    """
    parts, delivery = _parts(process, thread), thread.delivery
    if delivery and delivery.sender is not None and delivery.sender != process.target.pid:
        sender = f"process {delivery.sender}" if delivery.sender else "another process"
        return Diagnosis(Cause(CauseKind.SIGNAL, f"sent by {sender}"))
    if not parts or signal.name not in (*_FAULTS, "SIGABRT"):
        return Diagnosis(Cause(CauseKind.SIGNAL))
    first, *interrupted = parts
    stopped = Stopped(process, first)
    if signal.name in _FAULTS:
        if delivery and delivery.code > 0:
            return Diagnosis(
                _through_names(stopped, reported_fault(stopped, signal, delivery.code))
            )
        # Also after a handler has raised its signal while that was blocked, and has returned.
        if cause := evident_fault(stopped, signal):
            return Diagnosis(_through_names(stopped, cause))
    if not _has_raised(process, signal, first):
        return Diagnosis(_no_evidence(stopped, signal))
    return _through_handlers(process, signal, first, interrupted)


def relaying_thread(process: Process, signal: Signal) -> tuple[Thread, Diagnosis] | None:
    """After a crash in C, Go signals each thread in turn to print its stack, and the last aborts.

    The one that began it is still in its handler.
    """
    for thread in process.target.threads[1:]:
        first, *interrupted = _parts(process, thread) or [()]
        if interrupted and any(frame.function == "runtime.sighandler" for frame in _frames(first)):
            found = _through_handlers(process, signal, first, interrupted)
            if found.handlers and found.cause.kind is not CauseKind.SIGNAL:
                return thread, found
    return None


def _through_handlers(
    process: Process, signal: Signal, last: Part, others: list[Part]
) -> Diagnosis:
    """`last` has raised the signal. If it is a handler, `others` are what that has interrupted."""
    handlers = 0
    for part in others:
        if cause := evident_fault(stopped := Stopped(process, part), signal):
            return Diagnosis(_through_names(stopped, cause), handlers + 1)
        if not (_names_signal(part, signal) and _has_raised(process, signal, part)):
            if _only_raises(last):  # it passes on a signal that another has sent
                return Diagnosis(_no_evidence(stopped, signal), handlers + 1)
            break
        last, handlers = part, handlers + 1
    return Diagnosis(_raised_on_purpose(process, signal, last), handlers)


def _parts(process: Process, thread: Thread) -> list[Part]:
    frames = process.activations(thread.registers, _DEPTH)
    divided = groupby(frames, lambda each: each.frame.kind is Kind.SIGNAL)
    return [list(part) for is_signal, part in divided if not is_signal]


def _frames(part: Part) -> Iterator[Frame]:
    return chain.from_iterable(each.frames for each in part)


def _aborts(part: Part) -> bool:
    return "abort" in map(bare_name, _frames(part[:_RAISE_DEPTH]))


def _only_raises(part: Part) -> bool:
    return any(map(is_raising, _frames(part[:_RAISE_DEPTH]))) and not _aborts(part)


def _names_signal(part: Part, signal: Signal) -> bool:
    """As an argument of the system call, or by calling abort()."""
    return signal.number in part[0].registers.values() or _aborts(part)


def _has_raised(process: Process, signal: Signal, part: Part) -> bool:
    """A thread that sends itself a signal takes it as that system call returns 0.

    One that is killed is elsewhere, or in a call that has failed or is to be restarted.
    """
    if _aborts(part):
        return True
    if part[0].registers.get(process.arch.platform.system_calls.result):
        return False
    follows_call = process.follows_system_call(part[0].frame.address)
    if follows_call is False or (follows_call is None and not _names_signal(part, signal)):
        return False
    # A stripped C library still names the function that the program has called.
    frames = list(_frames(part[:_RAISE_DEPTH]))
    in_library = (frame for frame in takewhile(is_in_runtime_file, frames) if frame.module != VDSO)
    is_named = all(frame.function for frame in frames) or any(f.function for f in in_library)
    return not is_named or any(map(is_raising, frames))


def _no_evidence(stopped: Stopped, signal: Signal) -> Cause:
    if signal.name in _FAULTS and not stopped.code and stopped.frames[0].frame.module != VDSO:
        return Cause(CauseKind.SIGNAL, "the code at the pc is missing, so it may have been a fault")
    return Cause(CauseKind.SIGNAL)


def _through_names(stopped: Stopped, cause: Cause) -> Cause:
    """musl's stack protector crashes on purpose, and Rust can end a panic with a trap."""
    if bare_name(stopped.frames[0].frame).startswith("stack_chk_fail"):
        return Cause(CauseKind.SMASHED_STACK, "the stack protector found its canary overwritten")
    if cause.kind is CauseKind.ILLEGAL_INSTRUCTION:
        from unspool.diagnosis.rust import rust_panic

        return rust_panic(stopped.process, stopped.frames) or cause
    return cause


def _raised_on_purpose(process: Process, signal: Signal, part: Part) -> Cause:
    named = kind_by_names(_frames(part))
    if signal.name == "SIGFPE" and (named is CauseKind.ARITHMETIC or _divides(process, part)):
        return Cause(CauseKind.ARITHMETIC, "integer division by zero")
    if signal.name != "SIGABRT":
        return Cause(CauseKind.SIGNAL, "sent by the program itself")
    from unspool.diagnosis.aborts import cause_of_abort

    return cause_of_abort(process, part, named)


def _divides(process: Process, part: Part) -> bool:
    pattern = process.arch.abi.after_division_raises
    after_calls = (process.read(each.frame.address, 4) for each in part[1:_RAISE_DEPTH])
    return bool(pattern) and any(re.match(pattern, code) for code in after_calls)
