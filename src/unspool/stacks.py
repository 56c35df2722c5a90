"""A whole stack, with the thread or sample that it belongs to."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, Self

from unspool.arch.signals import USUAL, Signals
from unspool.frames import End, Frame

if TYPE_CHECKING:
    from unspool.walk.snapshot import Snapshot

_FAULTS = ("SIGILL", "SIGTRAP", "SIGBUS", "SIGFPE", "SIGSEGV")
_SI_KERNEL = 0x80


class Signal(NamedTuple):
    """The signal that stopped a thread."""

    number: int  # as the target has it
    name: str
    address: int | None = None  # of the fault

    @classmethod
    def of(
        cls, number: int, code: int = 0, address: int | None = None, *, among: Signals = USUAL
    ) -> Self:
        """`code` is si_code: only a fault that the processor raised has an address."""
        name = among.name(number)
        return cls(number, name, address if name in _FAULTS and 0 < code < _SI_KERNEL else None)


class CauseKind(StrEnum):
    NULL_POINTER = "null-pointer"
    BAD_ADDRESS = "bad-address"
    BAD_CALL = "bad-call"
    STACK_OVERFLOW = "stack-overflow"
    SMASHED_STACK = "smashed-stack"
    ASSERTION = "assertion"
    ABORT = "abort"
    EXCEPTION = "exception"
    PANIC = "panic"
    ILLEGAL_INSTRUCTION = "illegal-instruction"
    ARITHMETIC = "arithmetic"
    SIGNAL = "signal"  # nothing shows a bug


class Cause(NamedTuple):
    """Why a thread crashed."""

    kind: CauseKind
    message: str | None = None  # the program's last words, or else what the evidence shows


class Wait(NamedTuple):
    """The mutex that a thread is blocked on."""

    lock: int  # its address
    name: str | None = None
    owner: int | None = None  # the tid of the thread that holds it


@dataclass(frozen=True, kw_only=True, slots=True)
class Stack:
    """A sample of a recording, or a thread of a dump or a process. What is unknown is None."""

    pid: int | None
    tid: int | None
    comm: str | None
    time_ns: int | None = None
    cpu: int | None = None
    event: str | None = None
    period: int | None = None
    source: str
    command: str | None = None  # the command line of a thread's process
    signal: Signal | None = None
    cause: Cause | None = None
    waits_for: Wait | None = None
    end: End
    python_end: str | None = None  # why some of its Python frames are missing
    frames: tuple[Frame, ...]  # innermost first
    snapshot: "Snapshot | None" = field(default=None, repr=False, compare=False)  # of a thread
    # How many of the innermost signal frames are of handlers that only passed the crash on.
    _handlers: int = field(default=0, repr=False, compare=False)


class Stacks(Iterator[Stack]):
    """Samples or threads, to be read once. `close`, or a `with` block, lets go of their source."""

    def __init__(self, stacks: Iterable[Stack], source: contextlib.ExitStack | None = None) -> None:
        self._stacks, self._source = iter(stacks), source or contextlib.ExitStack()

    def __next__(self) -> Stack:
        try:
            return next(self._stacks)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stacks = iter(())
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
