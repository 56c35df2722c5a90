"""What makes two crashes the same: the signal and the innermost functions, in any build."""

import re
from dataclasses import dataclass, field, replace
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

from unspool.frames import Frame, Kind, Method
from unspool.modules.module import is_file
from unspool.profile.recursion import runs
from unspool.stacks import Stack

_FUNCTIONS = 5
_OVERFLOW = 1000  # frames in one recursion
# Every abort passes through these, whatever its cause.
_RUNTIME = re.compile(r"lib(c|pthread|stdc\+\+|c\+\+(abi)?|gcc_s)[.-].*|ld-musl.*|\[vdso\]")
_DYING = re.compile(
    r"_*(GI_+)?(abort|raise|gsignal|t?g?kill|pthread_kill.*|assert_fail.*|libc_do_syscall)"
)


class Signature(NamedTuple):
    signal: str | None
    functions: tuple[str, ...]
    overflow: bool = False

    def __str__(self) -> str:
        what = "recursion through " if self.overflow else ""
        return f"{self.signal or 'no signal'} in {what}{' < '.join(self.functions) or '[unknown]'}"


def _is_dying(frame: Frame) -> bool:
    return bool(_RUNTIME.fullmatch(frame.module_name) or _DYING.fullmatch(frame.label))


def _label(frame: Frame, stack: Stack) -> str:
    """Without its file, a place is still known by its offset in that."""
    if frame.module_address is None and not frame.function and stack.snapshot:
        for start, end, offset, path, _ in stack.snapshot.mappings:
            if start <= frame.address < end and is_file(path):
                return f"{frame.module_name}+{frame.address - start + offset:#x}"
    return frame.label


def signature(stack: Stack) -> Signature:
    """Inline and tail-call frames count as the others do, so that optimisation changes nothing."""
    signal = stack.signal and stack.signal.name
    sure = takewhile(lambda frame: frame.method is not Method.SCAN, stack.frames)
    frames = [frame for frame in sure if frame.kind is not Kind.SIGNAL]
    if len(frames) >= _OVERFLOW:  # where in the cycle the stack ran out is chance
        labels = [frame.label for frame in frames]
        start, length, times = max(runs(labels), key=lambda run: run.length * run.times)
        if length * times >= _OVERFLOW:
            return Signature(signal, tuple(sorted(set(labels[start : start + length]))), True)
    if signal == "SIGABRT":
        frames = list(dropwhile(_is_dying, frames)) or frames
    distinct = dict.fromkeys(_label(frame, stack) for frame in dict.fromkeys(frames))
    return Signature(signal, tuple(islice(distinct, _FUNCTIONS)))


@dataclass
class Bucket:
    signature: Signature
    first: Stack
    sources: list[str] = field(default_factory=list)


class Buckets:
    """Crashes by their signatures. It keeps one stack of each, and no dump open."""

    def __init__(self) -> None:
        self._buckets: dict[Signature, Bucket] = {}

    def add(self, stack: Stack) -> None:
        found = signature(stack)
        bucket = self._buckets.setdefault(found, Bucket(found, replace(stack, snapshot=None)))
        bucket.sources.append(stack.source)

    def commonest(self) -> list[Bucket]:
        return sorted(self._buckets.values(), key=lambda b: (-len(b.sources), str(b.signature)))
