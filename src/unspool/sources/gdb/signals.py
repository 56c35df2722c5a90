"""gdb's remote protocol has its own numbers for signals, which are the same for every target."""

from unspool.arch.signals import Signals

_CLASSIC = (  # from 1
    "HUP INT QUIT ILL TRAP ABRT EMT FPE KILL BUS SEGV SYS PIPE ALRM TERM URG STOP TSTP CONT CHLD "
    "TTIN TTOU IO XCPU XFSZ VTALRM PROF WINCH LOST USR1 USR2 PWR"
)
_NAMES = {code: f"SIG{name}" for code, name in enumerate(_CLASSIC.split(), 1)}
# The target's numbers, by gdb's.
_REAL_TIME = {n + 12: n for n in range(33, 64)} | {77: 32} | {n + 14: n for n in range(64, 128)}


def signal_name(code: int) -> str | None:
    return f"SIG{_REAL_TIME[code]}" if code in _REAL_TIME else _NAMES.get(code)


def target_number(code: int, signals: Signals) -> int | None:
    """None if the target has no such signal."""
    number = _REAL_TIME.get(code) or signals.number(_NAMES.get(code, ""))
    return number if number and number <= signals.last else None
