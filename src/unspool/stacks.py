"""A whole stack, with the thread or sample that it belongs to."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

from unspool.frames import End, Frame

if TYPE_CHECKING:
    from unspool.walk.snapshot import Snapshot

# Linux numbers its signals alike on every architecture that we know.
_SIGNALS = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
SIGNAL_NAMES = {number: f"SIG{name}" for number, name in enumerate(_SIGNALS.split(), 1)}
_FAULTS = ("SIGILL", "SIGTRAP", "SIGBUS", "SIGFPE", "SIGSEGV")
_SI_KERNEL = 0x80


class Signal(NamedTuple):
    """The signal that stopped a thread."""

    number: int
    name: str
    address: int | None = None  # of the fault

    @classmethod
    def of(cls, number: int, code: int = 0, address: int | None = None) -> Self:
        """`code` is si_code: only a fault that the processor raised has an address."""
        name = SIGNAL_NAMES.get(number, f"SIG{number}")
        return cls(number, name, address if name in _FAULTS and 0 < code < _SI_KERNEL else None)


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
    signal: Signal | None = None
    end: End
    frames: tuple[Frame, ...]  # innermost first
    snapshot: "Snapshot | None" = field(default=None, repr=False, compare=False)  # of a thread
