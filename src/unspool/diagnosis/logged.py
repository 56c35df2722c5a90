"""The cause of a crash of which there is only a log."""

from dataclasses import replace

from unspool.arch import Arch
from unspool.diagnosis.addresses import is_null
from unspool.diagnosis.crash import diagnose
from unspool.diagnosis.faults import SOME_FAULT
from unspool.diagnosis.process import Process
from unspool.frames import Method
from unspool.profile.dying import bare_name, kind_by_names, until_signal
from unspool.profile.recursion import runs
from unspool.sources.target import Delivery
from unspool.stacks import Cause, CauseKind, Signal, Stack
from unspool.threads.space import Space

_RECURSION = 24  # innermost frames in one cycle. Logs are cut off at a few dozen.
_BY_SIGNAL = {"SIGILL": CauseKind.ILLEGAL_INSTRUCTION, "SIGFPE": CauseKind.ARITHMETIC}


def with_cause(stack: Stack, arch: Arch | None) -> Stack:
    """It gets none where the log does not show one."""
    if not (signal := stack.signal):
        return stack
    space: Space | None = stack.snapshot._space if stack.snapshot else None
    if space:  # unspool.h has printed the registers and the stack, and only a fault's address
        delivery = None if signal.address is None else Delivery(SOME_FAULT)
        thread = space.target.threads[0]._replace(delivery=delivery)
        cause, handlers = diagnose(Process(space), thread, signal)
        return replace(stack, cause=cause, _handlers=handlers)
    kind = _kind(stack, signal, arch)
    return replace(stack, cause=Cause(kind)) if kind else stack


def _kind(stack: Stack, signal: Signal, arch: Arch | None) -> CauseKind | None:
    frames = stack.frames
    if signal.name == "SIGABRT":
        aborts = "abort" in map(bare_name, until_signal(frames))
        return kind_by_names(frames) or (CauseKind.ABORT if aborts else None)
    if signal.address is None or not frames:
        return None
    if signal.name not in ("SIGSEGV", "SIGBUS"):
        return _BY_SIGNAL.get(signal.name)
    if signal.address == frames[0].address:  # after a return it has no caller to show
        is_called = any(frame.module and frame.method is not Method.SCAN for frame in frames[1:2])
        return CauseKind.BAD_CALL if is_called else None
    if is_null(signal.address, arch.address_mask if arch else (1 << 64) - 1):
        return CauseKind.NULL_POINTER
    cycles = (run for run in runs([frame.address for frame in frames]) if run.times > 1)
    recurs = any(run.start < _RECURSION <= run.length * run.times for run in cycles)
    return CauseKind.STACK_OVERFLOW if recurs else CauseKind.BAD_ADDRESS
