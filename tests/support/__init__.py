"""What the tests share. Apart from running the command, nothing here uses unspool."""

from .command import DEMO, DEMO_PROGRAM, UNSPOOL, Stack, refusal, script, unspool
from .perfdata import PID, STACK, Event, PerfData
from .programs import Program, assemble, build
from .tools import LIBC_ROWS, ROWS, binutil, output, require, require_row

__all__ = [
    "DEMO",
    "DEMO_PROGRAM",
    "LIBC_ROWS",
    "PID",
    "ROWS",
    "STACK",
    "UNSPOOL",
    "Event",
    "PerfData",
    "Program",
    "Stack",
    "assemble",
    "binutil",
    "build",
    "output",
    "refusal",
    "require",
    "require_row",
    "script",
    "unspool",
]
