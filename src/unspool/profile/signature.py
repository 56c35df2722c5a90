"""What makes two crashes the same: the signal, the cause and the innermost functions."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from unspool.frames import Frame, Kind, Method, printable
from unspool.modules.module import is_file
from unspool.profile.dying import is_in_runtime_file, is_machinery
from unspool.profile.recursion import runs
from unspool.stacks import CauseKind, Stack

_FUNCTIONS, _LONGEST_CONDITION = 5, 80
_OVERFLOW = 1000  # frames in one recursion, if nothing else says that the stack ran out
# With no names, a runtime that is linked into the program cannot be told from it. At most so many
# of its frames lie between a bug and the signal.
_NAMELESS_MACHINERY = {CauseKind.PANIC: 12, CauseKind.EXCEPTION: 11}
_NAMELESS_ABORT = 8
# What runs Python code and passes its calls on differs from one release to the next.
_INTERPRETER_FILE = r"(lib)?python[\d.]*\w?(\.so.*)?|libffi[.-].*"
_STANDARD_EXTENSIONS = "/lib-dynload/"  # which another build has in the interpreter itself
_INTERPRETER_FUNCTION = r"_?Py[A-Z_].*|ffi_call.*"


class Signature(NamedTuple):
    signal: str | None
    functions: tuple[str, ...]
    overflow: bool = False
    cause: str | None = None

    def __str__(self) -> str:
        what = "recursion through " if self.overflow else ""
        text = f"{self.signal or 'no signal'} in {what}{' < '.join(self.functions) or '[unknown]'}"
        return f"{text} ({self.cause})" if self.cause else text


def _label(frame: Frame, stack: Stack) -> str:
    """Without its file, a place is still known by its offset in that."""
    if frame.kind is Kind.PYTHON and frame.function == "<module>":
        return printable((frame.file or "").rpartition("/")[2]) or frame.label
    if frame.module_address is None and not frame.function and stack.snapshot:
        for start, end, offset, path, _ in stack.snapshot.mappings:
            if start <= frame.address < end and is_file(path):
                return f"{frame.module_name}+{frame.address - start + offset:#x}"
    return frame.label


def signature(stack: Stack) -> Signature:
    """Inline and tail-call frames count as the others do, so that optimisation changes nothing."""
    signal, kind = stack.signal and stack.signal.name, stack.cause and stack.cause.kind
    crashed = list(_without_handlers(stack))
    sure = list(takewhile(lambda frame: frame.method is not Method.SCAN, crashed))
    frames = _own(sure) or sure
    if cycle := _cycle(frames, ran_out=kind is CauseKind.STACK_OVERFLOW):
        return Signature(signal, cycle, True, _cause(stack))
    count = _FUNCTIONS
    if kind is CauseKind.SMASHED_STACK:  # how many of its callers are lost is chance
        real = (frame for frame in _own(crashed) if frame.module and frame.kind is Kind.CALL)
        frames, count = list(real) or frames, 1
    if signal == "SIGABRT" and kind and frames and not frames[0].function:
        count += _nameless_machinery(kind, sure)
    distinct = dict.fromkeys(_label(frame, stack) for frame in dict.fromkeys(frames))
    return Signature(signal, tuple(islice(distinct, count)), False, _cause(stack))


def _cause(stack: Stack) -> str | None:
    """A message has numbers and names that differ each time. A type or a condition does not."""
    if not stack.cause:
        return None
    kind, message = stack.cause
    if kind is CauseKind.EXCEPTION and message:
        return printable(f"{kind} {message.partition(': ')[0]}")
    if kind is CauseKind.ASSERTION and (condition := re.search("Assertion `(.*)'", message or "")):
        return printable(f"{kind} {condition[1][:_LONGEST_CONDITION]}")
    return kind.value


def _without_handlers(stack: Stack) -> Iterator[Frame]:
    """Nor has it signal frames."""
    to_pass = stack._handlers
    for frame in stack.frames:
        if frame.kind is Kind.SIGNAL:
            to_pass -= 1
        elif to_pass <= 0:
            yield frame


def _own(frames: Sequence[Frame]) -> list[Frame]:
    """Those of the program, and not of a runtime."""
    has_python = any(frame.kind is Kind.PYTHON for frame in frames)

    def is_own(frame: Frame) -> bool:
        if frame.kind is Kind.PYTHON:
            return True
        return not (is_machinery(frame) or (has_python and _is_interpreter(frame)))

    own = set(filter(is_own, set(frames)))
    return [frame for frame in frames if frame in own]


def _is_interpreter(frame: Frame) -> bool:
    in_file = re.fullmatch(_INTERPRETER_FILE, frame.module_name)
    in_file = in_file or re.search(_STANDARD_EXTENSIONS, frame.module or "")
    return bool(in_file or re.fullmatch(_INTERPRETER_FUNCTION, frame.label))


def _cycle(frames: Sequence[Frame], ran_out: bool) -> tuple[str, ...]:
    """The functions of a recursion. Where among them the stack ran out is chance."""
    least = min(len(frames) // 2, _OVERFLOW) if ran_out else _OVERFLOW
    if not frames or len(frames) < least:
        return ()
    labels = [frame.label for frame in frames]
    start, length, times = max(runs(labels), key=lambda run: run.length * run.times)
    is_cycle = times > 1 and length * times >= least
    return tuple(sorted(set(labels[start : start + length]))) if is_cycle else ()


def _nameless_machinery(kind: CauseKind, frames: Sequence[Frame]) -> int:
    """None is hidden where the runtime is a library of its own."""
    files = {frame.module_name for frame in takewhile(is_in_runtime_file, frames)}
    if kind is CauseKind.EXCEPTION and any("c++" in file for file in files):
        return 0
    return _NAMELESS_MACHINERY.get(kind, 0 if files - {"[vdso]"} else _NAMELESS_ABORT)
